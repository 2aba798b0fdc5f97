"""The Zarr store of a sweep: filling it block by block, and reading it or a copy of it that xarray wrote.

In a sweep's own store each field is an array whose chunks, here *blocks*, are runs of consecutive points. A block's
files appear whole or not at all, so it is finished when every field has its file, and no other record of progress can
be wrong. A copy leaves out the files of blank chunks, and is finished when every point has a status.
"""

import errno
import functools
import hashlib
import itertools
import json
import math
import os
import secrets
import shutil
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from jaxreplica._backend.atomic import check_room, copy_permissions, temporary_name
from jaxreplica.results.datasets import Shape, boxes, flat_values, runs, with_plain_types
from jaxreplica.results.metadata import (
    FORMAT_VERSION,
    HEADER,
    as_json,
    decode_header,
    encode_attributes,
    encode_header,
    package_version,
    restored,
)

_METADATA_FILE = "zarr.json"
_GROUP_FILES = (_METADATA_FILE, ".zgroup")
_CHUNK_NAMES = {"name": "default", "configuration": {"separator": "."}}
_FOREIGN = "it is not a store that jaxreplica wrote"
_DAMAGED = "its metadata or coordinates are damaged; copy or compute it again"

Key = tuple[Any, ...]
# An interruption loses about a block, and each block costs a file for every field.
_BLOCKS_WANTED, _SMALLEST_BLOCK, _LARGEST_BLOCK = 32, 2**10, 2**17
# No sweep of distinct points compresses below this.
_FEWEST_BYTES_A_POINT = 8
# What other readers see in an unfinished block. A status of 0 would say "converged".
_BLANKS = {"f": np.nan, "i": -1, "b": False}
_WRITTEN_LAST = ("stable", "converged", "status")


