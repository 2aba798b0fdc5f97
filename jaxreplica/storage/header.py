"""The JSON header that every file carries, whatever its format."""

import functools
import importlib.metadata
import json
from typing import Any

import xarray as xr

from jaxreplica.numerics.status import Status
from jaxreplica.storage.attributes import as_json, decoded

# Raise this when older code would misread a new file. Every earlier version must still load.
FORMAT_VERSION = 2
HEADER = "jaxreplica"
"""The attribute that holds the header in NetCDF and Zarr."""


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
