"""Runs of a grid's points, numbered in C order, as boxes of its arrays."""

import math
from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import xarray as xr

Shape = tuple[int, ...]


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


def boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The few boxes that hold the points from `start` to `stop`, in order."""
    if not shape:
        yield ()
        return
    row = math.prod(shape[1:])
    while start < stop:
        first, offset = divmod(start, row)
        whole = 0 if offset else (stop - start) // row
        end = min(stop, (first + max(whole, 1)) * row)
        for inner in boxes(shape[1:], offset, min(row, end - first * row)):
            yield (slice(first, first + max(whole, 1)), *inner)
        start = end


def flat_values(variable: xr.Variable, sizes: Mapping[Hashable, int], start: int, stop: int) -> np.ndarray:
    """A variable at a run of the points of a grid. Of one that lies in a store, only that much is read."""
    parts = []
    for box in boxes(tuple(sizes.values()), start, stop):
        cuts = dict(zip(sizes, box, strict=True))
        part = variable.isel(cuts, missing_dims="ignore").compute()
        parts.append(part.set_dims({dim: cut.stop - cut.start for dim, cut in cuts.items()}).values.ravel())
    return np.concatenate(parts)
