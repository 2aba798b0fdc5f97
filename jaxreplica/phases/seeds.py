"""Every solution curve of a theory, found without the solver's starts.

The equation for q is linear in ln α, so it gives each pair of coordinates its own α. The solutions are then the zeros
of one function on a plane, and a grid meets them. A small closed curve lies in a hollow of that function, where the
tangent planes at a cell's corners foretell a wrong sign at the others. Such a cell is divided.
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
from jaxreplica.phases.sheets import Sheet
from jaxreplica.theory.annealed import AnnealedTheory
from jaxreplica.theory.ground_state import GroundState

_ROUGH = 0.6  # the quadrature's fineness, for signs alone
_PAST_CORNER = 0.02
_OUT_OF_REACH = 3.0  # in ln α beyond the window
_DIVISIONS = 5
_OFF_CENTRE = 0.47  # so that no new edge lies along R = 0

Pair = tuple[float, float]


def _centred(reach: float, spacing: float) -> np.ndarray:
    """A grid that leaves out 0, where a curve with R = 0 would lie along it."""
    half = np.arange(spacing / 2, reach + spacing, spacing)
    return np.concatenate([-half[::-1], half])


def _axes(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    """The grid of the first two entries of a place. The error falls no faster than 1/α, which limits their range."""
    far = math.log(2 + sheet.window[1]) + 2
    if isinstance(sheet.theory, AnnealedTheory):
        return _centred(far + 2, 0.25), np.log(np.geomspace(*sheet.window, 9))[1:-1]
    if isinstance(sheet.theory, GroundState):
        return _centred(far, 0.4), np.arange(-10, 10 + far, 0.75)
    if sheet.ising:
        return np.arange(-2.5, 4.1, 0.5), _centred(2.8, 0.3)
    return _centred(far, 0.4), np.arange(-3.1, 5.0, 0.6)


class _Lifted(NamedTuple):
    """The place above a point of the plane, the residual that is left there, and its gradient in the plane."""

    place: np.ndarray
    residual: float = math.nan
    gradient: np.ndarray = np.zeros(2)


def _lift(sheet: Sheet, pair: Pair) -> _Lifted:
    """Solve the equation for q at a point of the plane. The residual is NaN far outside the window."""
    if isinstance(sheet.theory, AnnealedTheory):
        residual, jacobian = sheet.equations(np.array(pair), _ROUGH)
        return _Lifted(np.array(pair), residual[0], jacobian[0])
    place, linear, other = np.append(pair, 0.0), int(not sheet.ising), int(sheet.ising)
    if sheet.depth(place) < -0.3:
        return _Lifted(place)
    residual, jacobian = sheet.equations(place, _ROUGH)
    if not jacobian[linear, -1] > 0:
        return _Lifted(place)
    place[-1], rise = -residual[linear] / jacobian[linear, -1], -jacobian[linear, :2] / jacobian[linear, -1]
    low, high = np.log(sheet.window)
    if not low - _OUT_OF_REACH < place[-1] < high + _OUT_OF_REACH:
        return _Lifted(place)
    if abs(jacobian[other, -1]) > 1e-13:
        residual, jacobian = sheet.equations(place, _ROUGH)
    return _Lifted(place, residual[other], jacobian[other, :2] + jacobian[other, -1] * rise)


def _beyond_window(sheet: Sheet, points: list[_Lifted]) -> bool:
    levels, (low, high) = [point.place[-1] for point in points], np.log(sheet.window)
    return min(levels) > high + 0.3 or max(levels) < low - 0.3


def _edges(
    sheet: Sheet, lift: Callable[[Pair], _Lifted], axes: tuple[np.ndarray, ...], divisions: int
) -> Iterator[tuple[Pair, Pair]]:
    """The edges of a grid's cells, or of their parts where the tangent planes do not agree with the signs."""
    for sides in itertools.product(*(itertools.pairwise(axis.tolist()) for axis in axes)):
        corners: list[Pair] = list(itertools.product(*sides))  # pyright: ignore[reportAssignmentType]
        lifted = [lift(corner) for corner in corners]
        misled = any(
            (one.residual + one.gradient @ (other.place - one.place)[:2]) * other.residual < 0
            for one, other in itertools.permutations(lifted, 2)
        )
        if misled and divisions and not _beyond_window(sheet, lifted):
            parts = tuple(np.array([low, low + _OFF_CENTRE * (high - low), high]) for low, high in sides)
            yield from _edges(sheet, lift, parts, divisions - 1)
        else:
            yield from ((corners[start], corners[end]) for start, end in ((0, 1), (0, 2), (1, 3), (2, 3)))


