"""The shape of a potential: its concave stretches, its least value, and what is wrong with it.

A `Survey` holds what a scan has found. An `Outline` is the part of it that must be known before a solve is compiled.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica._backend.compiling import compile_ahead
from jaxreplica._backend.staleness import generation
from jaxreplica._backend.switches import Switches, at_once
from jaxreplica.numerics.elementwise import Elementwise, values_of
from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.kinks import FAR, MOST_CENTRES, MOST_KINKS, Kinks, Room, find_kinks, nudge
from jaxreplica.numerics.search import ascending, bracketed_root, greatest
from jaxreplica.numerics.status import Status

SCANNED = 40.0
"""The scan covers at least [−SCANNED, SCANNED], in cells that grow from 0.002 at the origin to 4% of their place."""

_CHECKED = 20.0
_BESIDE_KINK = 1e-5  # the length of the cells there


class Faults(NamedTuple):
    """The first place at which the function is NaN or −∞, and at which it has a kink that was not found; else NaN."""

    undefined: Array
    kink: Array
    unbounded: Array  # whether it falls faster than a parabola
    crowded: Array  # whether it has more kinks or narrow features than there was room for
    misdescribed: Array  # whether a hint on which a compiled program relies is false

    @property
    def status(self) -> Array:
        """What they make of a solve: `CONVERGED` if there are none."""
        faults = [~jnp.isnan(self.undefined) | self.unbounded | self.misdescribed, ~jnp.isnan(self.kink) | self.crowded]
        return jnp.select(faults, [Status.NOT_FINITE, Status.INACCURATE_QUADRATURE], Status.CONVERGED)


class Survey(NamedTuple):
    """The findings of a scan, without derivatives.

    Attributes:
        kinks: Its kinks, jumps and walls in ascending order, padded with `FAR`.
        centres: Where it changes quickly but smoothly, from the narrowest such feature on, padded with `FAR`.
        widths: Over what distances.
        extent: The scan has covered [−extent, extent].
        splits: The deepest troughs of a negative second derivative, or `FAR`. Between them and the kinks,
            V + (λ − h)²/2x is convex on one interval at most.
        split_widths: The widths of those troughs.
        crests: In each of those pieces, where the second derivative is greatest.
        unsplit: The most negative second derivative that no split accounts for.
        peaks: The highest peaks of the second derivative, or `FAR`.
        peak_widths: Their widths.
        least: The ends of the interval on which the function is least. They are NaN if there is none.
        ambiguous: Whether it is least in several separate places.
        bent: Whether its second derivative is negative anywhere.
        convex: Whether it is convex, at its kinks too.
        monotone: Whether it never rises, or never falls.
        allowed: The ends of the interval outside which it is infinite.
        walled: Whether it is infinite beside a kink.
        faults: What is wrong with it.
    """

    kinks: Array
    centres: Array
    widths: Array
    extent: Array
    splits: Array
    split_widths: Array
    crests: Array
    unsplit: Array
    peaks: Array
    peak_widths: Array
    least: Array
    ambiguous: Array
    bent: Array
    convex: Array
    monotone: Array
    allowed: Array
    walled: Array
    faults: Faults

    def trimmed(self, kinks: int, centres: int, splits: int, peaks: int) -> "Survey":
        """The same findings, with less padding."""
        sizes = {"kinks": kinks, "centres": centres, "widths": centres, "crests": kinks + splits + 1}
        sizes |= {"splits": splits, "split_widths": splits, "peaks": peaks, "peak_widths": peaks}
        return self._replace(**{name: getattr(self, name)[:size] for name, size in sizes.items()})


def _lay_edges(found: Kinks, extent: Array) -> Array:
    """The edges of cells that shrink towards the origin, the kinks and the narrow features. Spare ones are empty."""
    rate = jnp.arcsinh(extent / 0.05) / 200

    def advance(left: Array, _: None) -> tuple[Array, Array]:
        features = 0.15 * (jnp.abs(left - found.centres) + found.widths)
        kinks = 0.6 * jnp.abs(left - found.places) + _BESIDE_KINK * (1 + jnp.abs(left))
        length = jnp.min(jnp.concatenate([features, kinks, rate * jnp.sqrt(left**2 + 0.0025)[None]]))
        stop = jnp.minimum(jnp.min(jnp.where(found.places > left, found.places, FAR), initial=FAR), extent)
        return jnp.where(left + 1.01 * length < stop, left + length, stop), left

    count = 410 + 32 * found.places.size + 128 * (found.centres.size > 0) + 96 * found.centres.size
    return lax.scan(advance, -extent, length=count)[1]


class _Cells(NamedTuple):
    left: Array
    right: Array
    middle: Array
    value: Array
    after_kink: Array
    before_kink: Array

    @staticmethod
    def of(function: Elementwise, kinks: Array, edges: Array) -> "_Cells":
        at_kink, middle = jnp.any(edges[:, None] == kinks, axis=1), (edges[:-1] + edges[1:]) / 2
        return _Cells(edges[:-1], edges[1:], middle, function(middle), at_kink[:-1], at_kink[1:])

    @property
    def inner_ends(self) -> Array:
        return jnp.stack([self.left + nudge(self.left), self.right - nudge(self.right)])

    def span(self, chosen: Array) -> Array:
        """The ends of the chosen cells' hull, infinite where it reaches the end of the scan."""
        low, high = jnp.min(jnp.where(chosen, self.left, jnp.inf)), jnp.max(jnp.where(chosen, self.right, -jnp.inf))
        return jnp.stack([jnp.where(chosen[0], -jnp.inf, low), jnp.where(chosen[-1], jnp.inf, high)])


