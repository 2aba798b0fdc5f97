"""Where a function of one number has kinks, jumps, walls and narrow smooth features, read from its traced program.

Both searches walk along the axis, and stop wherever a switch of the program, or a switch's slope, changes sign. The
slopes part the two roots of a switch such as |x − c| − w, however close they are.

`find_kinks` serves a potential or a teacher. It runs once for a model, and keeps only what really breaks, since each
kink costs a piece of every later integral. `find_landmarks` serves an integrand. It runs for each average, so it keeps
every suspect place and magnifies a smooth one only to its width.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxreplica._backend.control import loop
from jaxreplica._backend.switches import Kind, Switches
from jaxreplica.numerics.guards import Variation
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.search import bisect

FAR = 1e7
"""Stands for infinity, where an end must be a finite number."""
MOST_KINKS = 64
MOST_CENTRES = 8

_GRID_POINTS = 512
_MOST_STOPS = 4096
_MOST_STAIRS = 256
_WIDE = 1.2  # a smooth feature that is wider needs no care, unless it lies far out
_FAR_OUT = 20.0
_NARROW = 0.03  # one that is narrower than this share of 1 + |place| can pass between the points of a scan


def nudge(place: Array) -> Array:
    """How far from a kink its two sides are read. Rounding leaves it open to which side a nearer point belongs."""
    return 1e-13 * (1 + jnp.abs(lax.stop_gradient(place)))


def trial_move(numbers: Array) -> Array:
    """A vector after a tiny change, in a direction that nothing singles out."""
    return numbers + 1e-7 * (1 + np.arange(numbers.size) * math.sqrt(2) % 1) * (1 + jnp.abs(numbers))


def jump_is_lost(before: Array, after: Array) -> Array:
    """Whether values that differ between a break's two sides, along the last axis, are alike after a `trial_move`."""
    (left, right), (later_left, later_right) = (
        jnp.moveaxis(jnp.clip(sides, -1e100, 1e100), -1, 0) for sides in (before, after)
    )
    jump = jnp.abs(right - left)
    return (jump > 1e-8 * (jnp.abs(left) + jnp.abs(right)) + 1e-9) & (jnp.abs(later_right - later_left) < jump / 10)


class Room(NamedTuple):
    """How many kinks, and how many centres of smooth features, a search can hold."""

    kinks: int
    centres: int

    @staticmethod
    def of(switches: Switches, hints: int) -> "Room":
        """What a program's form suggests, whatever its numbers are. Hints count apart where it is not read whole."""
        kinks, centres = min(switches.tally.kinks, MOST_KINKS), min(switches.tally.centres, MOST_CENTRES)
        return Room(kinks + hints if switches.tally.unread else max(kinks, hints), centres)


class Kinks(NamedTuple):
    """What a search has found.

    Attributes:
        places: The kinks, jumps and walls in ascending order, padded with `FAR`.
        centres: Where the function changes quickly but smoothly, padded with `FAR`. They have no derivatives.
        widths: Over what distances it does so, padded with 1.
        complete: Whether there was room for all that matters.
    """

    places: Array
    centres: Array
    widths: Array
    complete: Array


def _nothing(room: Room) -> Kinks:
    places, centres = (jnp.full(count, FAR, jnp.float64) for count in room)
    return Kinks(places, centres, jnp.ones(room.centres), jnp.asarray(True))


def _with_derivatives(function: Callable[[Array], Array], count: int) -> Callable[[Array], Array]:
    """An elementwise function and so many of its derivatives, along a new first axis."""
    if not count:
        return lambda x: function(x)[None]

    def orders(x: Array) -> Array:
        values, slopes = with_slope(_with_derivatives(function, count - 1))(x)
        return jnp.concatenate([values, slopes[-1:]])

    return orders


