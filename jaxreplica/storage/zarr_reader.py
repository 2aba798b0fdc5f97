"""Reading the Zarr store of a sweep, or a copy of one that xarray wrote.

In a sweep's own store each field is an array whose chunks, here *blocks*, are runs of consecutive points. A block's
files appear whole or not at all, so it is finished when every field has its file, and no other record of progress can
be wrong. A copy leaves out the files of blank chunks, and is finished when every point has a status.
"""

import errno
import functools
import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from jaxreplica.storage.blocks import block_edges, flat_values
from jaxreplica.storage.header import HEADER, decode_header, restored

METADATA_FILE = "zarr.json"
_GROUP_FILES = (METADATA_FILE, ".zgroup")
_FOREIGN = "it is not a store that jaxreplica wrote"
_DAMAGED = "its metadata or coordinates are damaged; copy or compute it again"
_POINTS_AT_ONCE = 2**22

Key = tuple[Any, ...]


def is_store_name(path: Path) -> bool:
    """Whether the suffix is that of a Zarr store."""
    return path.suffix.lower() == ".zarr"


def read_store(path: Path) -> xr.Dataset:
    """Open a finished store. Its coordinates are read now, and its fields when they are used."""
    if (header := _own_header(path)) is None:
        return _open_copy(path.absolute())
    counts = np.diff(block_edges(tuple(header["sizes"].values()), tuple(header["block"])))
    _check_finished(counts[finished_blocks(path, header)].sum(), counts.sum(), "run the same sweep again to resume it")
    return open_dataset(path, header)


def read_header(path: Path) -> dict[str, Any]:
    """The header of a store that a sweep wrote."""
    if (header := _own_header(path)) is None:
        raise ValueError(_FOREIGN)
    return header


def check_in_place(path: Path, header: dict[str, Any]) -> None:
    """Raise `OSError` unless the store that had this header is still there. Zarr would use whatever is."""
    with suppress(OSError, ValueError, KeyError):
        found = read_header(path)
        if all(found.get(key) == header.get(key) for key in ("identity", "token")):
            return
    raise _replaced(path)


def open_dataset(path: Path, header: dict[str, Any]) -> xr.Dataset:
    """The lazy dataset of a sweep's store, finished or not, once its coordinates are seen to be those written."""
    data = _open(path)
    if not {*header["coordinates"], *header["fields"]} <= set(data.variables):
        raise ValueError(_DAMAGED)
    coordinates = {}
    for name, layout in header["coordinates"].items():
        axis = data.variables[name]
        values = np.array(axis.values.tolist(), layout["type"]) if layout["type"] in ("str", "object") else axis.values
        coordinates[name] = xr.Variable(axis.dims, values, layout.get("attributes", {}) | axis.attrs)
    if grid_digest(header["sizes"], coordinates) != header["identity"]["grid"]:
        raise ValueError("its coordinates are not those that were written; copy or compute it again")
    check = functools.partial(_check_blocks, path.absolute(), header)
    fields = {name: _guarded(data, name, path, check) for name in (*header["fields"], *data.data_vars)}
    added = {name: axis for name, axis in data.coords.variables.items() if name not in coordinates}
    return xr.Dataset(fields, coordinates | added, data.attrs)