def _first(places: Array, found: Array) -> Array:
    return jnp.where(jnp.any(found), places[jnp.argmin(jnp.where(found, jnp.abs(places), jnp.inf))], jnp.nan)


def _find_faults(function: Elementwise, kinks: Array, cells: _Cells, crowded: Array) -> Faults:
    """Look for NaN, for a fall faster than any Gaussian's, and for cells where V or V′ is not its slope's integral."""
    ends = cells.inner_ends
    # What cannot be read from the program has to be met by a node.
    rules = [gauss_legendre(nodes, *ends) for nodes in ((8, 96) if Switches(function.function).tally.unread else (8,))]
    checked = (jnp.abs(cells.middle) < _CHECKED) & (cells.right - cells.left > 1e-9)

    def mismatch(part: Elementwise) -> Array:
        values = part(ends)
        rises = jnp.stack([jnp.sum(weights * part.derivative(points), axis=1) for points, weights in rules])
        error = jnp.max(jnp.abs(values[1] - values[0] - rises), axis=0)
        return error > 1e-7 * jnp.sum(jnp.abs(values), axis=0) + 1e-9

    # Beside a kink the derivatives may be singular, and no fixed rule can integrate them.
    beside_kink = jnp.any(jnp.abs(cells.middle[:, None] - kinks) < 1.5 * (cells.right - cells.left)[:, None], axis=1)
    walled = function(ends) == jnp.inf
    broken = (walled[0] != walled[1]) | (
        ~beside_kink & ~walled[0] & (mismatch(function) | mismatch(function.derivative))
    )
    slope_lost = (cells.value < jnp.inf) & jnp.isnan(function.derivative(cells.middle))
    distances = jnp.array([[-1e2, 1e2], [-1e4, 1e4]])
    near, far = function(distances) / distances**2
    return Faults(
        undefined=_first(cells.middle, checked & (~(cells.value > -jnp.inf) | slope_lost)),
        kink=_first(cells.middle, checked & broken),
        unbounded=jnp.any((near == -jnp.inf) & (cells.value[jnp.array([0, -1])] < 0) | (far < -1.5 * jnp.abs(near))),
        crowded=crowded,
        misdescribed=jnp.asarray(False),
    )


def _sides(kinks: Array) -> Array:
    return jnp.stack([kinks - nudge(kinks), kinks + nudge(kinks)])


def _local_minima(values: Array) -> Array:
    inside = (values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])
    return jnp.pad(inside, 1)


