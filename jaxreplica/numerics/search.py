"""Searches in one variable that run inside a solve: for roots, for minima, and for the order of a few entries.

None uses a sort or a scatter, which cannot be part of a serial or a printed kernel.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import barrier, loop, target
from jaxreplica._backend.traced import shared

T = TypeVar("T")

_MOST_STEPS = 200


def _middle(left: Array, right: Array) -> Array:
    """The midpoint on a scale that is linear near 0 and logarithmic far out. It needs no logarithm."""
    product = jnp.where(left > 0, 1 + left, 1.0) * jnp.where(right > 0, 1 + right, 1.0)
    divisor = jnp.where(left < 0, 1 - left, 1.0) * jnp.where(right < 0, 1 - right, 1.0)
    size = jnp.sqrt(jnp.maximum(product, divisor) / jnp.minimum(product, divisor)) - 1
    return jnp.where(product > divisor, size, -size)


def _computed_once(
    function: Callable[[Array], tuple[Array, Array, T]], shape: tuple[int, ...]
) -> Callable[[Array], tuple[Array, Array, T]]:
    """The function with its equal operations merged, and its value and slope stored for their several uses."""
    merged = shared(function, jax.ShapeDtypeStruct(shape, jnp.float64))

    def stored(x: Array) -> tuple[Array, Array, T]:
        value, slope, findings = merged(x)
        return *barrier((value, slope)), findings

    return stored


def bracketed_root(
    function: Callable[[Array], tuple[Array, Array]],
    low: ArrayLike,
    high: ArrayLike,
    start: Array,
    *,
    tolerance: float = 1e-13,
    wanted: ArrayLike = True,
) -> Array:
    """Where an elementwise function turns from negative to positive, or the end of [low, high] nearest to that.

    Newton's step is taken while it stays in the bracket and shrinks fast enough; otherwise an untried end is
    tried, or the bracket is halved. The result has no derivatives; see `implicit_elementwise`.

    Args:
        function: Gives values and slopes. A NaN value gives a NaN root.
        low: The lower ends.
        high: The upper ends.
        start: The first iterates, in the shape of the result.
        tolerance: On the last step, relative to 1 + |root|.
        wanted: Entries where this is false stay at their start.
    """
    return root_with_findings(lambda x: (*function(x), ()), low, high, start, (), tolerance, wanted)[0]


def root_with_findings(
    function: Callable[[Array], tuple[Array, Array, T]],
    low: ArrayLike,
    high: ArrayLike,
    start: Array,
    blank: T,
    tolerance: float,
    wanted: ArrayLike,
) -> tuple[Array, T]:
    """`bracketed_root`, with a third result of the function at its last evaluation, or `blank` if there was none."""
    first, last = (jnp.broadcast_to(jnp.asarray(end, jnp.float64), start.shape) for end in (low, high))
    if target().one_point:
        function = _computed_once(function, start.shape)

    def advance(state: tuple) -> tuple:
        x, below, above, moved, running, count, _ = state
        value, slope, findings = function(x)
        below, above = jnp.where(value < 0, x, below), jnp.where(value > 0, x, above)
        left, right = jnp.maximum(below, first), jnp.minimum(above, last)
        newton = x - value / slope
        quick = (slope > 0) & (slope < jnp.inf) & (jnp.abs(newton - x) <= 0.7 * moved)
        middle = jnp.clip(_middle(left, right), left, right)
        untried = jnp.where(value > 0, jnp.where(below < first, first, middle), jnp.where(above > last, last, middle))
        following = jnp.where(value == 0, x, jnp.where(quick & (newton >= left) & (newton <= right), newton, untried))
        following = jnp.where(running, jnp.where(jnp.isnan(value), jnp.nan, following), x)
        following = barrier(following)  # or XLA derives it anew for each use
        before, moved = moved, jnp.abs(following - x)
        # An end may be a pole, beside which Newton's step is short however far away the root is.
        least = jnp.where((x == first) | (x == last), 0.0, tolerance * (1 + jnp.abs(x)))
        # A Newton step that is the square of the one before leaves an error of its own square.
        squaring = (following == newton) & (before < 1e-3) & (moved < 10 * before**2) & (100 * moved**2 < least)
        return following, below, above, moved, (moved > least) & ~squaring, count + 1, findings

    unknown = jnp.full(start.shape, jnp.inf, jnp.float64)
    state = (
        jnp.clip(start, first, last),
        -unknown,
        unknown,
        unknown,
        jnp.broadcast_to(wanted, start.shape),
        jnp.int32(0),
        blank,
    )
    root, *_, running, _, findings = loop(lambda state: jnp.any(state[4]) & (state[5] < _MOST_STEPS), advance, state)
    return lax.stop_gradient((jnp.where(running, jnp.nan, root), findings))


def bisect(holds: Callable[[Array], Array], low: Array, high: Array, *, steps: int = 60) -> tuple[Array, Array]:
    """The ends of brackets, each halved so often, between which an elementwise condition ceases to hold."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        before = holds(middle)
        return jnp.where(before, middle, ends[0]), jnp.where(before, ends[1], middle)

    return lax.fori_loop(0, steps, halve, (low, high))


def implicit_elementwise(function: Callable[[Array], Array], root: Array) -> Array:
    """Known roots of an elementwise function, with their derivatives in all that it closes over."""
    return lax.custom_root(function, root, lambda _, known: known, lambda line, y: y / line(jnp.ones_like(y)))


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


def ranks(values: Array) -> Array:
    """The place of each entry in ascending order. Equal entries keep their order, and NaN counts as +∞."""
    keys, own = lax.stop_gradient(jnp.where(jnp.isnan(values), jnp.inf, values)), np.arange(values.size)
    return jnp.sum(jnp.where(own < own[:, None], keys <= keys[:, None], keys < keys[:, None]), axis=1)


def ascending(values: Array) -> Array:
    """The indices that sort a vector."""
    own = np.arange(values.size)
    return jnp.sum(jnp.where(ranks(values) == own[:, None], own, 0), axis=1)


def sort(values: Array) -> Array:
    """The entries in ascending order."""
    return values[ascending(values)]


def greatest(values: Array, count: int) -> Array:
    """The indices of the `count` greatest entries, from the greatest on. Of equal ones the first comes first."""

    def take(left: Array, _: None) -> tuple[Array, Array]:
        index = jnp.argmax(left & (values == jnp.max(jnp.where(left, values, -jnp.inf))))
        return left & (np.arange(values.size) != index), index

    return lax.scan(take, jnp.ones(values.size, bool), length=count)[1]


def first_true(flags: Array, count: int) -> Array:
    """The indices of the first `count` entries that are true, padded with −1."""
    own = jnp.arange(flags.size)

    def take(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        taken, last, found = state
        index = jnp.min(jnp.where(flags & (own > last), own, flags.size))
        return taken + 1, index, jnp.where((np.arange(count) == taken) & (index < flags.size), index, found)

    state = (jnp.int64(0), jnp.int64(-1), jnp.full(count, -1, jnp.int64))
    return loop(lambda state: (state[0] < count) & (state[1] < flags.size), take, state)[2]
