"""From a curve to its pieces: cut it where it folds, freezes, or stops being the least in q."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from jaxreplica.phases.continuation import Curve, Node
from jaxreplica.phases.pieces import Ending, LostCurveError, Piece, State, root_between
from jaxreplica.phases.sheets import Sheet

_STRIDE = 3  # nodes from one search for a rival minimum to the next
_RIVAL_RESOLUTION = 1e-8


def _positions(first: float, last: float) -> list[float]:
    return [first, *map(float, range(math.floor(first) + 1, math.ceil(last))), last]


def _root_after(index: int, curve: Curve, function: Callable[[Node], float]) -> float:
    tried: dict[float, float] = {}

    def value(position: float) -> float:
        return tried.setdefault(position, function(curve.at(position)))

    try:
        return root_between(value, index, index + 1)
    except LostCurveError:
        # Where two curves cross, the root is the one point of the curve at which Newton's method is singular.
        nearest = min(tried, key=lambda position: abs(tried[position]))
        if not abs(tried[nearest]) < 1e-3 * abs(value(index) - value(index + 1)):
            raise
        return nearest


def roots_along(curve: Curve, function: Callable[[Node], float]) -> list[float]:
    """The positions at which a function of the solution changes sign."""
    positive = [function(node) > 0 for node in curve.nodes]
    changes = [index for index, (before, after) in enumerate(itertools.pairwise(positive)) if before != after]
    return [_root_after(index, curve, function) for index in changes]


def _rival_cuts(sheet: Sheet, curve: Curve, first: float, last: float) -> Iterator[float]:
    """Where a firm stretch gains or loses a lower minimum in q."""
    inset = min(0.02, (last - first) / 4)
    samples = [first + inset, *_positions(first + inset, last - inset)[1:-1:_STRIDE], last - inset]
    marks = [(position, sheet.unrivalled(curve.at(position))) for position in samples]
    for (low, before), (high, after) in itertools.pairwise(marks):
        if before != after:
            while high - low > _RIVAL_RESOLUTION:
                middle = (low + high) / 2
                low, high = (middle, high) if sheet.unrivalled(curve.at(middle)) == before else (low, middle)
            yield low


def _piece(sheet: Sheet, curve: Curve, ends: list[tuple[float, Ending]], stable: bool) -> Piece | None:
    positions, endings = _positions(ends[0][0], ends[1][0]), [ending for _, ending in ends]
    alphas = np.exp([curve.at(position).place[-1] for position in positions])
    if alphas[0] > alphas[-1]:
        positions, endings, alphas = positions[::-1], endings[::-1], alphas[::-1]
    alphas = np.maximum.accumulate(alphas)

    @functools.cache
    def state(alpha: float) -> State:
        index = int(np.clip(np.searchsorted(alphas, alpha), 1, len(alphas) - 1))
        for end in (index - 1, index):
            if alpha == alphas[end]:
                return sheet.state(curve.at(positions[end]), alpha)
        return sheet.state(curve.at_level(math.log(alpha), *sorted(positions[index - 1 : index + 1])), alpha)

    low, high = max(alphas[0], sheet.window[0]), min(alphas[-1], sheet.window[1])
    if high <= low * (1 + 1e-11):
        return None
    kept = (endings[0] if low == alphas[0] else "open", endings[1] if high == alphas[-1] else "open")
    return Piece(sheet.phase, stable, np.unique(np.clip(alphas, low, high)), state, kept)  # pyright: ignore[reportArgumentType]


def cut(sheet: Sheet, curve: Curve) -> list[Piece]:
    """The pieces of a curve that exist within the sheet's window."""
    cuts: list[tuple[float, Ending]] = [(0.0, "open"), (len(curve.nodes) - 1.0, "open")]
    cuts += [(position, "fold") for position in roots_along(curve, sheet.firmness)]
    cuts += [(position, "freezing") for position in roots_along(curve, sheet.existence)]
    pieces = []
    for start, end in itertools.pairwise(sorted(cuts)):
        middle = curve.at((start[0] + end[0]) / 2)
        if sheet.existence(middle) <= 0:
            continue
        firm = sheet.firmness(middle) > 0
        rivals: list[tuple[float, Ending]] = []
        if firm:
            rivals = [(position, "rival") for position in _rival_cuts(sheet, curve, start[0], end[0])]
        for first, last in itertools.pairwise([start, *rivals, end]):
            stable = firm and sheet.unrivalled(curve.at((first[0] + last[0]) / 2))
            pieces.append(_piece(sheet, curve, [first, last], stable))
    return [piece for piece in pieces if piece is not None]
