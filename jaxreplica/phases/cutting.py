"""From a curve to its segments: cut it where it folds, freezes, stops being the least in q, or jumps."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from jaxreplica.phases.continuation import Curve, Node
from jaxreplica.phases.equations import BranchEquations
from jaxreplica.phases.segments import Ending, LostCurveError, Segment, State, root_between

_JUMP_RESOLUTION = 1e-10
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


def freezing_points(equations: BranchEquations, curve: Curve) -> list[float]:
    """The positions at which a liquid freezes, or a frozen state melts."""
    return [
        _root_after(index, curve, equations.existence, 1e-12) for index in _sign_changes(curve, equations.existence)
    ]


def _folds(equations: BranchEquations, curve: Curve) -> Iterator[float]:
    """The positions at which stability changes: the curve turns in α or, if it does not, crosses another."""
    for index in _sign_changes(curve, equations.stability_determinant):
        chord = curve.places[index + 1] - curve.places[index]
        before, after = (node.tangent(chord)[-1] for node in curve.nodes[index : index + 2])
        yield _root_after(index, curve, equations.stability_determinant, 1e-10 if before * after < 0 else 1e-5)


def _rival_cuts(equations: BranchEquations, curve: Curve, first: float, last: float) -> Iterator[float]:
    """Where a firm stretch gains or loses a lower minimum in q, or its local stability beside such a minimum."""
    inset = min(0.02, (last - first) / 4)
    samples = [first + inset, *_positions(first + inset, last - inset)[1:-1:_STRIDE], last - inset]
    marks = [(position, equations.standing(curve.at(position))) for position in samples]
    for (low, before), (end, after) in itertools.pairwise(marks):
        while before != after:
            high, beyond = end, after
            while high - low > _RIVAL_RESOLUTION:
                if (found := equations.standing(curve.at(middle := (low + high) / 2))) == before:
                    low = middle
                else:
                    high, beyond = middle, found
            yield low
            low, before = high, beyond


def _segment(equations: BranchEquations, curve: Curve, ends: list[tuple[float, Ending]], firm: bool) -> Segment | None:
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
                return equations.state(curve.at(positions[end]), alpha)
        return equations.state(curve.at_level(math.log(alpha), *sorted(positions[index - 1 : index + 1])), alpha)

    low, high = max(alphas[0], equations.window[0]), min(alphas[-1], equations.window[1])
    if high <= low * (1 + 1e-11):
        return None
    kept = (endings[0] if low == alphas[0] else "open", endings[1] if high == alphas[-1] else "open")
    middle = curve.at((positions[0] + positions[-1]) / 2)
    stable, eligible = equations.standing(middle) if firm else (False, False)
    return Segment(equations.theory.phase, stable, np.unique(np.clip(alphas, low, high)), state, kept, eligible)  # pyright: ignore[reportArgumentType]


def cut(equations: BranchEquations, curve: Curve) -> list[Segment]:
    """The segments of a curve that exist within the window."""
    cuts: list[tuple[float, Ending]] = [
        (float(index), "lost" if lost and equations.depth(curve.places[index]) > 0.1 else "open")
        for index, lost in zip((0, len(curve.nodes) - 1), curve.lost, strict=True)
    ]
    cuts.extend((position, "fold") for position in _folds(equations, curve))
    cuts.extend((position, "freezing") for position in freezing_points(equations, curve))
    segments = []
    for start, end in itertools.pairwise(sorted(cuts)):
        middle = curve.at((start[0] + end[0]) / 2)
        if equations.existence(middle) <= 0:
            continue
        firm = equations.stability_determinant(middle) > 0
        rivals: list[tuple[float, Ending]] = []
        if firm:
            rivals = [(position, "rival") for position in _rival_cuts(equations, curve, start[0], end[0])]
        segments += [_segment(equations, curve, list(ends), firm) for ends in itertools.pairwise([start, *rivals, end])]
    return [segment for segment in segments if segment is not None]


def _distance(first: State, second: State) -> float:
    """How unlike two students are. It is NaN if one of them was not found, or has no size."""
    sizes = first["field_norm"], second["field_norm"]
    if not all(0 < size < math.inf for size in sizes):
        return math.nan
    return abs(math.log(sizes[0] / sizes[1])) + abs(first["teacher_overlap"] - second["teacher_overlap"])


def _jump(state: Callable[[float], State], low: float, high: float) -> tuple[float, float] | None:
    """The two sides of a jump. Halving a range halves a smooth change, and leaves a jump whole."""
    distance = _distance(state(low), state(high))
    while high > low * (1 + _JUMP_RESOLUTION):
        middle = math.sqrt(low * high)
        left, right = _distance(state(low), state(middle)), _distance(state(middle), state(high))
        if not max(left, right) > max(0.6 * distance, 1e-3):
            return None
        distance, low, high = (left, low, middle) if left > right else (right, middle, high)
    return low, high


def cut_at_jumps(segment: Segment) -> Iterator[Segment]:
    """The dominant state of a model with several, in one segment for each basin that it passes through."""
    jumps = (_jump(segment.state, *pair) for pair in itertools.pairwise(segment.alphas.tolist()))
    ends = [segment.low, *(side for jump in jumps if jump is not None for side in jump), segment.high]
    for low, high in zip(ends[::2], ends[1::2], strict=True):
        yield dataclasses.replace(segment, alphas=np.array(segment.nodes(low, high)))