def _least(function: Elementwise, kinks: Array, cells: _Cells) -> tuple[Array, Array]:
    value = jnp.where(jnp.isnan(cells.value), jnp.inf, cells.value)

    # Single points: the three best dips of the scan, refined within their piece, and either side of each kink.
    dips = greatest(jnp.where(_local_minima(value), -value, -jnp.inf), 3)
    ends = cells.inner_ends
    low = jnp.where(cells.after_kink[dips], ends[0, dips], ends[0, dips - 1])
    high = jnp.where(cells.before_kink[dips], ends[1, dips], ends[1, dips + 1])
    is_dip = _local_minima(value)[dips]
    bottoms = bracketed_root(
        lambda x: (function.derivative(x), function.derivative.derivative(x)),
        low,
        high,
        cells.middle[dips],
        wanted=is_dip,
    )
    places = jnp.concatenate([kinks, bottoms])
    beside = jnp.where(kinks < FAR, jnp.fmin(*function(_sides(kinks))), jnp.inf)
    depths = jnp.nan_to_num(jnp.concatenate([beside, jnp.where(is_dip, function(bottoms), jnp.inf)]), nan=jnp.inf)
    lowest = jnp.minimum(jnp.min(depths), jnp.min(value))
    level = lowest + 1e-9 * (1 + jnp.abs(lowest))
    best = places[jnp.argmax(depths <= level)]

    # Intervals: whole pieces between kinks on which the function is constant. A tail that merely
    # underflows is no such piece.
    piece = jnp.sum(cells.middle[:, None] > kinks, axis=1)
    sloping = (function.derivative(cells.middle) != 0) & (cells.right - cells.left > 1e-9) | (value > level)
    flat = ~jnp.any(sloping[:, None] & (piece[:, None] == jnp.arange(kinks.size + 1)), axis=0)[piece]
    is_point = (jnp.min(depths) <= level) & (jnp.minimum(value[0], value[-1]) > level)
    least = jnp.where(jnp.any(flat), cells.span(flat), jnp.where(is_point, best, jnp.nan))
    elsewhere = (depths <= level) & ((places < least[0] - 1e-3) | (places > least[1] + 1e-3))
    return least, jnp.any(elsewhere) | jnp.any(
        ~flat & (cells.left >= least[0]) & (cells.right <= least[1]) & (cells.left < cells.right)
    )


def _troughs(values: Array, cells: _Cells) -> Array:
    """The cells at which values turn from falling to rising between two kinks. Rounding makes no turn."""
    change = jnp.where(cells.after_kink[1:], 0.0, jnp.diff(values))
    moves = jnp.abs(change) > 1e-11 * jnp.abs(values[1:])
    # An odd running maximum says that the latest move since a kink was a fall.
    marks = jnp.where(moves | cells.after_kink[1:], 2 * np.arange(change.size) + (moves & (change < 0)), 0)
    return jnp.pad((lax.cummax(marks)[:-1] % 2 == 1) & (moves & (change > 0))[1:], 1)


def _tallest(heights: Array, tops: Array, cells: _Cells, count: int) -> tuple[Array, Array, Array]:
    """The places and widths of the `count` tallest tops, and the height of the next."""
    tops = jnp.where(tops & (heights > 0), heights, 0.0)
    chosen = greatest(tops, count + 1)
    tall, places = tops[chosen], cells.middle[chosen[:count], None]
    # A width is measured between the nearest cells that do not reach half of the height.
    low = heights < tall[:count, None] / 2
    right = jnp.min(jnp.where(low & (cells.middle > places), cells.left, cells.right[-1]), axis=1)
    left = jnp.max(jnp.where(low & (cells.middle < places), cells.right, cells.left[0]), axis=1)
    return jnp.where(tall[:count] > 0, places[:, 0], FAR), jnp.minimum((right - left) / 3.5, 2.0), tall[count]


def _outline(function: Elementwise, kinks: Array, cells: _Cells, slopes: Array) -> tuple[Array, Array, Array]:
    """Whether the function is convex at its kinks, whether it is monotone, and whether it has a wall."""
    (below, above), (before, after) = function(_sides(kinks)), function.derivative(_sides(kinks))
    real, walls = kinks < FAR, (below == jnp.inf) != (above == jnp.inf)
    joined = real & jnp.isfinite(below + above)
    jump = jnp.where(joined | real & walls, above - below, 0.0)
    jumps = jnp.abs(jump) > jnp.where(joined, 1e-11 * (jnp.abs(below) + jnp.abs(before) + jnp.abs(after)), 0.0)
    concave = joined & (jumps | (after < before - 1e-9 * (jnp.abs(before) + jnp.abs(after))))
    # Walls keep a convex function only if it is finite on one interval.
    finite = cells.value < jnp.inf
    connected = jnp.sum(finite[1:] & ~finite[:-1]) + finite[0] <= 1
    rises, falls = (jnp.any(side * slopes > 0) | jnp.any(jumps & (side * jump > 0)) for side in (1, -1))
    return ~jnp.any(concave) & connected, ~(rises & falls), jnp.any(real & walls)


