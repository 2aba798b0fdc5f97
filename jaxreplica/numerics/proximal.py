"""Proximal maps, h ↦ argmin [V(λ) + (λ − h)²/2x], of functions with kinks, jumps, walls and concave stretches.

The axis is cut into pieces on each of which the objective is convex, so that each has one minimiser. As h grows, a
later piece gains on an earlier one steadily. So each pair changes places once, and the global minimiser's jumps are
among those crossings.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica.numerics.bracketing import bracketed_root, implicit_elementwise
from jaxreplica.numerics.elementwise import Elementwise
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.kinks import FAR, nudge
from jaxreplica.numerics.ordering import ascending, sort
from jaxreplica.numerics.quadrature import Features, Step
from jaxreplica.numerics.survey import SCANNED, Survey

_SAME_POINT = 1e-6  # two minimisers closer than this are one, not a jump


class ProximalMap(NamedTuple):
    """h ↦ argmin [V(λ) + (λ − h)²/2x], for one x.

    Attributes:
        minimise: Given h, the global minimiser λ and V(λ).
        features: Those of the minimiser as a function of h.
        zero: An h at which the minimiser changes sign, unless it does so at a break.
        gaps: How far the minimiser jumps at each of the first breaks.
        exact_move: Gives λ − h, where the subtraction can be avoided.
    """

    minimise: Callable[[Array], tuple[Array, Array]]
    features: Features
    zero: ArrayLike = 0.0
    gaps: Sequence[Array] = ()
    exact_move: Callable[[Array], Array] | None = None

    def move(self, field: Array) -> Array:
        """λ − h."""
        return self.minimise(field)[0] - field if self.exact_move is None else self.exact_move(field)

    @property
    def jumps(self) -> Array:
        """Whether the minimiser jumps anywhere."""
        return jnp.asarray(sum(self.gaps)) > 0


def shares_of_step(log_step: Array) -> tuple[Array, Array]:
    """x/(1 + x) and 1/(1 + x). Unlike `sigmoid`'s, their slopes do not cancel."""
    return jnp.exp(-jax.nn.softplus(-log_step)), jnp.exp(-jax.nn.softplus(log_step))


def projection(low: ArrayLike, high: ArrayLike, value: ArrayLike = 0.0) -> ProximalMap:
    """The proximal map of a function that has this value on [low, high] and is infinite outside."""

    def minimise(field: Array) -> tuple[Array, Array]:
        return jnp.where(field < low, low, jnp.where(field > high, high, field)), jnp.full_like(field, value)

    return ProximalMap(minimise, Features(breaks=[low, high]))


class Pieces(NamedTuple):
    """Intervals of the axis, in order.

    Attributes:
        low: Their lower ends, with derivatives.
        high: Their upper ends.
        inner_low: The same, moved just inside, where the function takes its one-sided value.
        inner_high: Likewise.
        first: Where the objective starts to be convex, without derivatives.
        last: Where it ends to be.
    """

    low: Array
    high: Array
    inner_low: Array
    inner_high: Array
    first: Array
    last: Array

    def take(self, index: ArrayLike) -> "Pieces":
        """The pieces at these indices."""
        return jax.tree.map(lambda field: field[index], self)


def smooth_pieces(function: Elementwise, kinks: Array, found: Survey, step: Array) -> Pieces:
    """The intervals between kinks and splits. Those that stand for an unused split lie at `FAR`."""
    cuts = sort(jnp.concatenate([kinks, found.splits]))
    low, high = jnp.concatenate([jnp.array([-FAR]), cuts]), jnp.concatenate([cuts, jnp.array([FAR])])
    inner_low = low + nudge(low)
    inner_high = jnp.where(high - low > 4 * nudge(low), high - nudge(high), inner_low)
    first, last, step, bend = freeze((inner_low, inner_high, step, function.derivative.derivative))
    if found.splits.size:
        # On each side of the crest, where 1 + x V″ changes sign. Past the scan it is taken to keep its sign.
        side, crests = jnp.array([[1.0], [-1.0]]), jnp.clip(found.crests, first, last)
        ends = jnp.clip(jnp.clip(jnp.stack([first, last]), -found.extent, found.extent), first, last)
        concave = 1 + step * bend(ends) < 0
        turns = bracketed_root(
            lambda x: (side * (1 + step * bend(x)), side * step * bend.derivative(x)),
            jnp.minimum(ends, crests),
            jnp.maximum(ends, crests),
            (ends + crests) / 2,
            tolerance=1e-10,
            wanted=concave,
        )
        first, last = jnp.where(concave, turns, jnp.stack([first, last]))
    return Pieces(low, high, inner_low, inner_high, first, last)


