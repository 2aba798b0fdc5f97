"""The points that a sweep's keywords describe, never laid out in full."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.sweeps.resources import check_axes_fit, check_fits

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
    words = {name: word for name, value in axes.items() if (word := _word(value)) is not None}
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


def _word(value: Any) -> str | None:
    if isinstance(value, xr.DataArray | np.ndarray) and value.ndim == 0:
        value = value.item()
    return str(value) if isinstance(value, str) else None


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
