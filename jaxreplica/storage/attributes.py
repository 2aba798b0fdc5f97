"""Attributes as NetCDF and Zarr hold them: each once, where any reader can see and edit it.

Text, numbers and lists of numbers are stored as they are. Any other value becomes marked JSON text, and a name that
readers would act on, as they multiply by `scale_factor`, gets a prefix.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_JSON = "jaxreplica json: "
_LITERAL = "jaxreplica_literal_"
_MISSING_TEXT = "jaxreplica_missing"
_ACTED_ON = re.compile(
    "scale_factor|add_offset|missing_value|valid_(range|min|max)|dtype|coordinates|bounds|jaxreplica"
    f"|{_MISSING_TEXT}|CLASS|NAME|(DIMENSION|REFERENCE)_LIST|DIMENSION_LABELS|(_|{_LITERAL}).*|",
    re.DOTALL,
)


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