def local_minimisers(function: Elementwise, pieces: Pieces, step: Array, field: Array) -> Array:
    """Each piece's own minimiser, without derivatives. `field` broadcasts against the pieces."""
    slope, pieces, step, field = freeze((function.derivative, pieces, step, field))

    def stationarity(x: Array) -> tuple[Array, Array]:
        value = x - field + step * slope(x)
        overflowed = jnp.isnan(value) & (jnp.abs(x) > SCANNED)
        return jnp.where(overflowed, x, value), jnp.where(overflowed, 0.0, 1 + step * slope.derivative(x))

    return bracketed_root(stationarity, pieces.first, pieces.last, field + jnp.zeros_like(pieces.first))


def _cost(function: Elementwise, pieces: Pieces, place: Array) -> Array:
    return jnp.where(pieces.low < FAR, function(jnp.where(pieces.low < FAR, place, 0.0)), jnp.inf)


def _minimise(function: Elementwise, pieces: Pieces, step: Array, field: Array) -> tuple[Array, Array]:
    """Each piece's minimiser and V there, with derivatives. One that rests on an end is that end, exactly."""
    found = local_minimisers(function, pieces, step, field)
    at_low, at_high = found <= pieces.inner_low, found >= pieces.inner_high
    pinned = at_low | at_high
    free = implicit_elementwise(
        lambda x: jnp.where(pinned, x - found, x - field + step * function.derivative(x)), found
    )
    inner = jnp.where(at_low, pieces.inner_low, jnp.where(at_high, pieces.inner_high, free))
    return jnp.where(at_low, pieces.low, jnp.where(at_high, pieces.high, free)), function(inner)


def _with_kinks(function: Elementwise, pieces: Pieces, kinks: Array) -> Pieces:
    """Add each kink as a piece of one point: it can be a minimum even where both of its sides are concave."""
    below, above = kinks - nudge(kinks), kinks + nudge(kinks)
    inner = jnp.where(function(below) < function(above), below, above)
    points = Pieces(kinks, kinks, inner, inner, *freeze((inner, inner)))
    joined = jax.tree.map(lambda *fields: jnp.concatenate(fields), pieces, points)
    return joined.take(ascending(joined.low + joined.high))


def _crossings(function: Elementwise, pieces: Pieces, step: Array, reach: Array) -> tuple[Array, Array, Array]:
    """For each piece but the last: the h at which a later one overtakes it, which one, and how far away that is."""
    function, pieces, step = freeze((function, pieces, step))
    count = pieces.low.size
    pairs = np.stack(np.triu_indices(count, 1))
    both = pieces.take(pairs)

    def lead(field: Array) -> tuple[Array, Array]:
        place = local_minimisers(function, both, step, field)
        cost, gap = _cost(function, both, place), place[1] - place[0]
        tied = (gap < _SAME_POINT) & (jnp.abs(cost[0] - cost[1]) < 1e-7 * (1 + jnp.abs(cost[0])))
        value = step * (cost[0] - cost[1]) + gap * (field - (place[0] + place[1]) / 2)
        value = jnp.where(cost[1] == jnp.inf, -jnp.inf, jnp.where(cost[0] == jnp.inf, jnp.inf, value))
        return jnp.where(tied & jnp.isfinite(value), 0.0, value), gap

    facing = jnp.stack([both.last[0], both.first[1]])
    guesses = jnp.where(both.low < both.high, facing + step * function.derivative(facing), jnp.nan)
    # At the very field at which a minimum is born it is a double root, which rounding can keep from settling.
    turning = jnp.stack([both.last[0] < both.inner_high[0], both.first[1] > both.inner_low[1]])
    guesses += jnp.where(turning, np.array([[1e-3], [-1e-3]]), 0.0)
    field = bracketed_root(lead, -reach, reach, jnp.nan_to_num(jnp.nanmean(guesses, axis=0)))
    numbers = np.full((count - 1, count), -1)
    numbers[tuple(pairs)] = np.arange(field.size)
    table, gaps = jnp.where(numbers < 0, jnp.inf, field[numbers]), jnp.where(numbers < 0, 0.0, lead(field)[1][numbers])
    winner = jnp.argmin(table, axis=1)
    return jnp.min(table, axis=1), winner, gaps[np.arange(count - 1), winner]


