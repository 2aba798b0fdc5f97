"""Starts for Newton's method, interpolated on the device from the roots on a coarse subgrid.

A start depends on the grid and the point alone, not on how the points are shared out, so results are repeatable.

Up to three dimensions are thinned. With the runs of whole dimensions before, between and after them, every grid then
has the same seven *factors*, some of length 1, and so one program serves all.
"""

import math
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreplica._backend.control import loop, only_if
from jaxreplica.solver.solving import PLACE_SIZE
from jaxreplica.sweeps.grid import Grid

_STENCIL = 8
_MOST_THINNED = 3
_MOST_NODES = 256  # along one dimension
_LEAST_POINTS = 2048
_GREATEST_SHARE = 0.25
_MOST_POINTS = 2**20
_FACTORS = 2 * _MOST_THINNED + 1

TABLES = (
    jax.ShapeDtypeStruct((_FACTORS + _MOST_THINNED * (1 + _MOST_NODES),), np.int64),
    jax.ShapeDtypeStruct((_MOST_POINTS * PLACE_SIZE,), np.float64),
)
"""What `start_at` reads: the factors, and the count and nodes of each thinned dimension; and the subgrid's places."""
NO_STARTS = tuple(np.zeros(0, table.dtype) for table in TABLES)


def _is_ordered(grid: Grid, name: Hashable) -> bool:
    """Whether every parameter moves one way along this dimension, so that neighbours in it are alike."""
    steps = (np.diff(v.values, axis=v.dims.index(name)) for v in grid.numbers.values() if name in v.dims)
    return all((step >= 0).all() or (step <= 0).all() for step in steps)


def _nodes(size: int) -> np.ndarray | None:
    """The indices that the subgrid keeps of a dimension, or None if it is too short to thin."""
    count = min(math.ceil(2.2 * math.sqrt(size)), _MOST_NODES)
    if not _STENCIL + 2 <= count <= 0.6 * size:
        return None
    # The nodes crowd towards the ends, where stencils are one-sided and parameters reach 0.
    even = np.linspace(0, 1, count)
    places = 0.25 * even + 0.75 * np.sin(even * np.pi / 2) ** 2
    return np.unique(np.rint(places * (size - 1)).astype(np.int64))


class Subgrid:
    """A coarse part of a grid.

    Attributes:
        nodes: The indices that it keeps of each thinned dimension.
    """

    def __init__(self, whole: Grid, nodes: dict[Hashable, np.ndarray]) -> None:
        self._sizes, self.nodes, self.grid = whole.sizes, nodes, whole.thinned(nodes)

    @staticmethod
    def of(grid: Grid) -> "Subgrid | None":
        """The subgrid, if solving it first is likely to save time."""
        if grid.size < _LEAST_POINTS:
            return None
        longest = sorted(grid.sizes, key=grid.sizes.__getitem__, reverse=True)
        thin = [(name, nodes) for name in longest if (nodes := _nodes(grid.sizes[name])) is not None]
        nodes = dict([(name, nodes) for name, nodes in thin if _is_ordered(grid, name)][:_MOST_THINNED])
        points = math.prod(len(nodes[name]) if name in nodes else size for name, size in grid.sizes.items())
        return Subgrid(grid, nodes) if points <= min(_GREATEST_SHARE * grid.size, _MOST_POINTS) else None

    def tables(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `TABLES`, from a row for each entry of the place and a column for each of the subgrid's points."""
        absent = _MOST_THINNED - len(self.nodes)
        factors, kept = [1] * (2 * absent + 1), [np.zeros(1, int)] * absent
        for name, size in self._sizes.items():
            if name in self.nodes:
                factors += [size, 1]
                kept.append(self.nodes[name])
            else:
                factors[-1] *= size
        shape = list(factors)
        shape[1::2] = counts = [len(nodes) for nodes in kept]
        padded = [np.pad(nodes, (0, _MOST_NODES - len(nodes)), constant_values=2**62) for nodes in kept]
        # The thinned dimensions go last, so that the innermost stencil lies in one piece.
        arranged = places.T.reshape(*shape, -1).transpose(*range(0, _FACTORS, 2), *range(1, _FACTORS, 2), _FACTORS)
        return np.concatenate([factors, counts, *padded]), arranged.ravel()


def _stencil(index: jax.Array, count: jax.Array, nodes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first node that an index is interpolated from, and Lagrange's weights from there on."""

    def halve(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        below, step = state
        return below + jnp.where(nodes[below + step - 1] < index, step, 0), step >> 1

    below, _ = loop(lambda state: state[1] > 0, halve, (jnp.int64(0), jnp.int64(_MOST_NODES // 2)))
    first = jnp.maximum(jnp.minimum(below - _STENCIL // 2, count - _STENCIL), 0)
    places, own = lax.dynamic_slice_in_dim(nodes, first, _STENCIL).astype(float), np.eye(_STENCIL, dtype=bool)
    above, beneath = (jnp.where(own, 1.0, x - places[:, None]).prod(axis=0) for x in (index, places))
    return first, jnp.where(count > 1, above / beneath, own[0])


def start_at(point: jax.Array, layout: jax.Array, places: jax.Array) -> jax.Array:
    """The guess of the place of the point with this number, or NaN. A NaN spreads to all that lean on it."""
    factors, counts, nodes = jnp.split(layout, [_FACTORS, _FACTORS + _MOST_THINNED])

    def interpolate() -> jax.Array:
        rest, indices = point, []
        for factor in jnp.maximum(factors[:0:-1], 1):
            indices.insert(0, lax.rem(rest, factor))
            rest = lax.div(rest, factor)
        corner, weights = rest, []
        for index, factor in zip(indices[1::2], factors[2::2], strict=True):
            corner = corner * factor + index
        for index, count, own in zip(indices[::2], counts, nodes.reshape(_MOST_THINNED, -1), strict=True):
            first, weight = _stencil(index, count, own)
            corner = corner * count + first
            weights.append(weight)

        def add_line(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            outer, inner = lax.div(state[0], _STENCIL), lax.rem(state[0], _STENCIL)
            start = (corner + (outer * counts[1] + inner) * counts[2]) * PLACE_SIZE
            line = lax.dynamic_slice_in_dim(places, start, _STENCIL * PLACE_SIZE)
            return state[0] + 1, state[1] + weights[0][outer] * weights[1][inner] * line

        lines = jnp.where(counts[:2] > 1, _STENCIL, 1).prod()
        _, line = loop(lambda state: state[0] < lines, add_line, (jnp.int64(0), jnp.zeros(_STENCIL * PLACE_SIZE)))
        return (weights[2][:, None] * line.reshape(_STENCIL, PLACE_SIZE)).sum(axis=0)

    return jnp.where(counts[2] > 0, only_if(counts[2] > 0, interpolate), jnp.nan)