class _Signals(eqx.Module):
    """A function's switches, then x − hint for each hint, then the slopes of the switches."""

    numbers: Sequence[Array]
    hints: Array
    switches: Switches = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        values, slopes = with_slope(lambda x: self.switches(self.numbers, x))(x)
        return jnp.concatenate([values, x - self.hints, slopes])

    def sides(self, place: Array) -> Array:
        """The function and its first two derivatives, on the two sides of a place along the last axis."""
        orders = _with_derivatives(lambda x: self.switches.results(self.numbers, x), 2)
        return jax.vmap(orders, out_axes=-1)(place + 20 * nudge(place) * np.array([-1.0, 1.0]))

    def rows(self, *kinds: Kind, hints: bool = False, slopes: bool = False) -> np.ndarray:
        """Which signals are switches of these kinds, or else hints or slopes."""
        own = self.switches.kinds
        return np.concatenate([np.isin(own, kinds), np.full(self.hints.size, hints), np.full(own.size, slopes)])

    def labels(self, values: Array) -> Array:
        """Numbers that change only where something happens. Rounding must not make a level switch seem to turn."""
        stairs = jnp.floor(jnp.clip(jnp.nan_to_num(values), -_MOST_STAIRS, _MOST_STAIRS))
        return jnp.where(self.rows(Kind.WHOLE), stairs, values > 1e-14 * self.rows(slopes=True))


def _inspect(function: Callable[[Array], Array], place: Array) -> tuple[Array, Array, Array]:
    """Three things that an elementwise function may do at a place.

    It or one of its first three derivatives jumps or is singular; it has a wall close by; it is level on one side.
    """
    offsets = np.array([-3e-12, -1e-12, 1e-12, 3e-12, -1e-4, 1e-4, -0.03, 0.03])
    table = _with_derivatives(function, 3)(place + (1 + jnp.abs(place)) * offsets)
    outer_left, left, right, outer_right = table[:, :4].T
    beside = jnp.abs(left - outer_left) + jnp.abs(outer_right - right)
    rounding = jnp.sum(jnp.where(np.tri(4, dtype=bool), jnp.abs(left) + jnp.abs(right), 0.0), axis=1) * 1e-10 + 1e-200
    finite, level = jnp.isfinite(table[0]), table[1] == 0
    rough = jnp.any(jnp.abs(right - left) > beside + rounding) | (finite[1] != finite[2])
    return rough, finite[4] != finite[5], level[6] != level[7]


def _width(signals: _Signals, before: Array, after: Array, crossed: Array, cornered: Array, distance: Array) -> Array:
    """The least distance over which a soft switch that vanishes, turns or has a corner here changes by about 1."""
    count, soft = signals.switches.kinds.size, signals.switches.kinds == Kind.SOFT
    level, bend = jnp.abs(after[:count]), jnp.abs(after[-count:] - before[-count:])
    steepest = jnp.maximum(jnp.abs(after[-count:]), jnp.abs(before[-count:]))
    cornered &= bend > 1e-3 * (1 + steepest)
    # A small value at a turning point sharpens a root or a quotient. One that is 0 up to rounding says nothing.
    turning = jnp.sqrt(jnp.where(level > 1e-14, jnp.minimum(level, 1.0), 1.0) * distance / bend)
    widths = jnp.fmin(
        jnp.where(crossed[:count] | cornered, 1 / steepest, jnp.inf),
        jnp.where(crossed[-count:] & ~cornered, turning, jnp.inf),
    )
    return jnp.maximum(jnp.min(jnp.where(soft & ~jnp.isnan(widths), widths, jnp.inf)), 1e-8)


def _share(place: Array, width: Array) -> Array:
    """A feature's width, in units that grow with its place as a scan's cells do. One far out counts as wide."""
    return width / (1 + jnp.abs(place)) + jnp.where(jnp.abs(place) > _FAR_OUT, jnp.log1p(jnp.abs(place)), 0.0)


