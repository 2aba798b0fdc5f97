"""Starts for Newton's method, interpolated from a coarse subgrid.

A start depends on the grid and the point alone, not on how the points are shared out, so results are repeatable.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from jaxreplica.sweeps.grid import Grid

_STENCIL = 8
_MOST_NODES = 256  # along one dimension
_LONGEST_TABLE = 2**12  # a longer dimension gets its weights chunk by chunk
_LEAST_POINTS = 2048
_GREATEST_SHARE = 0.25
_MOST_POINTS = 2**20
_WIDEST_SLAB = 2**15  # every chunk interpolates a slab across all dimensions but the first


@dataclass(frozen=True)
class _Dimension:
    """The length of a dimension, and the indices that the subgrid keeps, which may be all."""

    size: int
    nodes: np.ndarray

    def stencils(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each index, the first node that it is interpolated from, and Lagrange's weights from there on."""
        if self.nodes.size == self.size:
            return indices, np.ones((indices.size, 1))
        if self.size > _LONGEST_TABLE:
            return self._lagrange(indices)
        first, weights = self._table
        return first.take(indices), weights.take(indices, axis=0)

    @functools.cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        return self._lagrange(np.arange(self.size))

    def _lagrange(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = np.clip(np.searchsorted(self.nodes, indices) - _STENCIL // 2, 0, self.nodes.size - _STENCIL)
        places = self.nodes[first[:, None] + np.arange(_STENCIL)].astype(float)
        factors = (indices[:, None] - places)[:, None] / (places[:, :, None] - places[:, None] + np.eye(_STENCIL))
        return first, np.where(np.eye(_STENCIL, dtype=bool), 1.0, factors).prod(axis=2)


def _is_ordered(grid: Grid, name: object) -> bool:
    """Whether every parameter moves one way along this dimension, so that neighbours in it are alike."""
    steps = (np.diff(v.values.astype(float), axis=v.dims.index(name)) for v in grid.numbers.values() if name in v.dims)
    return all((step >= 0).all() or (step <= 0).all() for step in steps)


def _thinned(size: int, ordered: bool) -> _Dimension:
    count = min(math.ceil(2.2 * math.sqrt(size)), _MOST_NODES)
    if not ordered or not _STENCIL + 2 <= count <= 0.6 * size:
        return _Dimension(size, np.arange(size))
    # The nodes crowd towards the ends, where stencils are one-sided and parameters reach 0.
    even = np.linspace(0, 1, count)
    places = 0.25 * even + 0.75 * np.sin(even * np.pi / 2) ** 2
    return _Dimension(size, np.unique(np.rint(places * (size - 1)).astype(np.int64)))


class Subgrid:
    """A coarse part of a grid.

    Attributes:
        pays: Whether solving it first is likely to save time.
    """

    def __init__(self, grid: Grid) -> None:
        self._dimensions = [_thinned(size, _is_ordered(grid, name)) for name, size in grid.sizes.items()]
        self._shape = tuple(dimension.nodes.size for dimension in self._dimensions)
        self.pays = (
            grid.size >= _LEAST_POINTS
            and math.prod(self._shape) <= min(_GREATEST_SHARE * grid.size, _MOST_POINTS)
            and math.prod(self._shape[1:]) <= _WIDEST_SLAB
        )

    def points(self) -> np.ndarray:
        """The numbers of its points in the grid."""
        nodes = np.ix_(*(dimension.nodes for dimension in self._dimensions))
        return np.ravel_multi_index(nodes, [dimension.size for dimension in self._dimensions]).ravel()

    def interpolate(self, known: np.ndarray, points: range) -> np.ndarray:
        """Rows for these points, from a row for each of `points()`. A NaN spreads to all that lean on it."""
        table, offset, stride = known.reshape(1, *self._shape, -1), 0, math.prod(d.size for d in self._dimensions)
        for dimension in self._dimensions:
            stride //= dimension.size
            wanted = np.arange(points[0] // stride, points[-1] // stride + 1)
            parents, indices = np.divmod(wanted, dimension.size)
            first, weights = dimension.stencils(indices)
            rows, flat = (parents - offset) * table.shape[1] + first, table.reshape(-1, *table.shape[2:])
            if weights.shape[1] == 1:
                table = flat.take(rows, axis=0)
            else:
                weights = weights.reshape(*weights.shape, *[1] * (flat.ndim - 1))
                table = weights[:, 0] * flat.take(rows, axis=0)
                for k in range(1, _STENCIL):
                    table += weights[:, k] * flat.take(rows + k, axis=0)
            offset = wanted[0]
        return table
