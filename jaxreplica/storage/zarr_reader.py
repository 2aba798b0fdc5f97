"""Reading the Zarr store of a sweep.

Each field is an array whose chunks, here *blocks*, are runs of consecutive points. A block's files appear whole or
not at all, so it is finished when every field has its file, and no other record of progress can be wrong.
"""

import hashlib
import json
import os
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from jaxreplica.storage.blocks import block_edges
from jaxreplica.storage.header import decode_header

HEADER = "jaxreplica"
METADATA_FILE = "zarr.json"


def is_store_name(path: Path) -> bool:
    """Whether the suffix is that of a Zarr store."""
    return path.suffix.lower() == ".zarr"


def read_store(path: Path) -> xr.Dataset:
    """Open a finished store. Its coordinates are read now, and its fields when they are used."""
    header = read_header(path)
    counts = np.diff(block_edges(tuple(header["sizes"].values()), tuple(header["block"])))
    if not (finished := finished_blocks(path, header)).all():
        raise ValueError(
            f"it is unfinished, with {counts[finished].sum():,} of {counts.sum():,} points; "
            "run the same sweep again to resume it"
        )
    return open_dataset(path, header)


def read_header(path: Path) -> dict[str, Any]:
    """The header of a store that a sweep wrote."""
    path.stat()
    if not (path / METADATA_FILE).is_file():
        raise ValueError("it is not a store that jaxreplica wrote")
    try:
        attributes = json.loads((path / METADATA_FILE).read_bytes()).get("attributes", {})
    except (ValueError, AttributeError) as error:
        raise ValueError("its metadata is damaged or cut short") from error
    if HEADER not in attributes:
        raise ValueError("it is not a store that jaxreplica wrote")
    return decode_header(attributes[HEADER])


def check_in_place(path: Path, header: dict[str, Any]) -> None:
    """Raise `OSError` unless the store that had this header is still there. Zarr would use whatever is."""
    with suppress(OSError, ValueError, KeyError):
        if read_header(path)["identity"] == header["identity"]:
            return
    raise OSError(f"{path} was removed or replaced while it was in use")


def open_dataset(path: Path, header: dict[str, Any]) -> xr.Dataset:
    """The lazy dataset of a store, finished or not, once its coordinates are seen to be those written."""
    import zarr.storage

    # Each array is opened by name, so that what a file manager or a user leaves in the folder does no harm.
    names = [*header["coordinates"], *header["fields"]]
    try:
        group = zarr.open_group(zarr.storage.LocalStore(path.absolute(), read_only=True), mode="r")
        arrays: dict[str, Any] = {name: group[name] for name in names}
        coordinates = {
            name: xr.Variable(_dims(arrays[name]), _values(arrays[name], layout["type"]), layout["attributes"])
            for name, layout in header["coordinates"].items()
        }
        fields = {
            name: xr.Variable(_dims(arrays[name]), _lazily(arrays[name], path, header), layout["attributes"])
            for name, layout in header["fields"].items()
        }
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError("its metadata or coordinates are damaged; copy or compute it again") from error
    if grid_digest(header["sizes"], coordinates) != header["identity"]["grid"]:
        raise ValueError("its coordinates are not those that were written; copy or compute it again")
    return xr.Dataset(fields, coordinates, header["attributes"])


def finished_blocks(path: Path, header: dict[str, Any]) -> np.ndarray:
    """For each block, in order, whether every field has its file."""
    counts = [-(-length // step) for length, step in zip(header["sizes"].values(), header["block"], strict=True)]
    everywhere = set.intersection(
        *(set(os.listdir(path / name)) if (path / name).is_dir() else set() for name in header["fields"])
    )
    return np.array([".".join(["c", *map(str, place)]) in everywhere for place in np.ndindex(*counts)])


def grid_digest(sizes: Mapping[Any, int], coordinates: Mapping[Any, xr.Variable]) -> str:
    """A hash of the dimensions, in order, and of every coordinate's values."""
    digest = hashlib.sha256(json.dumps(list(sizes.items())).encode())
    for name in sorted(coordinates):
        values = coordinates[name].values
        text = values.ravel().tolist() if values.dtype.kind in "UO" else values.dtype.name
        digest.update(json.dumps([name, coordinates[name].dims, text]).encode())
        if values.dtype.kind not in "UO":
            digest.update(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()


def _dims(array: Any) -> tuple[Hashable, ...]:
    return array.metadata.dimension_names or ()


def _values(array: Any, kind: str) -> np.ndarray:
    values = np.asarray(array[...])
    return np.array(values.tolist(), kind) if kind in ("str", "object") else values


def _lazily(array: Any, path: Path, header: dict[str, Any]) -> Any:
    lazy: Any = indexing.LazilyIndexedArray(_Field(array, path.absolute(), header))
    return indexing.CopyOnWriteArray(lazy)


class _Field(BackendArray):
    """An array in a store, in the form that xarray indexes without reading."""

    def __init__(self, array: Any, path: Path, header: dict[str, Any]) -> None:
        self.array, self.path, self.header = array, path, header
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        check_in_place(self.path, self.header)
        try:
            return np.asarray(self.array.oindex[key] if key else self.array[...])
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                f"cannot read {self.path}: {self.array.path} is damaged; run the same sweep again to repair it"
            ) from error
