"""The JSON header that every file carries, whatever its format."""

import functools
import importlib.metadata
import json
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.solver import Status

# Raise this when older code would misread a new file. Every earlier version must still load.
FORMAT_VERSION = 1


@functools.cache
def package_version() -> str:
    """The installed version of jaxreplica, or "unknown" for a checkout that was never installed."""
    try:
        return importlib.metadata.version("jaxreplica")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def encode_header(data: xr.Dataset, **layout: Any) -> str:
    """The header of `data`, with whatever else one format needs to restore it."""
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": f"jaxreplica {package_version()}",
        "attributes": data.attrs,
        "status_names": [status.label for status in Status],
        **layout,
    }
    try:
        return json.dumps(header, default=_plain, separators=(",", ":"))
    except TypeError as error:
        raise ValueError(f"attributes must be text, numbers, or lists and dicts of them ({error})") from error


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


def _plain(value: object) -> object:
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError(f"found a {type(value).__name__}")