def survey(function: Elementwise, found: Kinks, splits: int, peaks: int, beyond: Array) -> Survey:
    """Scan a function whose kinks have been found, with room for so many troughs and peaks of its curvature.

    The scan reaches past every kink and feature, and past the finite places in `beyond`.
    """
    kinks = found.places
    marks = jnp.abs(jnp.concatenate([kinks, found.centres, beyond]))
    extent = jnp.max(jnp.where(marks < FAR, 2 * marks, 0.0), initial=SCANNED)
    cells = _Cells.of(function, kinks, _lay_edges(found, extent))
    slopes, curvature = function.derivative(cells.middle), function.derivative.derivative(cells.middle)
    finite = jnp.isfinite(cells.value + slopes + curvature)
    slopes = jnp.where(finite, slopes, 0.0)
    rounding = 1e-13 * jnp.minimum(jnp.max(jnp.abs(slopes)), 1e3)
    curvature = jnp.where(finite & (jnp.abs(curvature) > rounding + 1e-13 * jnp.abs(slopes)), curvature, 0.0)
    slopes = jnp.where(jnp.abs(slopes) > rounding, slopes, 0.0)

    cuts, cut_widths, next_depth = _tallest(-curvature, _troughs(curvature, cells), cells, splits)
    piece = jnp.sum(cells.middle[:, None] > jnp.concatenate([kinks, cuts]), axis=1)
    members = piece == jnp.arange(kinks.size + splits + 1)[:, None]
    crests = cells.middle[jnp.argmax(jnp.where(members, curvature, -jnp.inf), axis=1)]
    unsplit = jnp.minimum(-next_depth, jnp.minimum(curvature[0], curvature[-1]) if splits else jnp.min(curvature))

    tops, top_widths, _ = _tallest(curvature, _troughs(-curvature, cells), cells, peaks)
    bent, (convex_kinks, monotone, walled) = jnp.min(curvature) < 0, _outline(function, kinks, cells, slopes)
    narrowest = ascending(jnp.where(found.centres < FAR, found.widths, FAR))
    return Survey(
        kinks,
        found.centres[narrowest],
        found.widths[narrowest],
        extent,
        cuts,
        cut_widths,
        crests,
        unsplit,
        tops,
        top_widths,
        *_least(function, kinks, cells),
        bent,
        convex_kinks & ~bent,
        monotone,
        cells.span((cells.value < jnp.inf) | (jnp.abs(cells.middle) > _CHECKED) & _open_ends(cells)),
        walled,
        _find_faults(function, kinks, cells, ~found.complete | (cells.right[-1] < extent)),
    )


def _open_ends(cells: _Cells) -> Array:
    """For each cell, whether the function is finite at the checked range's end on its side: beyond, ∞ is overflow."""
    ends = jnp.searchsorted(cells.middle, jnp.array([-_CHECKED, _CHECKED]), method="compare_all")
    return jnp.where(cells.middle < 0, cells.value[ends[0]], cells.value[ends[1]]) < jnp.inf


Function = Callable[[Array], Array]

MOST_SPLITS = 16

_SEARCHED = 1e5  # kinks are looked for up to this stability
_MOST_GUESSED_SPLITS = 8
_MOST_CUT = 3  # so many narrow features get panels of their own in a thermal average
_GENTLE = 0.6  # a convex feature that is wider needs none


class Outline(NamedTuple):
    """The room that a potential needs, and what it surely is.

    Attributes:
        kinks: Room for kinks, jumps and walls.
        centres: Room for narrow smooth features.
        splits: Room for troughs of a negative V″.
        peaks: Room for peaks of V″.
        cut: How many of the features need panels of their own at T > 0.
        walled: Whether V may be infinite somewhere.
        convex: Whether it is surely convex.
        monotone: Whether it surely never rises, or never falls.
        falls_for_ever: Whether it surely has no least value.
    """

    kinks: int
    centres: int
    splits: int
    peaks: int
    cut: int
    walled: bool
    convex: bool
    monotone: bool
    falls_for_ever: bool


_AMPLE = Outline(MOST_KINKS, MOST_CENTRES, MOST_SPLITS, MOST_CENTRES, 0, True, False, False, False)


def locate(function: Function, hints: Array, outline: Outline) -> Kinks:
    """A potential's kinks and narrow features, with the derivatives of the kinks."""
    return find_kinks(
        function,
        -_SEARCHED,
        _SEARCHED,
        room=Room(outline.kinks, outline.centres),
        hints=hints,
        inspected=Elementwise(freeze(function)),
        sift=not jax.tree.leaves(function),
    )


