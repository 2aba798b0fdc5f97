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


def _root_after(index: int, curve: Curve, function: Callable[[Node], float], precision: float) -> float:
    """The root before the next node. A value counts as 0 below `precision` times the change between the nodes."""
    change = abs(function(curve.nodes[index]) - function(curve.nodes[index + 1]))
    tried: dict[float, float] = {}

    def value(position: float) -> float:
        tried[position] = function(curve.at(position))
        return 0.0 if abs(tried[position]) < precision * change else tried[position]

    try:
        return root_between(value, index, index + 1)
    except LostCurveError:
        # Where two curves cross, the root is the one point of the curve at which Newton's method is singular.
        nearest = min(tried, key=lambda position: abs(tried[position]))
        if not abs(tried[nearest]) < 1e-3 * change:
            raise
        return nearest


def _sign_changes(curve: Curve, function: Callable[[Node], float]) -> list[int]:
    return np.flatnonzero(np.diff([function(node) > 0 for node in curve.nodes])).tolist()


def freezing_points(sheet: Sheet, curve: Curve) -> list[float]:
    """The positions at which a liquid freezes, or a frozen state melts."""
    return [_root_after(index, curve, sheet.existence, 1e-12) for index in _sign_changes(curve, sheet.existence)]


def _folds(sheet: Sheet, curve: Curve) -> Iterator[float]:
    """The positions at which stability changes: the curve turns in α or, if it does not, crosses another."""
    for index in _sign_changes(curve, sheet.firmness):
        chord = curve.places[index + 1] - curve.places[index]
        before, after = (node.tangent(chord)[-1] for node in curve.nodes[index : index + 2])
        yield _root_after(index, curve, sheet.firmness, 1e-10 if before * after < 0 else 1e-5)


def _standing(sheet: Sheet, node: Node) -> tuple[bool, bool]:
    """Whether a firm solution is a state, and whether it may be the dominant one."""
    eligible = sheet.unrivalled(node)
    return eligible or sheet.persists(node), eligible


def _rival_cuts(sheet: Sheet, curve: Curve, first: float, last: float) -> Iterator[float]:
    """Where a firm stretch gains or loses a lower minimum in q, or its local stability beside such a minimum."""
    inset = min(0.02, (last - first) / 4)
    samples = [first + inset, *_positions(first + inset, last - inset)[1:-1:_STRIDE], last - inset]
    marks = [(position, _standing(sheet, curve.at(position))) for position in samples]
    for (low, before), (end, after) in itertools.pairwise(marks):
        while before != after:
            high, beyond = end, after
            while high - low > _RIVAL_RESOLUTION:
                if (found := _standing(sheet, curve.at(middle := (low + high) / 2))) == before:
                    low = middle
                else:
                    high, beyond = middle, found
            yield low
            low, before = high, beyond


def _piece(sheet: Sheet, curve: Curve, ends: list[tuple[float, Ending]], firm: bool) -> Piece | None:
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
    middle = curve.at((positions[0] + positions[-1]) / 2)
    stable, eligible = _standing(sheet, middle) if firm else (False, False)
    return Piece(sheet.phase, stable, np.unique(np.clip(alphas, low, high)), state, kept, eligible)  # pyright: ignore[reportArgumentType]


def cut(sheet: Sheet, curve: Curve) -> list[Piece]:
    """The pieces of a curve that exist within the sheet's window."""
    cuts: list[tuple[float, Ending]] = [
        (float(index), "lost" if lost and sheet.depth(curve.places[index]) > 0.1 else "open")
        for index, lost in zip((0, len(curve.nodes) - 1), curve.lost, strict=True)
    ]
    cuts.extend((position, "fold") for position in _folds(sheet, curve))
    cuts.extend((position, "freezing") for position in freezing_points(sheet, curve))
    pieces = []
    for start, end in itertools.pairwise(sorted(cuts)):
        middle = curve.at((start[0] + end[0]) / 2)
        if sheet.existence(middle) <= 0:
            continue
        firm = sheet.firmness(middle) > 0
        rivals: list[tuple[float, Ending]] = []
        if firm:
            rivals = [(position, "rival") for position in _rival_cuts(sheet, curve, start[0], end[0])]
        pieces += [_piece(sheet, curve, list(ends), firm) for ends in itertools.pairwise([start, *rivals, end])]
    return [piece for piece in pieces if piece is not None]
