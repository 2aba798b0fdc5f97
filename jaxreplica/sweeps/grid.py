"""The points that a sweep's keywords describe, never laid out in full, and whether their results fit in memory."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica._backend.devices import memory_limit
from jaxreplica.models import PARAMETERS
from jaxreplica.models.parameters import as_word
from jaxreplica.saddle.solution import FIELD_TYPES

# Asking for the limit takes longer than solving a hundred points, and any process has room for this many.
_ALWAYS_FITS = 2**12
# An axis is held as given, as converted, as an index and as encoded.
_BYTES_A_VALUE = 32
# Saving or plotting the results takes as much memory again.
_SHARE_OF_MEMORY = 0.5
_BIND = "; fix anything else inside a function, such as functools.partial(preset, name, prior=prior)"


@dataclass(frozen=True)
class Grid:
    """Axes broadcast against each other by the names of their dimensions.

    Attributes:
        sizes: The length of each dimension. Points are numbered along them in C order.
        numbers: The numeric keywords, as float64, each over its own dimensions.
        words: The keywords that are text, and so the same at every point.
        coordinates: The labels of the result: every keyword, and the coordinates that `DataArray`s brought.
    """

    sizes: dict[Hashable, int]
    numbers: dict[str, xr.Variable]
    words: dict[str, str]
    coordinates: dict[Hashable, xr.Variable]

    @property
    def size(self) -> int:
        """The number of points."""
        return math.prod(self.sizes.values())

    def take(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The value of each numeric keyword at the points with these numbers."""
        shape = tuple(self.sizes.values())
        places = np.unravel_index(points, shape) if len(shape) > 1 else (points,) * len(shape)
        index = dict(zip(self.sizes, places, strict=True))
        return {
            name: axis.values[tuple(index[dim] for dim in axis.dims)]
            if axis.dims
            else np.full(points.shape, axis.values)
            for name, axis in self.numbers.items()
        }

    def spanned_by(self, keywords: Sequence[str]) -> tuple["Grid", int]:
        """The grid of these keywords alone, and a divisor: point n has the values of its point n // divisor % size."""
        numbers, dims = {name: self.numbers[name] for name in keywords}, list(self.sizes)
        used = [dims.index(dim) for axis in numbers.values() for dim in axis.dims]
        first, end = min(used, default=len(dims)), max(used, default=len(dims)) + 1
        sizes = {dim: self.sizes[dim] for dim in dims[first:end]}
        return Grid(sizes, numbers, self.words, {}), math.prod(self.sizes[dim] for dim in dims[end:])

    def thinned(self, kept: Mapping[Hashable, np.ndarray]) -> "Grid":
        """The grid with only these indices of some dimensions, and without labels."""
        sizes = {dim: len(kept[dim]) if dim in kept else size for dim, size in self.sizes.items()}
        numbers = {name: axis.isel(kept, missing_dims="ignore") for name, axis in self.numbers.items()}
        return Grid(sizes, numbers, self.words, {})


def make_grid(axes: Mapping[str, Any], *, fields: int = len(FIELD_TYPES)) -> Grid:
    """Check the keywords of a sweep for type, shape and size, and label them.

    The memory must hold so many `fields`: none, for a grid that is streamed.
    """
    words = {name: word for name, value in axes.items() if (word := _word(name, value)) is not None}
    given = {name: _variable(name, value) for name, value in axes.items() if name not in words}
    sizes: dict[Hashable, int] = {}
    for name, axis in given.items():
        for dim, length in axis.sizes.items():
            if sizes.setdefault(dim, length) != length:
                raise ValueError(f"{name} has {length} values along {dim!r}, but an earlier axis has {sizes[dim]}")
    if fields:
        check_fits(sizes.values(), fields)
    check_axes_fit(axis.size for axis in given.values())

    numbers = {name: xr.Variable(axis.dims, axis.values.astype(np.float64)) for name, axis in given.items()}
    coordinates: dict[Hashable, xr.Variable] = {
        name: numbers[name].copy(deep=False) if name in numbers else xr.Variable((), words[name]) for name in axes
    }
    for name, axis in coordinates.items():
        if name in sizes and axis.dims != (name,):
            raise ValueError(f"{name} names both a keyword and another axis's dimension; rename the dimension")
    for name, value in axes.items():
        for label, coordinate in value.coords.items() if isinstance(value, xr.DataArray) else ():
            # A scalar coordinate is only a trace of an earlier selection, and a keyword of its name overrules it.
            brought = coordinate.variable
            if not coordinates.setdefault(label, brought).equals(brought) and (brought.dims or label not in axes):
                raise ValueError(f"{name} and another axis disagree on the values of {label!r}; align them first")
            coordinates[label].attrs = brought.attrs | coordinates[label].attrs
        if isinstance(value, xr.DataArray):
            coordinates[name].attrs |= value.attrs
    return Grid(sizes, numbers, words, coordinates)


def _word(name: str, value: Any) -> str | None:
    """A text, or a whole number that is one of a parameter's words."""
    if isinstance(value, xr.DataArray | np.ndarray) and value.ndim == 0:
        value = value.item()
    listed = isinstance(value, int | np.integer | np.bool_) and name in PARAMETERS and bool(PARAMETERS[name].choices)
    return str(as_word(value)) if listed else str(value) if isinstance(value, str) else None


def _variable(name: str, value: Any) -> xr.Variable:
    if isinstance(value, range):
        check_axes_fit([len(value)])
    try:
        values = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a number or a flat list of numbers") from error
    if values.size == 0:
        raise ValueError(f"{name} is empty; give it at least one value")
    if values.dtype.kind not in "fiu":
        hint = "; a word takes one value in each sweep" if values.dtype.kind == "U" else _BIND
        raise ValueError(f"{name} holds {values.item(0)!r} ({values.dtype}), but must hold real numbers{hint}")
    if isinstance(value, xr.DataArray):
        return xr.Variable(value.dims, values)
    if values.ndim > 1:
        raise ValueError(f"{name} has shape {values.shape}; name its dimensions with xarray.DataArray(..., dims=...)")
    return xr.Variable((name,) * values.ndim, values)


def check_fits(shape: Iterable[int], fields: int = len(FIELD_TYPES)) -> None:
    """Raise `ValueError` if so many fields over a grid of this shape cannot fit in memory."""
    if (points := math.prod(shape := tuple(shape))) <= _ALWAYS_FITS:
        return
    memory, point_bytes = memory_limit(), 8 * fields
    most = int(_SHARE_OF_MEMORY * memory / point_bytes)
    if points > most:
        factors = f" ({' x '.join(map(str, shape))})" if len(shape) > 1 else ""
        raise ValueError(
            f"a grid of {points:,} points{factors} needs {points * point_bytes // 10**9:,} GB for its results, "
            f"and the {memory / 1e9:.3g} GB that this process may use allow {most:,} points; "
            "use fewer values, or stream the sweep to disk with SweepOptions(store='name.zarr') or --out name.zarr"
        )


def check_axes_fit(lengths: Iterable[int]) -> None:
    """Raise `ValueError` if axes of these lengths cannot fit in memory, where even a streamed sweep keeps them."""
    if (values := sum(lengths)) <= _ALWAYS_FITS:
        return
    if values > (most := int(_SHARE_OF_MEMORY * memory_limit() / _BYTES_A_VALUE)):
        raise ValueError(
            f"the axes list {values:,} points, and this process's memory allows {most:,}; "
            "use fewer values, or sweep one slice at a time"
        )