@eqx.filter_jit
def scan(function: Function, hints: Array, beyond: Array, outline: Outline) -> Survey:
    """The survey of a potential whose numbers have no derivatives."""
    return survey(Elementwise(function), locate(function, hints, outline), outline.splits, outline.peaks, beyond)


def _ample_scan(function: Function, hints: Any, beyond: Any) -> Survey:
    room = _AMPLE._replace(kinks=max(MOST_KINKS, np.size(hints)))
    # Padding gives every pair of places one program.
    arguments: Any = function, np.asarray(hints, float), np.resize([*beyond, 0.0], 2), room
    once = not jax.tree.leaves(function)  # so that optimising its scan would take longer than running it
    return jax.device_get(
        at_once(lambda: (compile_ahead(scan, *arguments, quickly=True) if once else scan)(*arguments))
    )


def _needs(found: Survey) -> Outline:
    kinks, centres, splits, peaks = (
        int(np.sum(np.asarray(places) < FAR)) for places in (found.kinks, found.centres, found.splits, found.peaks)
    )
    narrow = int(np.sum(np.asarray(found.widths[:centres]) < _GENTLE)) if found.convex else centres
    facts = (found.walled, found.convex, found.monotone, np.isnan(found.least[0]))
    return Outline(kinks, centres, max(splits, int(found.bent)), peaks, min(narrow, _MOST_CUT), *map(bool, facts))


@functools.lru_cache(maxsize=256)
def _fixed_survey(
    structure: Any, hints: tuple[float, ...], beyond: tuple[float, ...], _: int
) -> tuple[Outline, Survey]:
    found = _ample_scan(structure.unflatten([]), hints, beyond)
    outline = _needs(found)
    return outline, found.trimmed(*outline[:4])


def fixed_survey(function: Function, hints: tuple[float, ...], beyond: tuple[float, ...]) -> tuple[Outline, Survey]:
    """For a function without numbers of its own. It never changes, so it is scanned once, outside every solve."""
    return _fixed_survey(jax.tree.structure(function), hints, beyond, generation())


def guess_outline(function: Function, hints: int, bends: int | None, falls_for_ever: bool) -> Outline:
    """From the form of the function's program and a user's hints, so that new numbers need no new compilation."""
    switches = Switches(function)
    kinks, centres = Room.of(switches, hints)
    # A concave stretch may hold more than one trough.
    least, most = (2, _MOST_GUESSED_SPLITS) if bends is None else (bends, min(2 * bends, MOST_SPLITS))
    splits = max(least, min(switches.tally.troughs, most)) if switches.tally.curves else 0
    convex, cut = not (kinks or splits), min(centres, _MOST_CUT) if splits else 0
    return Outline(
        kinks, centres, splits, max(centres, 1), cut, kinks > 0, convex, convex and falls_for_ever, falls_for_ever
    )


def confirm_outline(
    outline: Outline, function: Function, hints: Array, beyond: tuple[float, ...]
) -> tuple[Outline, Any]:
    """The outline, widened until it holds the function with its present numbers, and their survey if they are known."""
    if (numbers := values_of((function, hints))) is None:
        return outline, None
    found = _ample_scan(*numbers, beyond=beyond)
    needs = _needs(found)
    kinks, centres, splits = map(max, outline[:3], needs[:3])
    convex = outline.convex and not (kinks or splits)
    return outline._replace(
        kinks=kinks,
        centres=centres,
        splits=splits,
        cut=min(centres, _MOST_CUT) if splits else 0,
        walled=kinks > 0,
        convex=convex,
        monotone=outline.monotone and convex and needs.monotone,
        # Smooth functions keep the hint: one whose minimum matters after all gets a status.
        falls_for_ever=outline.falls_for_ever and (needs.falls_for_ever or not needs.kinks),
    ), found


def refuse_faults(found: Survey) -> None:
    """Raise ValueError for a potential that no solve can use."""
    if not np.isnan(undefined := found.faults.undefined):
        raise ValueError(
            f"the potential or its slope is NaN or -inf at stability {float(undefined):.3g}: "
            "where a stability is forbidden, return jnp.inf"
        )
    if found.faults.unbounded:
        raise ValueError("the potential falls faster than a parabola, so the cost is unbounded below: flatten its tail")
    if found.faults.crowded:
        raise ValueError(
            f"the potential has more than {MOST_KINKS} kinks, or more than {MOST_CENTRES} very narrow features: "
            "write it with fewer"
        )
