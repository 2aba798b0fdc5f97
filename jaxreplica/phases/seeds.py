"""Every solution curve of a theory.

The equation for q is linear in ln α, so it gives each pair of coordinates its own α. The solutions are then the zeros
of one function on a plane, and a grid meets them. A small closed curve lies in a hollow of that function, where the
tangent planes at a cell's corners foretell a wrong sign at the others. Such a cell is divided.

A theory that has no such chart is seeded from its starts, at many values of α.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from jaxreplica.phases.continuation import Curve, Node, correct, trace
from jaxreplica.phases.equations import BranchEquations
from jaxreplica.saddle.theory import Chart

_ROUGH = 0.6  # the quadrature's fineness, for signs alone
_PAST_CORNER = 0.02
_OUT_OF_REACH = 3.0  # in ln α beyond the window
_DIVISIONS = 5
_OFF_CENTRE = 0.47  # so that no new edge lies along R = 0

_STARTS_A_DECADE = 12

Pair = tuple[float, float]


class _Lifted(NamedTuple):
    """The place above a point of the plane, the residual that is left there, and its gradient in the plane."""

    place: np.ndarray
    residual: float = math.nan
    gradient: np.ndarray = np.zeros(2)


def _lift(equations: BranchEquations, linear: int | None, pair: Pair) -> _Lifted:
    """Solve the equation for q at a point of the plane. The residual is NaN far outside the window."""
    if linear is None:
        residual, jacobian = equations(np.array(pair), _ROUGH)
        return _Lifted(np.array(pair), residual[0], jacobian[0])
    place, other = np.append(pair, 0.0), 1 - linear
    if equations.depth(place) < -0.3:
        return _Lifted(place)
    residual, jacobian = equations(place, _ROUGH)
    if not jacobian[linear, -1] > 0:
        return _Lifted(place)
    place[-1], rise = -residual[linear] / jacobian[linear, -1], -jacobian[linear, :2] / jacobian[linear, -1]
    low, high = np.log(equations.window)
    if not low - _OUT_OF_REACH < place[-1] < high + _OUT_OF_REACH:
        return _Lifted(place)
    if abs(jacobian[other, -1]) > 1e-13:
        residual, jacobian = equations(place, _ROUGH)
    return _Lifted(place, residual[other], jacobian[other, :2] + jacobian[other, -1] * rise)


def _beyond_window(equations: BranchEquations, points: list[_Lifted]) -> bool:
    levels, (low, high) = [point.place[-1] for point in points], np.log(equations.window)
    return min(levels) > high + 0.3 or max(levels) < low - 0.3


def _edges(
    equations: BranchEquations, lift: Callable[[Pair], _Lifted], axes: tuple[np.ndarray, ...], divisions: int
) -> Iterator[tuple[Pair, Pair]]:
    """The edges of a grid's cells, or of their parts where the tangent planes do not agree with the signs."""
    for sides in itertools.product(*(itertools.pairwise(axis.tolist()) for axis in axes)):
        corners: list[Pair] = list(itertools.product(*sides))  # pyright: ignore[reportAssignmentType]
        lifted = [lift(corner) for corner in corners]
        misled = any(
            (one.residual + one.gradient @ (other.place - one.place)[:2]) * other.residual < 0
            for one, other in itertools.permutations(lifted, 2)
        )
        if misled and divisions and not _beyond_window(equations, lifted):
            parts = tuple(np.array([low, low + _OFF_CENTRE * (high - low), high]) for low, high in sides)
            yield from _edges(equations, lift, parts, divisions - 1)
        else:
            yield from ((corners[start], corners[end]) for start, end in ((0, 1), (0, 2), (1, 3), (2, 3)))


def _crosses(curve: Curve, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether a curve crosses an edge of the grid."""
    along = int(start[0] == end[0])
    across, places = curve.places[:, 1 - along] - start[1 - along], curve.places[:, along]
    at = np.flatnonzero(across[:-1] * across[1:] < 0)
    crossings = places[at] + (places[at + 1] - places[at]) * across[at] / (across[at] - across[at + 1])
    return bool(np.any((start[along] <= crossings) & (crossings <= end[along])))


def _grid_seeds(equations: BranchEquations, chart: Chart, curves: list[Curve]) -> Iterator[np.ndarray]:
    """Rough solutions on the edges of the grid that none of the curves, as they stand by then, has crossed."""
    lift = functools.cache(functools.partial(_lift, equations, chart.loaded))
    for edge in dict.fromkeys(_edges(equations, lift, chart.axes, _DIVISIONS)):
        (first, second), (start, end) = map(lift, edge), np.array(edge)
        if not first.residual * second.residual < 0 or _beyond_window(equations, [first, second]):
            continue
        if any(_crosses(curve, start, end) for curve in curves):
            continue

        def along(share: float, start: np.ndarray = start, end: np.ndarray = end) -> _Lifted:
            return lift(tuple(start + share * (end - start)))

        with contextlib.suppress(ValueError):  # α leaves the window's reach between the edge's ends
            yield along(scipy.optimize.brentq(lambda share: along(share).residual, 0, 1, xtol=1e-3)).place  # pyright: ignore[reportArgumentType]


def _seeds(equations: BranchEquations, curves: list[Curve]) -> Iterator[np.ndarray]:
    low, high = equations.window
    if (chart := equations.coordinates.chart(equations.window)) is None:
        for alpha in np.geomspace(low, high, 4 + int(_STARTS_A_DECADE * math.log10(high / low)))[1:-1]:
            yield from equations.roots(alpha)
        return
    if chart.untrained is not None:
        # The solution that starts from α = 0. A blind one has so small a q that it lies off the grid.
        guess = np.append(chart.untrained, math.log(low) + 1e-3)
        if (seed := correct(equations, guess, np.eye(guess.size)[-1], most=60)) is not None:
            yield seed.place
    yield from _grid_seeds(equations, chart, curves)


def follow(equations: BranchEquations, guess: np.ndarray, curves: list[Curve]) -> None:
    """Add the curve through a rough solution to `curves`, unless it is among them or outside the equations' room."""
    if np.isnan(guess).any() or not np.isfinite(jacobian := equations(guess)[1]).all():
        return
    seed = correct(equations, guess, Node(guess, jacobian, 0).tangent(guess), most=20)
    if seed is None or equations.room(seed.place) <= 0 or any(curve.passes(seed.place) for curve in curves):
        return
    if len((curve := trace(equations, seed, equations.room)).nodes) > 1:
        curves.append(curve)


def _past_corners(equations: BranchEquations, curve: Curve) -> Iterator[np.ndarray]:
    """Rough solutions just beyond each end at which a curve was lost, as it is where a proximal map changes form."""
    for lost, (end, before) in zip(curve.lost, (curve.places[:2], curve.places[:-3:-1]), strict=True):
        if lost and equations.depth(end) > 0.1:
            yield end + _PAST_CORNER * (end - before) / np.linalg.norm(end - before)


def find_curves(equations: BranchEquations) -> list[Curve]:
    """The curves of a theory within its window."""
    curves: list[Curve] = []
    for guess in _seeds(equations, curves):
        follow(equations, guess, curves)
    for guess in [guess for curve in curves for guess in _past_corners(equations, curve)]:
        follow(equations, guess, curves)
    return curves
