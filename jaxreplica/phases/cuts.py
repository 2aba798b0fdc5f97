"""A cut through a phase diagram along α, and how one of its events is found again in a model nearby.

An event among traced states is a root of their own equations and one more: equal scores, or a vanishing determinant,
replicon or entropy. Newton's method finds that in milliseconds. Any other event is found again by a short cut.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jaxreplica.models import Model
from jaxreplica.models.model import located
from jaxreplica.numerics.status import Status
from jaxreplica.phases.continuation import Node, correct
from jaxreplica.phases.equations import BranchEquations
from jaxreplica.phases.events import SIDES, Transition, alike, event_at
from jaxreplica.phases.landscape import Landscape, explore, regimes_at, same_theory
from jaxreplica.phases.segments import NEAR, Span, Unresolved

REACH = 0.04
"""How far from its guess an event is looked for, in ln α."""

SYMMETRIC, UNSETTLED = "replica symmetric", "not settled"
_PHASES = {"perfect": "perfect learning", "opposite": "opposite to the teacher"}
_CONDITIONS = {
    "first-order": ["scores"],
    "spinodal": ["determinant", "existence"],
    "instability": ["replicon"],
    "zero-entropy": ["existence"],
}
_NUDGE = 1e-6


class Guide(NamedTuple):
    """What stays the same while Newton's method follows an event.

    Attributes:
        condition: What vanishes there, among the `_CONDITIONS`.
        regimes: The number of the regime of each of its one or two states.
        sizes: How many coordinates each has.
        signs: Of the system's determinant, which changes where two events merge, and of each state's replicon.
    """

    condition: str
    regimes: tuple[int, ...]
    sizes: tuple[int, ...]
    signs: tuple[bool, ...] | None = None


class Mark(NamedTuple):
    """An event on a cut.

    Attributes:
        kind: That of a `Transition`.
        sense: Tells it from the event of its kind that undoes it.
        numbers: Its position along the cut, its `SIDES`, and the coordinates of its states if it has a `guide`.
        precision: That of the position.
    """

    kind: str
    sense: tuple[bool, ...]
    numbers: np.ndarray
    precision: float
    guide: Guide | None = None

    @property
    def position(self) -> float:
        return float(self.numbers[0])


class Cut(NamedTuple):
    """The events in order, the phase between each two `borders`, and R at the two ends."""

    marks: list[Mark]
    phases: list[str]
    doubts: list[Unresolved]
    overlaps: Sequence[float] = ()


def borders(marks: Sequence[Mark]) -> list[int]:
    """Which of some marks part two phases. A spinodal does not. Of several in one place, the first stands for all."""
    kept: list[int] = []
    for index, mark in enumerate(marks):
        if mark.kind != "spinodal" and (not kept or mark.position > marks[kept[-1]].position + NEAR):
            kept.append(index)
    return kept


def _dominant(spans: list[Span], alpha: float) -> Span | None:
    near = (span for span in spans if span.low < alpha * (1 + NEAR) and alpha < span.high * (1 + NEAR))
    return next((span for span in near if span.kind == "dominant"), None)


def _field(landscape: Landscape, alpha: float, name: str) -> float:
    span = _dominant(landscape.symmetric, alpha)
    return math.nan if span is None else span.segment.nearest(alpha)[name]


def _phase(landscape: Landscape, low: float, high: float) -> str:
    alpha = math.sqrt(low * high)
    if any(doubt.low <= high and doubt.high >= low for doubt in landscape.doubts):
        return UNSETTLED
    if (symmetric := _dominant(landscape.symmetric, alpha)) is None:
        return "no such student"
    state, phase = symmetric.segment.nearest(alpha), symmetric.segment.phase
    if phase in _PHASES or state["generalization_error"] == 0:
        return _PHASES.get(phase, _PHASES["perfect"])
    # The second stage is asked only where the replicon does not answer.
    refined = landscape.spans[landscape.symmetric.index(symmetric)].segment
    if state["replicon"] < 0 or refined.nearest(alpha)["rsb_steps"] > 0:
        return "broken symmetry"
    return SYMMETRIC if phase == "ordinary" and state["replicon"] > 0 else phase


def _numbers(event: Transition, *points: np.ndarray) -> np.ndarray:
    return np.concatenate([[math.log(event.alpha), *(getattr(event, name) for name in SIDES)], *points])


def _mark(landscape: Landscape, event: Transition) -> Mark:
    rising = event.kind == "instability" and _field(landscape, event.alpha * (1 - 10 * NEAR), "replicon") < 0
    return Mark(event.kind, (rising or math.isnan(event.error_below),), _numbers(event), event.precision)


def _roots(landscape: Landscape, mark: Mark, condition: str) -> list[Any]:
    """Those of the states that have the overlap and the error of an event's sides. One that was not traced has None."""
    alpha = math.exp(mark.position)
    near = [
        span.segment.nearest(alpha)
        for span in landscape.symmetric
        if span.kind != "unstable" and span.low / (1 + 3 * NEAR) < alpha < span.high * (1 + 3 * NEAR)
    ]
    own = np.reshape([[state["teacher_overlap"], state["generalization_error"]] for state in near], (-1, 2))
    sides = [side for side in mark.numbers[1:].reshape(2, 2).T if not np.isnan(side).all()]
    roots = [near[np.nansum(np.abs(own - side), axis=1).argmin()].root if near else None for side in sides]
    return roots[: 2 if condition == "scores" else 1]