def _walk(
    signals: _Signals, low: float, high: float, room: Room, inspected: Callable[[Array], Array] | None, sift: bool
) -> Kinks:
    grid = 0.5 * np.sinh(np.linspace(np.arcsinh(2 * low), np.arcsinh(2 * high), _GRID_POINTS))
    table = jax.vmap(lambda x: signals.labels(signals(x)))(jnp.asarray(grid))
    unread = signals.switches.tally.unread > 0  # then hints may enclose a smooth feature that nothing else shows
    compares, has_soft = signals.rows(Kind.SIGN), signals.rows(Kind.SOFT).any()

    def ahead(x: Array, known: Array) -> tuple[Array, Array]:
        """The next cell in which the labels change. It is empty if there is none."""
        end = jnp.min(jnp.where((grid > x) & jnp.any(table != known, axis=1), grid, jnp.inf))
        return jnp.where(end < jnp.inf, jnp.max(jnp.where(grid < end, jnp.maximum(grid, x), x)), jnp.inf), end

    def stop(state: tuple) -> tuple:
        cell, known, stops, count, (places, centres, widths, complete) = state
        left, right = bisect(lambda x: jnp.all(signals.labels(signals(x)) == known), *cell)
        beyond = right + 4 * nudge(right)
        before, at_left, at_right, after = jax.vmap(signals)(jnp.stack([left - 4 * nudge(left), left, right, beyond]))
        labels = signals.labels(after)
        changed = labels != known
        crossed = changed & (jnp.sign(before) * jnp.sign(after) < 0) & jnp.isfinite(before - after)
        # The place is the very number that the user wrote, where a switch vanishes exactly.
        exact = jnp.any(changed & (at_left == 0) & (at_right != 0))
        place = jnp.where(jnp.abs(right) < 1e-15, 0.0, jnp.where(exact, left, right))

        compared, hinted = jnp.any(crossed & compares), jnp.any(changed & signals.rows(hints=True))
        if inspected is None:
            is_kink = compared | hinted | jnp.any(changed & signals.rows(Kind.WHOLE))
        else:
            rough, walled, levels = _inspect(inspected, place)
            suspect = hinted | jnp.any(crossed | changed & signals.rows(Kind.SIGN, Kind.WHOLE))
            is_kink = suspect & rough | hinted & (walled | unread) | compared & (levels | (not sift))
        places = jnp.where(is_kink & (np.arange(room.kinks) == count), place, places)

        if has_soft:
            width = _width(signals, before, after, crossed, is_kink, 8 * nudge(place))
            width = jnp.where(width < jnp.where(jnp.abs(place) > _FAR_OUT, jnp.abs(place) / 2, _WIDE), width, jnp.inf)
            # The widest feature gives way, if the room is full.
            own, shares = _share(place, width), jnp.where(centres < FAR, _share(centres, widths), FAR)
            widest = jnp.max(shares, initial=0.0)
            if room.centres:
                taken = (np.arange(room.centres) == jnp.argmax(shares)) & (own < widest)
                centres, widths = jnp.where(taken, place, centres), jnp.where(taken, width, widths)
            complete &= jnp.maximum(own, widest) > _NARROW
        return ahead(beyond, labels), labels, stops + 1, count + is_kink, (places, centres, widths, complete)

    state = (ahead(grid[0], table[0]), table[0], jnp.int32(0), jnp.int32(0), tuple(_nothing(room)))
    cell, _, _, count, (*found, complete) = loop(
        lambda now: (now[0][1] < jnp.inf) & (now[2] < _MOST_STOPS), stop, state
    )
    return Kinks(*found, complete=complete & (count <= room.kinks) & (cell[1] == jnp.inf))


@eqx.filter_custom_jvp
def _following(signals: _Signals, places: Array) -> Array:
    return places


