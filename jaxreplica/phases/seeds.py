"""Every solution curve of a theory, found without the solver's starts.

The equation for q is linear in ln α, so it gives each pair of coordinates its own α. The solutions are then the zeros
of one function on a plane, and a grid meets every curve that is larger than its cells.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np
import scipy

from jaxreplica.phases.continuation import Curve, Node, correct, trace
from jaxreplica.phases.sheets import Sheet
from jaxreplica.theory.annealed import AnnealedTheory
from jaxreplica.theory.ground_state import GroundState

_ROUGH = 0.6  # the quadrature's fineness, for signs alone
_PAST_CORNER = 0.02
_OUT_OF_REACH = 3.0  # in ln α beyond the window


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


def _lift(sheet: Sheet, pair: np.ndarray) -> tuple[np.ndarray, float]:
    """The place above a point of the plane, and the residual that is left there. NaN far outside the window."""
    if isinstance(sheet.theory, AnnealedTheory):
        return pair, sheet.equations(pair, _ROUGH)[0][0]
    place, linear = np.append(pair, 0.0), int(not sheet.ising)
    if sheet.depth(place) < -0.3:
        return place, math.nan
    residual, jacobian = sheet.equations(place, _ROUGH)
    if not jacobian[linear, -1] > 0:
        return place, math.nan
    place[-1] = -residual[linear] / jacobian[linear, -1]
    low, high = np.log(sheet.window)
    if not low - _OUT_OF_REACH < place[-1] < high + _OUT_OF_REACH:
        return place, math.nan
    if abs(jacobian[1 - linear, -1]) > 1e-13:
        residual = sheet.equations(place, _ROUGH)[0]
    return place, residual[1 - linear]


def _crosses(curve: Curve, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether a curve crosses an edge of the grid."""
    along = int(start[0] == end[0])
    across, places = curve.places[:, 1 - along] - start[1 - along], curve.places[:, along]
    at = np.flatnonzero(across[:-1] * across[1:] < 0)
    crossings = places[at] + (places[at + 1] - places[at]) * across[at] / (across[at] - across[at + 1])
    return bool(np.any((start[along] <= crossings) & (crossings <= end[along])))


def _grid_seeds(sheet: Sheet, curves: list[Curve]) -> Iterator[np.ndarray]:
    """Rough solutions on the edges of the grid that none of the curves, as they stand by then, has crossed."""
    grid = np.stack(np.meshgrid(*_axes(sheet), indexing="ij"), axis=-1)
    lifted = {index: _lift(sheet, grid[index]) for index in np.ndindex(grid.shape[:2])}
    low, high = np.log(sheet.window)
    for (row, column), (down, right) in itertools.product(lifted, ((0, 1), (1, 0))):
        if (other := (row + down, column + right)) not in lifted:
            continue
        (first, before), (second, after) = lifted[row, column], lifted[other]
        if not before * after < 0 or min(first[-1], second[-1]) > high + 0.3 or max(first[-1], second[-1]) < low - 0.3:
            continue
        start, end = grid[row, column], grid[other]
        if any(_crosses(curve, start, end) for curve in curves):
            continue
        with contextlib.suppress(ValueError):  # α leaves the window's reach between the edge's ends
            share = scipy.optimize.brentq(lambda t, a=start, b=end: _lift(sheet, a + t * (b - a))[1], 0, 1, xtol=1e-3)
            yield _lift(sheet, start + share * (end - start))[0]  # pyright: ignore[reportOperatorIssue]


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