def finished_blocks(path: Path, header: dict[str, Any]) -> np.ndarray:
    """For each block, in order, whether every field has its file."""
    counts = [-(-length // step) for length, step in zip(header["sizes"].values(), header["block"], strict=True)]
    everywhere = set.intersection(
        *(set(os.listdir(path / name)) if (path / name).is_dir() else set() for name in header["fields"])
    )
    return np.array([_file_name(place) in everywhere for place in np.ndindex(*counts)])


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


def _file_name(place: Iterable[int]) -> str:
    return ".".join(["c", *map(str, place)])


def _own_header(path: Path) -> dict[str, Any] | None:
    """The header, if a sweep wrote this very store. A copy has the header too, but names its chunks in another way."""
    path.stat()
    if not (path / METADATA_FILE).is_file():
        return None
    try:
        text = json.loads((path / METADATA_FILE).read_bytes()).get("attributes", {}).get(HEADER)
    except (ValueError, AttributeError) as error:
        raise ValueError("its metadata is damaged or cut short") from error
    header = {} if text is None else decode_header(text)
    for name in header.get("fields", ()):
        with suppress(OSError, ValueError, KeyError):
            naming = json.loads((path / name / METADATA_FILE).read_bytes())["chunk_key_encoding"]
            if naming == {"name": "default", "configuration": {"separator": "."}}:
                return header
    return None


def _open(path: Path) -> xr.Dataset:
    import zarr.storage

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Object at .* is not recognized")  # what a file manager leaves
            store: Any = zarr.storage.LocalStore(path.absolute(), read_only=True)
            data = xr.open_dataset(store, engine="zarr", consolidated=False, cache=False)
        for axis in data.coords.variables.values():
            axis.load()
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(_DAMAGED) from error
    if not {HEADER, "jaxreplica_version"} & set(data.attrs) and "status" not in data.variables:
        raise ValueError(f"{_FOREIGN}; open it with xarray.open_zarr")
    for holder in (data, *data.variables.values()):
        holder.encoding = {}  # `drop_encoding` reads the values in some versions of xarray
    return restored(data)


def _open_copy(path: Path) -> xr.Dataset:
    if not (stamp := _stamp(path)):
        raise ValueError(_FOREIGN)
    data = _open(path)
    check = functools.partial(_check_stamp, path, stamp)
    data = data.assign({name: _guarded(data, name, path, check) for name in data.data_vars})
    if (status := data.variables.get("status")) is not None and status.dtype.kind in "if":
        runs = itertools.pairwise([*range(0, status.size, _POINTS_AT_ONCE), status.size])
        blank = sum(int((flat_values(status, status.sizes, *run) < 0).sum()) for run in runs)
        _check_finished(status.size - blank, status.size, "copy the store again once its sweep has ended")
    return data


def _check_finished(points: int, size: int, remedy: str) -> None:
    if points < size:
        raise ValueError(f"it is unfinished, with {points:,} of {size:,} points; {remedy}")


def _stamp(path: Path) -> list[tuple[int, int]]:
    """What changes when a store is written anew."""
    states = [(path / name).stat() for name in _GROUP_FILES if (path / name).is_file()]
    return [(state.st_ino, state.st_mtime_ns) for state in states]


def _replaced(path: Path) -> OSError:
    return OSError(f"{path} was removed or replaced while it was in use")


def _check_stamp(path: Path, stamp: list[tuple[int, int]], name: str, key: Key) -> None:
    if _stamp(path) != stamp:
        raise _replaced(path)


def _check_blocks(path: Path, header: dict[str, Any], name: str, key: Key) -> None:
    """Raise `OSError` unless the files of these points are there. Zarr reads a lost one as NaN."""
    check_in_place(path, header)
    if name in header["fields"]:
        axes = zip(header["sizes"].values(), key, header["block"], strict=True)
        blocks = (
            np.unique((np.arange(*cut.indices(length)) if isinstance(cut, slice) else cut) // step)
            for length, cut, step in axes
        )
        if not all((path / name / _file_name(place)).exists() for place in itertools.product(*blocks)):
            raise OSError(errno.ENOENT, f"{path} lost a file of {name} while it was in use; run the same sweep again")


def _guarded(data: xr.Dataset, name: Any, path: Path, check: Callable[[str, Key], None]) -> xr.Variable:
    field = data.variables[name]
    lazy: Any = indexing.LazilyIndexedArray(_Field(field, name, path, check))
    return xr.Variable(field.dims, indexing.CopyOnWriteArray(lazy), field.attrs)


class _Field(BackendArray):
    """An array in a store that is checked at each reading, in the form that xarray indexes without reading."""

    def __init__(self, field: xr.Variable, name: str, path: Path, check: Callable[[str, Key], None]) -> None:
        self.field, self.name, self.path, self.check = field, name, path, check
        self.shape, self.dtype = field.shape, field.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: Key) -> np.ndarray:
        try:
            return self.field[key].values
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                f"cannot read {self.path}: {self.name} is damaged; run the same sweep again to repair it"
            ) from error
        finally:
            self.check(self.name, key)