def _crosses(curve: Curve, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether a curve crosses an edge of the grid."""
    along = int(start[0] == end[0])
    across, places = curve.places[:, 1 - along] - start[1 - along], curve.places[:, along]
    at = np.flatnonzero(across[:-1] * across[1:] < 0)
    crossings = places[at] + (places[at + 1] - places[at]) * across[at] / (across[at] - across[at + 1])
    return bool(np.any((start[along] <= crossings) & (crossings <= end[along])))


def _grid_seeds(sheet: Sheet, curves: list[Curve]) -> Iterator[np.ndarray]:
    """Rough solutions on the edges of the grid that none of the curves, as they stand by then, has crossed."""
    lift = functools.cache(functools.partial(_lift, sheet))
    for edge in dict.fromkeys(_edges(sheet, lift, _axes(sheet), _DIVISIONS)):
        (first, second), (start, end) = map(lift, edge), np.array(edge)
        if not first.residual * second.residual < 0 or _beyond_window(sheet, [first, second]):
            continue
        if any(_crosses(curve, start, end) for curve in curves):
            continue

        def along(share: float, start: np.ndarray = start, end: np.ndarray = end) -> _Lifted:
            return lift(tuple(start + share * (end - start)))

        with contextlib.suppress(ValueError):  # α leaves the window's reach between the edge's ends
            yield along(scipy.optimize.brentq(lambda share: along(share).residual, 0, 1, xtol=1e-3)).place  # pyright: ignore[reportArgumentType]


def _untrained_seed(sheet: Sheet) -> Node | None:
    """The solution that starts from α = 0. A blind one has so small a q that it lies off the grid."""
    point = [0.0] if isinstance(sheet.theory, AnnealedTheory) else [-18.0, 0.0] if sheet.ising else [0.0, -18.0]
    guess = np.append(point, math.log(sheet.window[0]) + 1e-3)
    return correct(sheet.equations, guess, np.eye(guess.size)[-1], most=60)


def follow(sheet: Sheet, guess: np.ndarray, curves: list[Curve]) -> None:
    """Add the curve through a rough solution to `curves`, unless it is among them or outside the sheet's room."""
    jacobian = sheet.equations(guess)[1]
    if not np.isfinite(jacobian).all():
        return
    seed = correct(sheet.equations, guess, Node(guess, jacobian, 0).tangent(guess), most=20)
    if seed is None or sheet.room(seed.place) <= 0 or any(curve.passes(seed.place) for curve in curves):
        return
    if len((curve := trace(sheet.equations, seed, sheet.room)).nodes) > 1:
        curves.append(curve)


def _past_corners(sheet: Sheet, curve: Curve) -> Iterator[np.ndarray]:
    """Rough solutions just beyond each end at which a curve was lost, as it is where a proximal map changes form."""
    for lost, (end, before) in zip(curve.lost, (curve.places[:2], curve.places[:-3:-1]), strict=True):
        if lost and sheet.depth(end) > 0.1:
            yield end + _PAST_CORNER * (end - before) / np.linalg.norm(end - before)


def find_curves(sheet: Sheet) -> list[Curve]:
    """The curves of a theory with one or two coordinates."""
    curves: list[Curve] = []
    if not isinstance(sheet.theory, GroundState) and (seed := _untrained_seed(sheet)) is not None:
        follow(sheet, seed.place, curves)
    for guess in _grid_seeds(sheet, curves):
        follow(sheet, guess, curves)
    for guess in [guess for curve in curves for guess in _past_corners(sheet, curve)]:
        follow(sheet, guess, curves)
    return curves
