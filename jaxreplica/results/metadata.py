"""The JSON header of every file, and attributes as NetCDF and Zarr hold them: once, where any reader can edit them.

Text, numbers and lists of numbers are stored as they are. Any other value becomes marked JSON text, and a name that
readers would act on, as they multiply by `scale_factor`, gets a prefix.
"""

import functools
import importlib.metadata
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica.numerics.status import Status

_JSON = "jaxreplica json: "
_LITERAL = "jaxreplica_literal_"
_MISSING_TEXT = "jaxreplica_missing"
_ACTED_ON = re.compile(
    "scale_factor|add_offset|missing_value|valid_(range|min|max)|dtype|coordinates|bounds|jaxreplica"
    f"|{_MISSING_TEXT}|CLASS|NAME|(DIMENSION|REFERENCE)_LIST|DIMENSION_LABELS|(_|{_LITERAL}).*|",
    re.DOTALL,
)
# Raise this when older code would misread a new file. Every earlier version must still load.
FORMAT_VERSION = 2
HEADER = "jaxreplica"
"""The attribute that holds the header in NetCDF and Zarr."""


def as_json(value: Any, where: str = "attributes") -> Any:
    """A value made of JSON's types alone. Raises `ValueError` for one that would come back as something else."""
    if hasattr(value, "__array__") and np.asarray(value).dtype.char not in "mMgG":
        value = np.asarray(value).tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [as_json(item, where) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_json(item, f"{where}[{key!r}]") for key, item in value.items()}
    raise ValueError(
        "attributes must be text, numbers, booleans, None, or lists and dicts of them with text for keys, "
        f"but {where} holds {value!r:.60}; convert it with str, or delete it"
    )


def encode_attributes(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes to store."""
    stored = {}
    for name, value in as_json(attributes).items():
        acted_on = _ACTED_ON.fullmatch(name) or (name == "units" and "since" in str(value))
        if not _is_plain(value):
            value = _JSON + json.dumps(value)
        elif isinstance(attributes[name], np.ndarray) and attributes[name].dtype.kind in "iu":
            value = attributes[name]  # `flag_values` must keep the type of its variable
        stored[_LITERAL + name if acted_on else name] = value
    return stored


def encoded(data: xr.Dataset) -> xr.Dataset:
    """The dataset with its own attributes and those of its variables ready to store."""
    data = data.copy()
    for holder in (data, *data.variables.values()):
        holder.attrs = encode_attributes(holder.attrs)
    return data.assign({name: _filled(text) for name, text in data.variables.items() if text.dtype.kind == "O"})


def decoded(data: xr.Dataset) -> xr.Dataset:
    """Undo `encoded`. The dataset's own attributes come back in Python's types."""
    data = data.copy().assign(
        {name: _emptied(text) for name, text in data.variables.items() if _MISSING_TEXT in text.attrs}
    )
    for holder in (data, *data.variables.values()):
        attributes = {}
        for name, value in holder.attrs.items():
            if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and holder is data):
                value = value.tolist()
            if isinstance(value, str) and value.startswith(_JSON):
                with suppress(ValueError):
                    value = json.loads(value.removeprefix(_JSON))
            attributes[str(name).removeprefix(_LITERAL)] = value
        holder.attrs = attributes
    return data


def _filled(text: xr.Variable) -> xr.Variable:
    """Text with a word of its own for what is missing, which would otherwise come back empty."""
    missing = pd.isna(text.values)
    if not missing.any():
        return text
    values, word = text.values.copy(), "NA"
    while (values == word).any():
        word += "_"
    values[missing] = word
    return xr.Variable(text.dims, values, text.attrs | {_MISSING_TEXT: word})


def _emptied(text: xr.Variable) -> xr.Variable:
    values, attributes = text.values.astype(object), dict(text.attrs)
    values[values == attributes.pop(_MISSING_TEXT)] = np.nan
    return xr.Variable(text.dims, values, attributes)


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return not value.startswith(_JSON) and not re.search("[\0\ud800-\udfff]", value)
    if isinstance(value, list):
        # NetCDF reads a list of one number as that number.
        return len(value) > 1 and len(set(map(type, value))) == 1 and all(map(_is_number, value))
    return _is_number(value)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


@functools.cache
def package_version() -> str:
    """The installed version of jaxreplica, or "unknown" for a checkout that was never installed."""
    try:
        return importlib.metadata.version("jaxreplica")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def encode_header(**layout: Any) -> str:
    """A header, with whatever one format needs to restore a dataset."""
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": f"jaxreplica {package_version()}",
        "status_names": [status.label for status in Status],
        **layout,
    }
    return json.dumps(as_json(header), separators=(",", ":"))


def decode_header(text: str) -> dict[str, Any]:
    """Parse a header, and refuse one that is damaged or comes from a later format."""
    try:
        header = json.loads(text)
        newer = header["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("its metadata is damaged or cut short") from error
    if newer:
        raise ValueError(
            f"it has format version {header['format_version']}, and this jaxreplica reads up to {FORMAT_VERSION}; "
            "upgrade jaxreplica"
        )
    return header


def mark_literals(stored: xr.Dataset) -> xr.Dataset:
    """Give their prefix to the attributes of a NetCDF file of format 1 that its user wrote, before xarray acts on them.

    That format wrote them as they were, and never packed a variable. Another program may since have done so, but then
    the variable has become a short integer, or has a fill value that is a number. Real dates have a calendar.
    """
    if '"format_version":1,' in str(stored.attrs.get(HEADER)):
        for variable in stored.variables.values():
            own = variable.attrs
            as_written = np.isnan(own["_FillValue"]) if variable.dtype.kind == "f" and "_FillValue" in own else False
            names = ["scale_factor", "add_offset", "missing_value"] if as_written or variable.dtype == np.int64 else []
            names += ["units"] if "calendar" not in own and "since" in str(own.get("units")) else []
            variable.attrs = {_LITERAL * (name in names) + name: value for name, value in own.items()}
    return stored


def restored(stored: xr.Dataset) -> xr.Dataset:
    """A dataset as it was saved, from what xarray reads of NetCDF or Zarr. Edits made since then are kept.

    Raises:
        ValueError: It is neither a file of ours nor a result that xarray wrote.
    """
    if HEADER not in stored.attrs:
        if "jaxreplica_version" not in stored.attrs and "status" not in stored.variables:
            raise ValueError("jaxreplica did not write it, and it holds no result; open it with xarray.open_dataset")
        return decoded(stored)
    stored = stored.copy()
    header = decode_header(stored.attrs.pop(HEADER))
    data = decoded(stored)
    if "attributes" in header:
        # Format 1 kept every attribute here, and those that are text in the open too, where they can be edited.
        data.attrs = {
            name: value
            for name, value in header["attributes"].items()
            if not isinstance(value, str) or name in (*data.attrs, HEADER, "coordinates")
        } | data.attrs
    return data.set_coords([name for name in header["coordinates"] if name in data])