def _steps(function: Elementwise, kinks: Array, found: Survey, step: Array) -> list[Step]:
    """Where the minimiser bends sharply: at the shoulders of V's peaks of curvature, and beside singular kinks."""
    function, kinks, step = freeze((function, kinks, step))
    bend = function.derivative.derivative

    def image(place: Array) -> Array:
        return place + step * function.derivative(place)

    peaks, splits = (jnp.where(places < FAR, places, jnp.nan) for places in (found.peaks, found.splits))
    sharp, spans = jnp.concatenate([peaks, splits]), jnp.concatenate([found.peak_widths, found.split_widths])
    centres = [image(sharp - 2 * spans), image(sharp + 2 * spans), image(splits)]
    # Near the x at which a jump is born, the map is almost vertical over a range that shrinks as the 3/2 power.
    softness = jnp.clip(jnp.abs(1 + step * bend(jnp.nan_to_num(splits))), 1e-3, 1)
    widths = [spans, spans, found.split_widths * softness**1.5 / 2]
    for side in (-1, 1):
        near, far = (jnp.abs(bend(kinks + side * distance)) for distance in (1e-6, 1e-3))
        power = jnp.log(near / far) / np.log(1e3)
        reach = jnp.where(
            (power > 0.05) & (kinks < FAR), jnp.clip(1e-3 * (step * far) ** (1 / power), 1e-9, 1), jnp.nan
        )
        centres.append(image(kinks + side * jnp.nan_to_num(reach)))
        widths.append(reach / 2)
    centres, widths = jnp.concatenate(centres), jnp.concatenate(widths)
    known = jnp.isfinite(centres + widths)
    return [Step(jnp.where(known, centres, FAR), jnp.where(known, widths, 1.0))] if centres.size else []


def _finite(place: Array) -> Array:
    return jnp.where(jnp.abs(place) < FAR, place, FAR)


def general_proximal(function: Elementwise, kinks: Array, found: Survey, step: Array, reach: ArrayLike) -> ProximalMap:
    """A surveyed function's proximal map for |h| < reach. It is NaN where x exposes a concave stretch with no split."""
    far: Array = lax.stop_gradient(jnp.asarray(reach, jnp.float64)) + 1
    pieces = _with_kinks(function, smooth_pieces(function, kinks, found, step), kinks)
    limits, jumps, gaps = jnp.zeros(0), jnp.zeros(0), jnp.zeros(0)
    if pieces.low.size > 1:
        crossings, winner, gaps = _crossings(function, pieces, step, far)
        limits = lax.cummax(crossings)
        reached = crossings > jnp.concatenate([-far[None], limits[:-1]])
        real = reached & (crossings < far) & (gaps >= _SAME_POINT)
        harmless = jnp.sum(limits < 0)
        both = pieces.take(jnp.where(real, jnp.stack([jnp.arange(limits.size), winner]), harmless))
        known = jnp.where(real, crossings, 0.0)

        def lead(field: Array) -> Array:
            place, cost = _minimise(function, both, step, field)
            objective = step * cost + (place - field) ** 2 / 2
            return jnp.where(real, objective[0] - objective[1], field)

        jumps, gaps = jnp.where(real, implicit_elementwise(lead, known), FAR), jnp.where(real, gaps, 0.0)

    resolved = (1 + step * found.unsplit > 0) & ~jnp.any(jnp.isnan(limits))

    def minimise(field: Array) -> tuple[Array, Array]:
        place, cost = _minimise(function, pieces.take(jnp.sum(field[..., None] > limits, axis=-1)), step, field)
        return jnp.where(resolved & (jnp.abs(place) < FAR) & jnp.isfinite(cost), place, jnp.nan), cost

    def image(place: Array, side: int) -> Array:
        slope = function.derivative(jnp.where(place < FAR, place + side * nudge(place), found.crests[0]))
        return _finite(place + step * jnp.where(jnp.isfinite(slope) & (place < FAR), slope, 0.0))

    features = Features(_steps(function, kinks, found, step), [*jumps, *image(kinks, -1), *image(kinks, 1)])
    return ProximalMap(minimise, features, image(jnp.float64(0.0), -1), [*gaps])
