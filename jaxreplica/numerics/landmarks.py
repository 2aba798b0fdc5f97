"""Finding where an integrand jumps or bends, and where it may hide a bump between the nodes of a quadrature.

The line is scanned from left to right. The first cell in which a switch changes sign, or turns round, is magnified
until that place is known: to rounding for a hard switch, and to the feature's width for a soft one.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica._backend.control import loop
from jaxreplica.numerics.price import with_slope

_SHARP, _VERY_SHARP = 3.0, 15.0  # the inverse widths of smooth features that are worth a landmark, and that need one
_ASIDE = 0.382  # of a cell: a smooth landmark avoids the very zero of its switch, where 0/0 may stand
_TURNS_A_LANDMARK = 12


def gap(place: Array) -> Array:
    """How far from a break its two sides are read. Rounding leaves it open to which side a nearer point belongs."""
    return 1e-13 * (1 + jnp.abs(jax.lax.stop_gradient(place)))


class Signs(NamedTuple):
    """At one point: hard switches, soft ones, and logarithms of weights whose every peak is wanted."""

    hard: Array
    soft: Array
    log_weights: Array


class Landmarks(NamedTuple):
    """What a scan found.

    Attributes:
        places: In rising order, and filled up with infinity.
        breaks: Which of them are the zero of a switch.
        complete: Whether there was room for all that are needed.
        highest: The greatest finite value seen of each logarithm of a weight.
    """

    places: Array
    breaks: Array
    complete: Array
    highest: Array


class _Scan(NamedTuple):
    found: Landmarks
    marks: Array
    left: Array
    right: Array  # of the cell that is being magnified, or infinite
    focus: Array
    turns: Array


def _opposed(values: Array) -> Array:
    signs = jnp.sign(values)
    return jnp.abs(signs[1:] - signs[:-1]) > 0  # not where either is NaN


def _change(values: Array) -> Array:
    return jnp.abs(values[1:] - values[:-1])


def _dips(values: Array, slopes: Array, widths: Array) -> Array:
    """Whether a switch turns round so near to 0 that it may have changed sign twice."""
    nearest = jnp.minimum(jnp.abs(values[:-1]), jnp.abs(values[1:]))
    turns = (values[:-1] * slopes[:-1] <= 0) & (values[1:] * slopes[1:] > 0) & (slopes[:-1] != slopes[1:])
    return turns & (nearest < 2 * _change(slopes) * widths)


def _sharpness(values: Array, slopes: Array, widths: Array) -> Array:
    """The inverse width of the narrowest zero or extremum in each cell."""
    zero = jnp.where(_opposed(values), _change(values) / widths, 0.0)
    extremum = jnp.where(_opposed(slopes), jnp.sqrt(_change(slopes) / widths), 0.0)
    both = jnp.maximum(zero, extremum)
    return jnp.max(jnp.where(both < jnp.inf, both, 0.0), axis=1, initial=0.0)


def _points(state: _Scan, grid: np.ndarray) -> Array:
    """The grid from the left end on, or as many points in one cell, of which two lie closely about its focus."""
    left, right, half = state.left, state.right, len(grid) // 2
    near = gap(left) / 8
    focus = jnp.clip(state.focus, left + near, right - near)
    below = left + (focus - near - left) * np.linspace(0, 1, half)
    above = right - (right - focus - near) * np.linspace(1, 0, len(grid) - half)
    return jnp.where(right < jnp.inf, jnp.concatenate([below, above]), jnp.maximum(grid, left))


def _advance(state: _Scan, signs: Callable[[Array], Signs], grid: np.ndarray) -> _Scan:
    points, found, magnified = _points(state, grid), state.found, state.right < jnp.inf
    values, slopes = jax.vmap(with_slope(signs))(points)
    widths = (points[1:] - points[:-1])[:, None]

    crossed = _opposed(values.hard)
    switching = jnp.any(crossed | _dips(values.hard, slopes.hard, widths), axis=1)
    sharpness = _sharpness(values.soft, slopes.soft, widths)
    # A function that oscillates has no end of smooth landmarks. They must leave room for those that matter most.
    least = jnp.where(state.marks < found.places.size // 2, _SHARP, _VERY_SHARP)
    peaks = (slopes.log_weights[:-1] > 0) & (slopes.log_weights[1:] <= 0)
    bends = jnp.max(jnp.where(peaks, _change(slopes.log_weights) * widths, 0.0), axis=1, initial=0.0)
    events = (switching | (sharpness > least) | jnp.any(peaks, axis=1)) & (widths[:, 0] > 0)

    cell, any_event = jnp.argmax(events), jnp.any(events)
    left, right = points[cell], points[cell + 1]
    resolved = ~switching[cell] & (sharpness[cell] * (right - left) <= 1) & (bends[cell] <= 1)
    magnify = any_event & ~resolved & (right - left > gap(left) / 2)
    # A cell in which nothing is left to see is marked all the same.
    left, right = jnp.where(any_event, left, state.left), jnp.where(any_event, right, state.right)
    marked, is_break = ~magnify & (any_event | magnified), any_event & switching[cell]
    place = left + (right - left) * jnp.where(is_break, 0.5, _ASIDE)

    share = jnp.float64(0.5)
    if crossed.size:
        before, after = (values.hard[index, jnp.argmax(crossed[cell])] for index in (cell, cell + 1))
        secant = before / (before - after)
        share = jnp.where(jnp.any(crossed[cell]) & jnp.isfinite(secant), secant, share)
    slot = marked & (np.arange(found.places.size) == state.marks)
    seen = jnp.max(jnp.where(values.log_weights < jnp.inf, values.log_weights, -jnp.inf), axis=0)
    return _Scan(
        found=Landmarks(
            jnp.where(slot, place, found.places),
            jnp.where(slot, is_break, found.breaks),
            ~(any_event | magnified),
            jnp.maximum(found.highest, seen),
        ),
        marks=state.marks + marked,
        left=jnp.where(magnify, left, jnp.where(is_break, place + gap(place), right)),
        right=jnp.where(magnify, right, jnp.inf),
        focus=left + (right - left) * share,
        turns=state.turns + 1,
    )


def find_landmarks(signs: Callable[[Array], Signs], grid: np.ndarray, capacity: int, wanted: Array) -> Landmarks:
    """The landmarks between the ends of a grid. Nothing that `signs` closes over may carry derivatives."""
    shapes = jax.eval_shape(signs, jnp.float64(0.0))
    found = Landmarks(
        jnp.full(capacity, jnp.inf), jnp.zeros(capacity, bool), ~wanted, jnp.full(shapes.log_weights.shape, -jnp.inf)
    )
    if not any(shape.size for shape in shapes):
        return found._replace(complete=jnp.asarray(True))

    def unfinished(state: _Scan) -> Array:
        return ~state.found.complete & (state.marks <= capacity) & (state.turns < _TURNS_A_LANDMARK * capacity)

    start = _Scan(found, jnp.int32(0), jnp.float64(grid[0]), jnp.float64(jnp.inf), jnp.float64(0.0), jnp.int32(0))
    return loop(unfinished, lambda state: _advance(state, signs, grid), start).found