def _guided(model: Model, landscape: Landscape, event: Transition) -> Mark:
    """The event's mark, with a guide if Newton's method returns to it from aside."""
    mark = _mark(landscape, event)
    for condition in _CONDITIONS.get(event.kind, ()):
        if not all(roots := _roots(landscape, mark, condition)):
            continue
        regimes = regimes_at(located(model), event.alpha)
        applying = [(number, theory) for number, theory in enumerate(regimes.theories) if regimes.applies[number]]
        numbers = [next((number for number, one in applying if same_theory(one, own)), -1) for own, _ in roots]
        guide = Guide(condition, tuple(numbers), tuple(len(point) for _, point in roots))
        start = np.concatenate([[mark.position + _NUDGE], mark.numbers[1:], *(point for _, point in roots)])
        found = None if -1 in numbers else _corrected(model, mark._replace(numbers=start, guide=guide))
        if found is not None and abs(found.position - mark.position) < _NUDGE / 10:
            return found
    return mark


def cut_along_alpha(model: Model, low: float, high: float) -> Cut:
    """The cut of one model. Its positions are ln α."""
    try:
        landscape = explore(model, (low, high))
    except ArithmeticError as error:
        return Cut([], [UNSETTLED], [Unresolved(low, high, str(error))])
    marks = [_guided(model, landscape, event) for event in landscape.events]
    ends = [low, *(landscape.events[index].alpha for index in borders(marks)), high]
    phases = [_phase(landscape, *pair) for pair in itertools.pairwise(ends)]
    return Cut(marks, phases, landscape.doubts, [_field(landscape, end, "teacher_overlap") for end in (low, high)])


def _corrected(model: Model, guess: Mark) -> Mark | None:
    """The root of an event's equations near a guess, if its states are still those that `transitions` would report."""
    assert guess.guide is not None
    kind, (vanishing, numbers, sizes, signs), alpha = guess.kind, guess.guide, math.exp(guess.position)
    regimes = regimes_at(located(model), alpha)
    if not regimes.applies[list(numbers)].all():
        return None
    freezes = any(theory.phase == "frozen" for theory in regimes.applying)
    systems = [
        BranchEquations(
            one, (alpha, alpha), discrete=model.weights.discrete, freezes=freezes and one.phase == "ordinary"
        )
        for one in (regimes.theories[number] for number in numbers)
    ]

    def places(unknowns: np.ndarray) -> list[np.ndarray]:
        return [np.append(point, unknowns[-2]) for point in np.split(unknowns[:-2], np.cumsum(sizes)[:-1])]

    def node(system: BranchEquations, place: np.ndarray) -> Node:
        return Node(place, system(place)[1], 0)

    def condition(system: BranchEquations, place: np.ndarray) -> float:
        if vanishing == "determinant":
            return system.stability_determinant(node(system, place))
        if vanishing == "existence":
            return system.existence(node(system, place))
        state = system.observe(place[:-1], math.exp(place[-1]))
        return state.score * (1 if system is systems[0] else -1) if vanishing == "scores" else state[vanishing]

    def equations(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns are each state's coordinates, ln α, and one that `correct` holds fixed."""
        residuals, jacobians, values, slopes = [], [], [], []
        for system, place in zip(systems, places(unknowns), strict=True):
            residual, jacobian = system(place) if place.size > 1 else (np.zeros(0), np.zeros((0, 1)))
            residuals.append(residual)
            jacobians.append(jacobian)
            values.append(condition(system, place))
            slopes.append([(condition(system, to) - values[-1]) / _NUDGE for to in place + _NUDGE * np.eye(place.size)])
        whole = np.vstack([np.asarray(block_diag(*jacobians)), np.concatenate(slopes)])
        levels = np.cumsum(np.add(sizes, 1)) - 1
        columns = [np.delete(whole, levels, axis=1), whole[:, levels].sum(1), np.zeros(len(whole))]
        return np.concatenate([*residuals, [sum(values)]]), np.column_stack(columns)

    start = np.append(guess.numbers[1 + len(SIDES) :], [guess.position, 0.0])
    with np.errstate(all="ignore"):
        if (root := correct(equations, start, np.eye(start.size)[-1], most=6)) is None:
            return None
    alpha, states = math.exp(root.place[-2]), []
    for system, place in zip(systems, places(root.place), strict=True):
        if place.size == 1:
            states.append(system.observe((), alpha))
            continue
        own = node(system, place)
        stands = vanishing == "determinant" or (system.stability_determinant(own) > 0 and system.standing(own)[1])
        if not (stands and system.depth(place) > 0 and system.existence(own) > -1e-9):
            return None
        states.append(system.state(own, alpha))
    found = (bool(np.linalg.det(root.jacobian[:, :-1]) > 0), *(state["replicon"] > -1e-6 for state in states))
    merged = len(states) == 2 and alike(*states)
    if merged or signs not in (None, found) or any(state.status != Status.CONVERGED for state in states):
        return None
    below, above = states[0], states[-1]
    if kind == "spinodal":
        below, above = (None, above) if guess.sense[0] else (below, None)
    numbers = _numbers(event_at(kind, alpha, below, above), root.place[:-2])
    return guess._replace(numbers=numbers, guide=guess.guide._replace(signs=found))


def find_again(model: Model, guess: Mark) -> Mark | None:
    """This model's event of the same kind and sense that lies near a guess, if there is one."""
    if guess.guide is not None:
        return _corrected(model, guess)
    try:
        landscape = explore(model, tuple(np.exp(guess.position + REACH * np.array([-1.03, 1.0]))))
    except ArithmeticError:
        return None
    marks = map(functools.partial(_mark, landscape), landscape.events)
    like = (mark for mark in marks if (mark.kind, mark.sense[0]) == (guess.kind, guess.sense[0]))
    return min(like, key=lambda mark: abs(mark.position - guess.position), default=None)