def block_shape(shape: Shape, most: int) -> Shape:
    """The shape of equal boxes that cover a grid, each a run of at most `most` consecutive points."""
    block = []
    for axis, length in enumerate(shape):
        longest = max(1, most // math.prod(shape[axis + 1 :]))
        block.append(math.ceil(length / math.ceil(length / longest)))
    return tuple(block)


def block_edges(shape: Shape, block: Shape) -> np.ndarray:
    """The number of each block's first point, and then the number of points."""
    corners = np.ix_(*(np.arange(0, length, step) for length, step in zip(shape, block, strict=True)))
    starts = np.ravel_multi_index(corners, shape) if shape else 0
    return np.append(starts, math.prod(shape))


def is_store_name(path: Path) -> bool:
    """Whether the suffix is that of a Zarr store."""
    return path.suffix.lower() == ".zarr"


def read_store(path: Path) -> xr.Dataset:
    """Open a finished store. Its coordinates are read now, and its fields when they are used."""
    if (header := _own_header(path)) is None:
        return _open_copy(path.absolute())
    counts = np.diff(block_edges(tuple(header["sizes"].values()), tuple(header["block"])))
    _check_finished(counts[_finished_blocks(path, header)].sum(), counts.sum(), "run the same sweep again to resume it")
    return _open_dataset(path, header)


def _check_in_place(path: Path, header: dict[str, Any]) -> None:
    """Raise `OSError` unless the store that had this header is still there. Zarr would use whatever is."""
    with suppress(OSError, ValueError, KeyError):
        found = _own_header(path) or {}
        if all(found.get(key) == header.get(key) for key in ("identity", "token")):
            return
    raise _replaced(path)


def _open_dataset(path: Path, header: dict[str, Any]) -> xr.Dataset:
    """The lazy dataset of a sweep's store, finished or not, once its coordinates are seen to be those written."""
    data = _open(path)
    if not {*header["coordinates"], *header["fields"]} <= set(data.variables):
        raise ValueError(_DAMAGED)
    coordinates = {}
    for name, layout in header["coordinates"].items():
        axis = data.variables[name]
        values = np.array(axis.values.tolist(), layout["type"]) if layout["type"] in ("str", "object") else axis.values
        coordinates[name] = xr.Variable(axis.dims, values, layout.get("attributes", {}) | axis.attrs)
    if _grid_digest(header["sizes"], coordinates) != header["identity"]["grid"]:
        raise ValueError("its coordinates are not those that were written; copy or compute it again")
    check = functools.partial(_check_blocks, path.absolute(), header)
    fields = {name: _guarded(data, name, path, check) for name in (*header["fields"], *data.data_vars)}
    added = {name: axis for name, axis in data.coords.variables.items() if name not in coordinates}
    return xr.Dataset(fields, coordinates | added, data.attrs)


def _finished_blocks(path: Path, header: dict[str, Any]) -> np.ndarray:
    """For each block, in order, whether every field has its file."""
    counts = [-(-length // step) for length, step in zip(header["sizes"].values(), header["block"], strict=True)]
    finished = np.ones(math.prod(counts), bool)
    for name, layout in header["fields"].items():
        found = set(os.listdir(path / name)) if (path / name).is_dir() else set()
        finished &= [_file_name(place, layout) in found for place in np.ndindex(*counts)]
    return finished


def _grid_digest(sizes: Mapping[Any, int], coordinates: Mapping[Any, xr.Variable]) -> str:
    """A hash of the dimensions, in order, and of every coordinate's values."""
    digest = hashlib.sha256(json.dumps(list(sizes.items())).encode())
    for name in sorted(coordinates):
        values = coordinates[name].values
        text = values.ravel().tolist() if values.dtype.kind in "UO" else values.dtype.name
        digest.update(json.dumps([name, coordinates[name].dims, text]).encode())
        if values.dtype.kind not in "UO":
            digest.update(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()


def _file_name(place: Iterable[int], layout: Mapping[str, Any]) -> str:
    """A field's file for a block. It holds the whole of any dimension that the field has of its own."""
    return ".".join(["c", *map(str, place), *"0" * len(layout.get("own_shape", ()))])


def _own_header(path: Path) -> dict[str, Any] | None:
    """The header, if a sweep wrote this very store. A copy has the header too, but names its chunks in another way."""
    path.stat()
    if not (path / _METADATA_FILE).is_file():
        return None
    try:
        text = json.loads((path / _METADATA_FILE).read_bytes()).get("attributes", {}).get(HEADER)
    except (ValueError, AttributeError) as error:
        raise ValueError("its metadata is damaged or cut short") from error
    header = {} if text is None else decode_header(text)
    for name in header.get("fields", ()):
        with suppress(OSError, ValueError, KeyError):
            naming = json.loads((path / name / _METADATA_FILE).read_bytes())["chunk_key_encoding"]
            if naming == _CHUNK_NAMES:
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
        blank = sum(int((flat_values(status, status.sizes, *run) < 0).sum()) for run in runs(0, status.size))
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
    _check_in_place(path, header)
    if layout := header["fields"].get(name):
        axes = zip(header["sizes"].values(), key, header["block"], strict=False)
        blocks = (
            np.unique((np.arange(*cut.indices(length)) if isinstance(cut, slice) else cut) // step)
            for length, cut, step in axes
        )
        if not all((path / name / _file_name(place, layout)).exists() for place in itertools.product(*blocks)):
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


class StoreWriter:
    """A new store, or an existing one of the very same sweep.

    Args:
        path: The store's folder.
        template: The dataset to come. Its fields give only types and attributes, and are not read.
        identity: What else decides the results, by a name that completes "a sweep with another ...".

    Attributes:
        edges: The number of each block's first point, and then the number of points.
        finished: For each block, whether it was found whole when the store was opened.

    Raises:
        ValueError: Something else lies at `path`. It is left as it was.
        OSError: The store cannot be written.
    """

    def __init__(self, path: Path, template: xr.Dataset, identity: Mapping[str, str]) -> None:
        self._path, template = path, with_plain_types(template)
        sizes = dict(template["status"].sizes)
        self._shape = tuple(sizes.values())
        coordinates = dict(template.coords.variables)
        _check_storable([*sizes, *template.variables], coordinates)
        identity = {"grid": _grid_digest(sizes, coordinates), **identity, "jaxreplica version": package_version()}
        identity["list of fields"] = " ".join(
            f"{name}:{field.dtype}{list(field.shape[len(sizes) :]) or ''}" for name, field in template.data_vars.items()
        )
        try:
            if not path.exists() or (path.is_dir() and not any(path.iterdir())):
                _create(path, template, identity)
            if (header := _own_header(path)) is None:
                raise ValueError(_FOREIGN)
            self._header = header
            if header["format_version"] < FORMAT_VERSION:  # its results may be those of another theory
                raise ValueError(
                    "an earlier release wrote it, and only that can add to it; `load` reads a finished one"
                )
            _check_same(header["identity"], identity)
            stored = _open_dataset(path, header)
            self.edges = block_edges(self._shape, tuple(header["block"]))
            self.finished = _finished_blocks(path, header)
        except OSError as error:
            raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
        except (ValueError, KeyError, TypeError) as error:
            cause = error if isinstance(error, ValueError) else "its metadata is damaged"
            raise ValueError(f"{path} is left alone: {cause}. Name another store, or delete this one") from error
        for block in np.flatnonzero(self.finished).tolist():
            self.finished[block] = _is_readable(stored, self._box(block))

    def write(self, block: int, fields: Mapping[str, np.ndarray]) -> None:
        """Store every field of one block, given with its points along the first axis."""
        _check_in_place(self._path, self._header)
        box = self._box(block)
        shape = tuple(cut.stop - cut.start for cut in box)
        try:
            for name, array in self._arrays.items():
                array[box] = fields[name].reshape(shape + array.shape[len(shape) :])
        except OSError as error:
            remedy = "Finished points are kept: run the same sweep again to resume"
            raise type(error)(f"cannot write {self._path}: {error.strerror or error}. {remedy}") from error

    def annotate(self, attributes: Mapping[str, str]) -> None:
        """Add to the dataset's attributes what was not known when the store was made."""
        _check_in_place(self._path, self._header)
        _group(self._path, "r+").update_attributes(dict(attributes))

    @functools.cached_property
    def _arrays(self) -> dict[str, Any]:
        """The fields in the order of writing. A block of NaN needs its file too."""
        import zarr

        with zarr.config.set({"array.write_empty_chunks": True}):
            group = _group(self._path, "r+")
            return {name: group[name] for name in sorted(self._header["fields"], key=_WRITTEN_LAST.__contains__)}

    def _box(self, block: int) -> tuple[slice, ...]:
        (box,) = boxes(self._shape, int(self.edges[block]), int(self.edges[block + 1]))
        return box


def _check_storable(names: list[Hashable], coordinates: Mapping[Hashable, xr.Variable]) -> None:
    for name in names:
        # A variable's name becomes a folder's.
        if not isinstance(name, str) or name in ("", _METADATA_FILE) or name[0] == "." or set(name) & set("/\\\0"):
            raise ValueError(f"an axis or a field in a store cannot be called {name!r}; rename it")
    for name, axis in coordinates.items():
        if axis.dtype.kind not in "fiubUO" or (axis.dtype.kind == "O" and axis.isnull().any()):
            raise ValueError(f"a store holds real numbers, booleans and text, but {name} is of type {axis.dtype}")


def _check_same(stored: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    # A new version or setting also changes the hash of a user's model, and is then the cause to name.
    for name in sorted(wanted, key=lambda name: name == "model"):
        if stored.get(name) != wanted[name]:
            values = "" if name == "grid" else f" ({stored.get(name)}, not {wanted[name]})"
            raise ValueError(f"it holds a sweep with another {name}{values}")


def _is_readable(stored: xr.Dataset, box: tuple[slice, ...]) -> bool:
    try:
        for name in stored.data_vars:
            stored.variables[name][box].load()
    except ValueError:
        return False
    return True


def _create(path: Path, template: xr.Dataset, identity: Mapping[str, str]) -> None:
    """Build the empty store under a temporary name, so that `path` is never half of one."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    points = template["status"].size
    check_room(target.parent, points * _FEWEST_BYTES_A_POINT, f"{points:,} points")
    temporary = temporary_name(target)
    try:
        temporary.mkdir()
        if target.exists():
            copy_permissions(target, temporary)
        _write_empty(temporary, template, identity)
        if target.exists():
            target.rmdir()
        temporary.rename(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _group(path: Path, mode: Any, **settings: Any) -> Any:
    import zarr

    return zarr.open_group(path.absolute(), mode=mode, zarr_format=3, use_consolidated=False, **settings)


def _write_empty(path: Path, template: xr.Dataset, identity: Mapping[str, str]) -> None:
    """A store that has its header and coordinates, and no block."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    shape = template["status"].shape
    block = block_shape(shape, min(max(math.prod(shape) // _BLOCKS_WANTED, _SMALLEST_BLOCK), _LARGEST_BLOCK))
    header = encode_header(
        sizes=dict(template["status"].sizes),
        block=block,
        identity=identity,
        token=secrets.token_hex(8),
        coordinates={name: _layout(template.variables[name]) for name in template.coords},
        fields={name: _layout(template.variables[name], len(shape)) for name in template.data_vars},
    )
    # `xarray.open_zarr` finds the coordinates in this list, which cannot mark a name that holds a space.
    marked = " ".join(str(name) for name in template.coords if len(str(name).split()) == 1)
    attributes = as_json(encode_attributes(template.attrs)) | {"coordinates": marked, HEADER: header}
    group = _group(path, "a", attributes=attributes)
    for name, like in template.variables.items():
        is_axis = name in template.coords
        array = group.create_array(
            name,
            shape=like.shape,
            dtype=str if like.dtype.kind in "UO" else like.dtype,
            chunks=block_shape(like.shape, _LARGEST_BLOCK) if is_axis else block + like.shape[len(block) :],
            fill_value=None if is_axis else _BLANKS[like.dtype.kind],
            attributes=as_json(encode_attributes(like.attrs)),
            dimension_names=like.dims,
            compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
            chunk_key_encoding=_CHUNK_NAMES,
            config={"write_empty_chunks": True},
        )
        if is_axis:
            array[...] = like.values


def _layout(variable: xr.Variable, rank: int | None = None) -> dict[str, Any]:
    own = {"own_shape": variable.shape[rank:]} if rank is not None and variable.ndim > rank else {}
    return {"type": "str" if variable.dtype.kind == "U" else variable.dtype.name, **own}