@_following.def_jvp
def _following_jvp(primals: tuple[_Signals, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """A place moves with the root of the first switch that changes there, by the implicit function theorem.

    The velocities are taken forwards, where the NaN of a switch that is undefined here cannot spoil them. They are
    NaN for a hidden kink that leaves the fixed place of its hint.
    """
    signals, places = primals[0], _following(*primals)
    varied = Variation(signals, tangents[0])

    def velocities(place: Array) -> dict[int, Array]:
        x = jnp.where(place < FAR, place, 0.0)
        before, after = lax.stop_gradient(jax.vmap(signals)(x + 4 * nudge(x) * np.array([-1.0, 1.0])))
        slopes = with_slope(signals)(x)[1]
        changed = (signals.labels(before) != signals.labels(after)) & (place < FAR)
        # A switch that jumps here is only carried along by an earlier one.
        changed &= jnp.abs(after - before) <= 100 * nudge(x) * jnp.abs(slopes) + 1e-14
        compared = changed & signals.rows(Kind.SIGN, Kind.WHOLE)
        first = jnp.argmax(jnp.where(jnp.any(compared), compared, changed))

        def velocity(rows: Array) -> Array:
            column = (slice(None), *[None] * (rows.ndim - 1))
            each = jnp.where(changed[column] & ((rows != 0) | (slopes != 0)[column]), -rows / slopes[column], 0.0)
            # Kinks that coincide, and would part, have no one velocity.
            parting = compared[column] & (jnp.abs(each - each[first]) > 1e-6 * (1 + jnp.abs(each[first])))
            return jnp.where(jnp.any(parting, axis=0), jnp.nan, each[first])

        speeds = jax.tree.map(velocity, jax.jacfwd(lambda moved: varied.at(moved)(x))(varied.leaves))
        if not signals.hints.size or tangents[0].hints is not None:
            return speeds
        flat, restore = ravel_pytree(varied.leaves)
        still, moved, x = lax.stop_gradient((signals, varied.at(restore(trial_move(flat))), x))
        strays = jnp.any(jump_is_lost(still.sides(x), moved.sides(x))) & (place < FAR) & ~jnp.any(compared)
        return {i: jnp.where(strays, jnp.nan, speed) for i, speed in speeds.items()}

    return places, varied.tangent(places, jax.vmap(velocities)(places) if varied.leaves else {})


def _signals(switches: Switches, hints: Array | None) -> _Signals:
    return _Signals(switches.numbers, jnp.zeros(0) if hints is None else hints, switches)


def follow_kinks(function: Callable[[Array], PyTree], places: Array, hints: Array | None = None) -> Array:
    """Known places of a function's kinks, with their derivatives in all that it closes over."""
    return _following(_signals(Switches(function), hints), lax.stop_gradient(places)) if places.size else places


def find_kinks(
    function: Callable[[Array], PyTree],
    low: float,
    high: float,
    *,
    room: Room | None = None,
    hints: Array | None = None,
    inspected: Callable[[Array], Array] | None = None,
    sift: bool = False,
) -> Kinks:
    """The kinks of a function of one number in [low, high]. Their places have derivatives of any order.

    It cannot see into a callback, behind `stop_gradient`, or what a `while_loop` does with its own earlier results.

    Args:
        function: Maps one number to a pytree. It may close over tracers.
        low: Where the search starts.
        high: Where it ends.
        room: By default, what the form of the program suggests.
        hints: Further places at which there may be a kink.
        inspected: The same function, elementwise and with values that are numbers. With it, a hint counts only where
            the function really breaks, and a kink such as that of √x² is found although nothing is compared.
        sift: Whether a comparison too counts only there. The others may still matter to derivatives in the
            function's numbers, as a kink whose height is 0 does.
    """
    signals = _signals(Switches(function), hints)
    if room is None:
        room = Room.of(signals.switches, signals.hints.size)
    if not signals.rows(*Kind, hints=True).any():
        return _nothing(room)
    found = lax.stop_gradient(_walk(lax.stop_gradient(signals), low, high, room, inspected, sift))
    return found._replace(places=_following(signals, found.places)) if room.kinks else found


_SHARP, _VERY_SHARP = 3.0, 15.0  # the inverse widths of smooth features that are worth a landmark, and that need one
_ASIDE = 0.382  # of a cell: a smooth landmark avoids the very zero of its switch, where 0/0 may stand
_TURNS_A_LANDMARK = 12


class Signs(NamedTuple):
    """At one point: hard switches, soft ones, and logarithms of weights whose every peak is wanted."""

    hard: Array
    soft: Array
    log_weights: Array

    @staticmethod
    def of(switches: Switches, x: Array) -> "Signs":
        """Those of a program. The base of a power has no scale of its own, so its logarithm stands for it."""
        values, soft = switches(switches.numbers, x), switches.kinds == Kind.SOFT
        hard = [values[switches.kinds == Kind.SIGN], jnp.sin(jnp.pi * values[switches.kinds == Kind.WHOLE])]
        slopes = [values[soft & ~switches.powers], jnp.log(values[soft & switches.powers])]
        return Signs(jnp.concatenate(hard), jnp.concatenate(slopes), jnp.zeros(0))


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
    near = nudge(left) / 8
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
    magnify = any_event & ~resolved & (right - left > nudge(left) / 2)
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
        left=jnp.where(magnify, left, jnp.where(is_break, place + nudge(place), right)),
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
