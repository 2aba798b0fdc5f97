"""Creating the Zarr store of a sweep, and filling it block by block.

Zarr only ever encodes into memory. The files are written from there, so that each is on the disk before it has a name.
"""

import errno
import json
import math
import os
import secrets
import shutil
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.storage.atomic import check_room, copy_permissions, replacing, temporary_name
from jaxreplica.storage.attributes import as_json, encode_attributes
from jaxreplica.storage.blocks import block_edges, block_shape, boxes
from jaxreplica.storage.header import HEADER, encode_header, package_version
from jaxreplica.storage.results import is_text, with_plain_types
from jaxreplica.storage.zarr_reader import (
    METADATA_FILE,
    check_in_place,
    finished_blocks,
    grid_digest,
    open_dataset,
    read_header,
)

# An interruption loses about a block, and each block costs a file for every field.
_BLOCKS_WANTED, _SMALLEST_BLOCK, _LARGEST_BLOCK = 32, 2**10, 2**17
# No sweep of distinct points compresses below this.
_FEWEST_BYTES_A_POINT = 8
# What other readers see in an unfinished block. A status of 0 would say "converged".
_BLANKS = {"f": np.nan, "i": -1, "b": False}
_WRITTEN_LAST = ("stable", "converged", "status")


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
        _check_storable(sizes, coordinates)
        identity = {"grid": grid_digest(sizes, coordinates), **identity, "jaxreplica version": package_version()}
        identity["list of fields"] = " ".join(f"{name}:{field.dtype}" for name, field in template.data_vars.items())
        try:
            if not path.exists() or (path.is_dir() and not any(path.iterdir())):
                _create(path, template, identity)
            self._header = header = read_header(path)
            _check_same(header["identity"], identity)
            stored = open_dataset(path, header)
            self.edges = block_edges(self._shape, tuple(header["block"]))
            self.finished = finished_blocks(path, header)
        except OSError as error:
            raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
        except (ValueError, KeyError, TypeError) as error:
            cause = error if isinstance(error, ValueError) else "its metadata is damaged"
            raise ValueError(f"{path} is left alone: {cause}. Name another store, or delete this one") from error
        for block in np.flatnonzero(self.finished).tolist():
            self.finished[block] = _is_readable(stored, self._box(block))
        self._image: dict[str, Any] = {}
        self._arrays = _encode_fields(self._image, template, tuple(header["block"]))
        self._image.clear()

    def write(self, block: int, fields: Mapping[str, np.ndarray]) -> None:
        """Store every field of one block, given as flat arrays."""
        check_in_place(self._path, self._header)
        box = self._box(block)
        for name in sorted(self._arrays, key=lambda name: name in _WRITTEN_LAST):
            self._arrays[name][box] = fields[name].reshape([cut.stop - cut.start for cut in box])
            key, content = self._image.popitem()
            try:
                with replacing(self._path / key) as temporary:
                    temporary.write_bytes(content.to_bytes())
            except OSError as error:
                raise type(error)(f"{error}. Finished points are kept: run the same sweep again to resume") from error

    def annotate(self, attributes: Mapping[str, str]) -> None:
        """Add to the dataset's attributes what was not known when the store was made."""
        check_in_place(self._path, self._header)
        metadata = json.loads((path := self._path / METADATA_FILE).read_bytes())
        metadata["attributes"] |= attributes
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(metadata, indent=2))

    def _box(self, block: int) -> tuple[slice, ...]:
        (box,) = boxes(self._shape, int(self.edges[block]), int(self.edges[block + 1]))
        return box


def _check_storable(sizes: Mapping[Hashable, int], coordinates: Mapping[Hashable, xr.Variable]) -> None:
    for name in (*sizes, *coordinates):
        # A coordinate's name becomes a folder's.
        if not isinstance(name, str) or name in ("", METADATA_FILE) or name[0] == "." or set(name) & set("/\\\0"):
            raise ValueError(f"an axis in a store cannot be called {name!r}; rename it")
    for name, axis in coordinates.items():
        if axis.dtype.kind not in "fiub" and not is_text(axis):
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
        for key, content in _encode_empty(template, identity).items():
            (temporary / key).parent.mkdir(parents=True, exist_ok=True)
            with (temporary / key).open("xb") as stream:
                stream.write(content.to_bytes())
                stream.flush()
                os.fsync(stream.fileno())
        if target.exists():
            target.rmdir()
        temporary.rename(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _encode_empty(template: xr.Dataset, identity: Mapping[str, str]) -> dict[str, Any]:
    """The files of a store that has its header and coordinates, and no block."""
    import zarr

    shape = template["status"].shape
    block = block_shape(shape, min(max(math.prod(shape) // _BLOCKS_WANTED, _SMALLEST_BLOCK), _LARGEST_BLOCK))
    header = encode_header(
        sizes=dict(template["status"].sizes),
        block=block,
        identity=identity,
        token=secrets.token_hex(8),
        coordinates={name: _layout(template.variables[name]) for name in template.coords},
        fields={name: _layout(template.variables[name]) for name in template.data_vars},
    )
    # `xarray.open_zarr` finds the coordinates in this list, which cannot mark a name that holds a space.
    marked = " ".join(str(name) for name in template.coords if len(str(name).split()) == 1)
    image: dict[str, Any] = {}
    attributes = as_json(encode_attributes(template.attrs)) | {"coordinates": marked, HEADER: header}
    zarr.create_group(image, zarr_format=3, attributes=attributes)
    _encode_fields(image, template, block)
    for name, axis in template.coords.variables.items():
        _new_array(image, name, axis, block_shape(axis.shape, _LARGEST_BLOCK))[...] = axis.values
    return image


def _layout(variable: xr.Variable) -> dict[str, Any]:
    return {"type": "str" if variable.dtype.kind == "U" else variable.dtype.name}


def _encode_fields(image: dict[str, Any], template: xr.Dataset, block: tuple[int, ...]) -> dict[str, Any]:
    arrays = {}
    for name in template.data_vars:
        field = template.variables[name]
        arrays[name] = _new_array(image, name, field, block, fill_value=_BLANKS[field.dtype.kind])
    return arrays


def _new_array(image: dict[str, Any], name: Any, like: xr.Variable, chunks: tuple[int, ...], **settings: Any) -> Any:
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    return zarr.create_array(
        image,
        name=name,
        shape=like.shape,
        dtype=str if like.dtype.kind in "UO" else like.dtype,
        chunks=chunks,
        attributes=as_json(encode_attributes(like.attrs)),
        dimension_names=[str(dim) for dim in like.dims],
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
        zarr_format=3,
        **settings,
    )
