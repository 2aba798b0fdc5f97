"""Free weights: the capacity of a loss without a penalty, jumps between wells, and the start of perfect recovery."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxreplica._backend.compiling import bind
from jaxreplica.models import FreeWeights, LinearTeacher, Model
from jaxreplica.models.losses import Logistic
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.phases.events import Transition, event_at
from jaxreplica.phases.gathering import solved_state
from jaxreplica.phases.limits import Limit
from jaxreplica.phases.pieces import NEAR, Doubt, Piece, State
from jaxreplica.phases.ranking import Span
from jaxreplica.solver.free_norm import free_capacity

_RESOLUTION = 1e-10


def _separable_up_to(model: Model, enough: Array) -> Array:
    return free_capacity(model, np.float64(math.inf), enough, Quadrature().nodes)  # pyright: ignore[reportArgumentType]


def _onset(state: Callable[[float], State], holds: Callable[[State], bool], low: float, high: float) -> Doubt:
    """The narrowest range within which something starts to hold. Solutions may fail very near that point."""
    while high > low * (1 + _RESOLUTION):
        trials = (state(low * (high / low) ** share) for share in (0.51, 0.25, 0.75))
        if (found := next((one for one in trials if one.status == Status.CONVERGED), None)) is None:
            break
        low, high = (low, found.alpha) if holds(found) else (found.alpha, high)
    return Doubt(low, high, "a transition could not be located more closely")


def _searched_capacity(model: Model, low: float, high: float, doubts: list[Doubt]) -> float:
    """The susceptibility is infinite for as long as the examples fit."""

    def overloaded(state: State) -> bool:
        return state["susceptibility"] < math.inf

    if overloaded(solved_state(model, low)) or not overloaded(solved_state(model, high)):
        return math.inf
    found = _onset(lambda alpha: solved_state(model, alpha), overloaded, low, high)
    if found.high < found.low * (1 + NEAR / 10):
        return (found.low + found.high) / 2
    doubts.append(found)
    return math.inf


def free_limits(model: Model, loss: Any, window: tuple[float, float], doubts: list[Doubt]) -> list[Limit]:
    """Where the examples stop fitting. With a penalty, or labels that always fit, nothing happens there."""
    teacher, weights, alpha = model.teacher, model.weights, math.inf
    assert isinstance(weights, FreeWeights)
    if loss is None or not weights.vanishing:
        return []
    real, least = isinstance(teacher, LinearTeacher), loss.least()
    low, high = (math.nan,) * 2 if least is None or not least.exists else map(float, least[:2])
    if low == high and (not real or low == 0):
        inputs = weights.inputs
        clean = isinstance(teacher, LinearTeacher) and teacher.noise_variance == 0
        exact = clean and (inputs is None or inputs.hidden == 0)
        alpha = math.inf if exact else 1.0 if inputs is None else float(inputs.rank)
    elif not real and (isinstance(loss, Logistic) or high == math.inf):
        if math.isnan(alpha := float(bind(_separable_up_to, model)(np.float64(2 * window[1])))):
            raise ArithmeticError("the capacity could not be located: its equation is not finite for this model")
    elif not math.isnan(low):
        alpha = _searched_capacity(model, *window, doubts)
    return [Limit(alpha)] if alpha <= window[1] else []


def free_capacities(model: Model, limits: list[Limit]) -> Iterator[Transition]:
    """The equations are singular at a capacity, so its two sides are taken a little way off."""
    for limit in limits:
        yield event_at("capacity", limit.alpha, *(solved_state(model, limit.alpha * (1 + s)) for s in (-1e-6, 1e-6)))


def _distance(first: State, second: State) -> float:
    """How unlike two students are. It is NaN if one of them was not found, or has no size."""
    sizes = first["field_norm"], second["field_norm"]
    if not all(0 < size < math.inf for size in sizes):
        return math.nan
    return abs(math.log(sizes[0] / sizes[1])) + abs(first["teacher_overlap"] - second["teacher_overlap"])


def _jump(state: Callable[[float], State], low: float, high: float) -> tuple[float, float] | None:
    """The two sides of a jump. Halving a range halves a smooth change, and leaves a jump whole."""
    distance = _distance(state(low), state(high))
    while high > low * (1 + _RESOLUTION):
        middle = math.sqrt(low * high)
        left, right = _distance(state(low), state(middle)), _distance(state(middle), state(high))
        if not max(left, right) > max(0.6 * distance, 1e-3):
            return None
        distance, low, high = (left, low, middle) if left > right else (right, middle, high)
    return low, high


def cut_at_jumps(piece: Piece) -> Iterator[Piece]:
    """The dominant state of a loss with several wells, in one piece for each well that it passes through."""
    jumps = (_jump(piece.state, *pair) for pair in itertools.pairwise(piece.alphas.tolist()))
    ends = [piece.low, *(side for jump in jumps if jump is not None for side in jump), piece.high]
    for low, high in zip(ends[::2], ends[1::2], strict=True):
        yield dataclasses.replace(piece, alphas=np.array(piece.nodes(low, high)))


def recoveries(dominant: list[Span], doubts: list[Doubt]) -> Iterator[Transition]:
    """Where the error of real labels reaches 0 without a jump."""

    def perfect(state: State) -> bool:
        return state["generalization_error"] == 0

    for piece, _, low, high in dominant:
        states = [state for alpha in piece.nodes(low, high) if (state := piece.state(alpha)).status == Status.CONVERGED]
        for below, above in itertools.pairwise(states):
            if perfect(above) and not perfect(below):
                found = _onset(piece.state, perfect, below.alpha, above.alpha)
                if found.high < found.low * (1 + NEAR):
                    yield event_at("recovery", found.high, *map(piece.state, found[:2]))
                else:
                    doubts.append(found)
