"""What a scan tells of a function of one variable: its bends, its least value, and kinks that nobody declared."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.bracketing import bracketed_root
from jaxreplica.numerics.elementwise import Elementwise
from jaxreplica.numerics.ordering import greatest, merge
from jaxreplica.numerics.rules import gauss_legendre
from jaxreplica.numerics.status import Status

FAR = 1e7
"""Stands for infinity, where an end must be a finite number."""
SCANNED = 40.0
"""The scan covers [−SCANNED, SCANNED], in cells that grow from 0.002 at the origin to 4% of their place."""

_GRID = 0.05 * np.sinh(np.linspace(-1, 1, 400) * np.arcsinh(SCANNED / 0.05))
_CHECKED = 20.0


def nudge(place: Array) -> Array:
    """How far from a kink its one-sided values are taken."""
    return 1e-13 * (1 + jnp.abs(lax.stop_gradient(place)))


class Faults(NamedTuple):
    """The first place at which the function is NaN or −∞, and at which it has an undeclared kink; else NaN."""

    undefined: Array
    kink: Array
    unbounded: Array  # whether it falls faster than a parabola

    @property
    def status(self) -> Array:
        """What they make of a solve: `CONVERGED` if there are none."""
        faults = [~jnp.isnan(self.undefined) | self.unbounded, ~jnp.isnan(self.kink)]
        return jnp.select(faults, [Status.NOT_FINITE, Status.INACCURATE_QUADRATURE], Status.CONVERGED)


class Survey(NamedTuple):
    """The findings of a scan, without derivatives.

    Attributes:
        splits: The deepest minima of a negative second derivative, or `FAR`. Between them and the kinks,
            V + (λ − h)²/2x is convex on one interval at most.
        crests: In each of those pieces, where the second derivative is greatest.
        unsplit: The most negative second derivative that no split accounts for.
        sharp: Where the second derivative peaks: its maximum, then the splits.
        widths: The widths of those peaks.
        least: The ends of the interval on which the function is least. They are NaN if there is none.
        ambiguous: Whether it is least in several separate places.
        winding: Whether it both falls and rises, and is not convex.
        allowed: The ends of the interval outside which it is infinite.
        faults: What is wrong with it.
    """

    splits: Array
    crests: Array
    unsplit: Array
    sharp: Array
    widths: Array
    least: Array
    ambiguous: Array
    winding: Array
    allowed: Array
    faults: Faults


class _Cells(NamedTuple):
    left: Array
    right: Array
    middle: Array
    value: Array
    after_kink: Array
    before_kink: Array

    @staticmethod
    def of(function: Elementwise, kinks: Array) -> "_Cells":
        edges = merge(_GRID, kinks)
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


def find_faults(function: Elementwise, kinks: Array) -> Faults:
    """Look for NaN, for a fall faster than any Gaussian's, and for cells where V or V′ is not its slope's integral."""
    cells = _Cells.of(function, kinks)
    ends = cells.inner_ends
    points, weights = gauss_legendre(8, ends[0], ends[1])
    checked = (jnp.abs(cells.middle) < _CHECKED) & (cells.right - cells.left > 1e-9)

    def mismatch(part: Elementwise) -> Array:
        values = part(ends)
        error = jnp.abs(values[1] - values[0] - jnp.sum(weights * part.derivative(points), axis=1))
        return error > 1e-7 * jnp.sum(jnp.abs(values), axis=0) + 1e-9

    # Beside a declared kink the derivatives may be singular, and no fixed rule can integrate them.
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
    )


def _local_minima(values: Array) -> Array:
    inside = (values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])
    return jnp.pad(inside, 1)


def _least(function: Elementwise, kinks: Array, cells: _Cells) -> tuple[Array, Array]:
    value = jnp.where(jnp.isnan(cells.value), jnp.inf, cells.value)

    # Single points: the two best dips of the scan, refined within their piece, and either side of each kink.
    dips = greatest(jnp.where(_local_minima(value), -value, -jnp.inf), 2)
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
    beside = jnp.fmin(function(kinks - nudge(kinks)), function(kinks + nudge(kinks)))
    depths = jnp.nan_to_num(jnp.concatenate([beside, jnp.where(is_dip, function(bottoms), jnp.inf)]), nan=jnp.inf)
    lowest = jnp.minimum(jnp.min(depths), jnp.min(value))
    level = lowest + 1e-9 * (1 + jnp.abs(lowest))
    best = places[jnp.argmax(depths <= level)]

    # Intervals: whole pieces between declared kinks on which the function is constant. A tail that merely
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


def survey(function: Elementwise, kinks: Array, bends: int) -> Survey:
    """Scan a function that is smooth between its sorted `kinks`, making room for `bends` concave stretches."""
    cells = _Cells.of(function, kinks)
    curvature = function.derivative.derivative(cells.middle)
    curvature = jnp.where(jnp.isfinite(curvature) & jnp.isfinite(cells.value), curvature, 0.0)
    troughs = jnp.where(_local_minima(curvature) & (curvature < -1e-9), -curvature, 0.0)
    deepest = greatest(troughs, bends + 1)
    depths = troughs[deepest]
    splits = jnp.where(depths[:bends] > 0, cells.middle[deepest[:bends]], FAR)

    piece = jnp.sum(cells.middle[:, None] > jnp.concatenate([kinks, splits]), axis=1)
    members = piece == jnp.arange(kinks.size + bends + 1)[:, None]
    crests = cells.middle[jnp.argmax(jnp.where(members, curvature, -jnp.inf), axis=1)]

    # A peak's width is its area over its height, counting the cells that reach half of that height.
    peaks = jnp.concatenate([jnp.argmax(jnp.where(_local_minima(-curvature), curvature, 0.0))[None], deepest[:bends]])
    tall = curvature * jnp.sign(curvature[peaks])[:, None] >= jnp.abs(curvature[peaks])[:, None] / 2
    widths = jnp.sum(jnp.where(tall, cells.right - cells.left, 0.0), axis=1) / 3.5
    present = jnp.concatenate([_local_minima(-curvature)[peaks[:1]], depths[:bends] > 0])

    unsplit = jnp.minimum(-depths[bends], jnp.minimum(curvature[0], curvature[-1]))
    return Survey(
        splits,
        crests,
        jnp.minimum(unsplit, jnp.min(curvature)) if bends == 0 else unsplit,
        jnp.where(present, cells.middle[peaks], jnp.nan),
        jnp.minimum(widths, 2.0),
        *_least(function, kinks, cells),
        _winds(cells),
        cells.span((cells.value < jnp.inf) | (jnp.abs(cells.middle) > _CHECKED) & _open_ends(cells)),
        find_faults(function, kinks),
    )


def _winds(cells: _Cells) -> Array:
    secants = jnp.diff(cells.value) / jnp.diff(cells.middle)
    noise = 1e-8 * (1 + jnp.abs(secants))
    return jnp.any(secants > noise) & jnp.any(secants < -noise) & jnp.any(jnp.diff(secants) < -noise[1:])


def _open_ends(cells: _Cells) -> Array:
    """For each cell, whether the function is finite at the checked range's end on its side: beyond, ∞ is overflow."""
    ends = jnp.searchsorted(cells.middle, jnp.array([-_CHECKED, _CHECKED]), method="compare_all")
    return jnp.where(cells.middle < 0, cells.value[ends[0]], cells.value[ends[1]]) < jnp.inf
