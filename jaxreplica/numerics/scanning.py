"""Look for a lower minimum of a scalar function than a known one."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_GOLDEN = (3 - 5**0.5) / 2
_NARROWINGS = 14


def least_elsewhere(function: Callable[[Array, Array], Array], grid: np.ndarray, known: Array) -> Array:
    """The least value on a grid, and near the deepest dip of that scan that lies away from the `known` place.

    `function(place, wanted)` may skip its work where it is not wanted. One loop serves the scan and the
    golden-section search after it, so that the function is compiled once.
    """
    places = jnp.asarray(grid)

    def visit(index: Array, state: tuple) -> tuple:
        values = state[0]
        is_dip = (values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])
        dips = jnp.where(is_dip & ((known < places[:-2]) | (known > places[2:])), values[1:-1], jnp.inf)
        best, scanning = jnp.argmin(dips), index < grid.size
        fresh = (places[best], places[best + 1], places[best + 2], dips[best])
        low, middle, high, depth = (jnp.where(index <= grid.size, *pair) for pair in zip(fresh, state[1], strict=True))
        trial = middle + _GOLDEN * jnp.where(high - middle > middle - low, high - middle, low - middle)
        value = function(
            jnp.where(scanning, places[jnp.minimum(index, grid.size - 1)], trial), scanning | (depth < jnp.inf)
        )
        better = (value < depth) & (depth < jnp.inf)
        middle, end = jnp.where(better, trial, middle), jnp.where(better, middle, trial)
        bracket = (
            jnp.where(end < middle, end, low),
            middle,
            jnp.where(end > middle, end, high),
            jnp.where(better, value, depth),
        )
        return jnp.where(np.arange(grid.size) == index, value, values), bracket

    state = (jnp.full(grid.size, jnp.inf, jnp.float64), tuple(jnp.zeros(4)))
    values, (*_, depth) = lax.fori_loop(0, grid.size + _NARROWINGS, visit, state)
    return jnp.fmin(jnp.nanmin(values), depth)
