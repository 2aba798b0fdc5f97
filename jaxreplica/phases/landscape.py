"""Everything that is known of one model over a range of α: its regimes, their segments, and the events among them."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica._backend.progress import waiting
from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.model import located, validate
from jaxreplica.models.parameters import in_range
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.numerics.status import Status
from jaxreplica.phases import events
from jaxreplica.phases.breaking import refined_events, refined_spans
from jaxreplica.phases.continuation import Curve
from jaxreplica.phases.cutting import cut, cut_at_jumps, freezing_points
from jaxreplica.phases.equations import BranchEquations, at_alpha, observer, solved_state
from jaxreplica.phases.events import UNFOUND, Transition
from jaxreplica.phases.posteriors import posterior_segments
from jaxreplica.phases.seeds import find_curves, follow
from jaxreplica.phases.segments import CORNERS, NEAR, LostCurveError, Segment, Span, State, Unresolved, geometric, rank
from jaxreplica.saddle.ansatz import Capacity
from jaxreplica.saddle.extremum import widen
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.theory import AbstractKnownState, AbstractTheory
from jaxreplica.solver.point import plan_of, point_of
from jaxreplica.theory.rsb.ansatz import ansatz_of

Window = tuple[float, float]

LEAST_ALPHA = 1e-4
"""It stands for α = 0, where ln α is not finite."""

_MOST_LOWERED = 4.0  # broken symmetry may bring a capacity from this far beyond the window into it
_BESIDE_CAPACITY = 1e-6  # the coordinates are infinite at α_c itself


class Regimes(NamedTuple):
    """The `Plan` that `solve` has at one α, on the host. It has `theories` if they are continued or were asked for."""

    applies: np.ndarray
    theories: list[AbstractTheory]
    capacities: list[Capacity] | None
    otherwise: Any
    several: bool
    continued: bool

    @property
    def applying(self) -> list[AbstractTheory]:
        return list(itertools.compress(self.theories, self.applies))


@eqx.filter_jit
def _regimes(model: Model, alpha: Array, with_theories: bool) -> Regimes:
    plan = plan_of(point_of(model, alpha, Solver()))
    theories = [regime.build(model, alpha) for regime in plan.regimes] if with_theories or plan.continued else []
    applies: Any = jnp.array([regime.applies for regime in plan.regimes])
    capacities = None if plan.capacities is None else list(plan.capacities())
    return Regimes(applies, theories, capacities, plan.otherwise, plan.several, plan.continued)


def regimes_at(model: Model, alpha: float, *, with_theories: bool = False) -> Regimes:
    """Which theories describe a located model at this α."""
    found = _regimes(widen(model), np.asarray(alpha, float), with_theories)  # pyright: ignore[reportArgumentType]
    return found._replace(applies=np.asarray(found.applies))


class Landscape(NamedTuple):
    """The spans and the events within the range, the students at its capacities, and what could not be settled."""

    spans: list[Span]
    events: list[Transition]
    critical: list[State]
    doubts: list[Unresolved]
    symmetric: list[Span]  # the spans before their symmetry was broken


def check_model(model: Any) -> None:
    """Raise unless this is one model with concrete numbers."""
    require_double_precision()
    validate(model)
    if is_traced(model):
        raise TypeError("phases are mapped on the host, so not under jit, vmap or grad: differentiate solve instead")
    if not in_range(model):
        raise ValueError("a number of the model is NaN or outside its range")


def read_range(alpha: Any) -> tuple[float, float]:
    """The two ends of a range of α, checked."""
    if (not isinstance(alpha, Sequence | np.ndarray) and not hasattr(alpha, "shape")) or np.shape(alpha) != (2,):
        raise ValueError(f"the range of alpha must be a pair (low, high), got {alpha!r:.60}")
    PARAMETERS["alpha"].check(alpha)
    low, high = map(float, alpha)
    if not low < high:
        raise ValueError(f"the range of alpha must have low < high, got ({low:g}, {high:g})")
    return low, high


def _capacities(
    model: Model, regimes: Regimes, window: Window, reach: float, doubts: list[Unresolved]
) -> list[Capacity]:
    """Those up to α = `reach`, or within the window if they must be searched for. None is past a final one."""
    found = []
    for capacity in regimes.capacities or ():
        state = functools.partial(solved_state, model)
        alpha = events.searched_capacity(state, *window, doubts) if capacity.unknown else float(capacity.alpha)  # pyright: ignore[reportArgumentType]
        if math.isnan(alpha):
            raise ArithmeticError("the capacity could not be located: its equation is not finite for this model")
        if capacity.final:
            found = [earlier for earlier in found if earlier.alpha <= alpha * (1 - 1e-9)]
        found.append(capacity._replace(alpha=alpha))
    return [capacity for capacity in found if capacity.alpha <= reach]


def _switches(model: Model, window: Window) -> Iterator[float]:
    """Where a regime begins or ends, for an ansatz that does not say."""
    applies = functools.cache(lambda alpha: tuple(regimes_at(model, alpha).applies))
    for low, end in itertools.pairwise(geometric(*window).tolist()):
        while applies(low) != applies(high := end):
            while high > low * (1 + 1e-12):
                low, high = (middle, high) if applies(middle := (low + high) / 2) == applies(low) else (low, middle)
            yield (low := high)


def _parts(window: Window, edges: Sequence[float], *, final: bool) -> list[Window]:
    """The window, split at these edges. If the last is `final`, the window ends there."""
    ends: Any = itertools.pairwise([0.0, *edges, *([] if final else [math.inf])])
    parts = [
        (max(low * (1 + _BESIDE_CAPACITY), window[0]), min(high * (1 - _BESIDE_CAPACITY), window[1]))
        for low, high in ends
    ]
    return [part for part in parts if part[0] < part[1]]


def same_theory(first: AbstractTheory, second: AbstractTheory) -> bool:
    """Whether two theories differ in α at most."""
    (ones, kind), (others, other_kind) = (jax.tree.flatten(at_alpha(theory, 1.0)) for theory in (first, second))
    equal = functools.partial(np.array_equal, equal_nan=True)
    return kind == other_kind and all(
        one is other or equal(one, other) for one, other in zip(ones, others, strict=True)
    )


def _continued(model: Model, window: Window, elsewhere: Regimes) -> Iterator[Segment]:
    """The segments of every curve of solutions, in a window within which no regime begins or ends."""
    here, discrete = regimes_at(model, middle := math.sqrt(window[0] * window[1])), model.weights.discrete
    freezes = any(theory.phase == "frozen" for theory in here.applying)
    traced: list[tuple[BranchEquations, list[Curve]]] = []

    def trace(theory: AbstractTheory) -> tuple[BranchEquations, list[Curve]]:
        if known := [pair for pair in traced if same_theory(pair[0].theory, theory)]:
            return known[0]
        equations = BranchEquations(theory, window, discrete=discrete, freezes=freezes)
        traced.append((equations, find_curves(equations)))
        return traced[-1]

    for theory, other in itertools.compress(zip(here.theories, elsewhere.theories, strict=True), here.applies):
        if getattr(theory, "alpha", None) != middle or not same_theory(theory, other):
            raise TypeError(f"{type(theory).__name__} must hold α in its field alpha, and in no other")
        if isinstance(theory, AbstractKnownState):
            state = functools.cache(functools.partial(observer(theory), ()))
            # The replicon of a blind state falls linearly in α, and the state ends where that vanishes.
            end = middle / (1 - state(middle)["replicon"]) if theory.phase == "blind" else math.inf
            alphas, ending = geometric(window[0], np.clip(end, *window)), "fold" if end < window[1] else "open"
            if end > window[0]:
                yield Segment(theory.phase, True, alphas, state, ("open", ending), cusp=theory.has_cusp())
        elif (chart := theory.coordinates.chart(window)) is not None and len(chart.axes) == 1:
            yield from posterior_segments(BranchEquations(theory, window), chart.axes[0])
        else:
            equations, curves = _frozen(theory, window, trace) if theory.origins() else trace(theory)
            yield from (segment for curve in curves for segment in cut(equations, curve))


def _frozen(
    theory: AbstractTheory, window: Window, trace: Callable[[AbstractTheory], tuple[BranchEquations, list[Curve]]]
) -> tuple[BranchEquations, list[Curve]]:
    """Follow frozen states from the points where a liquid has no entropy left."""
    equations, curves = BranchEquations(theory, window, discrete=True), []
    for origin, last in theory.origins():
        liquid, liquid_curves = trace(origin)
        for curve in liquid_curves:
            for position in freezing_points(liquid, curve):
                follow(equations, np.insert(curve.at(position).place, -1, last), curves)
        if curves and not theory.has_basins:
            break
    return equations, curves


def _capacity_events(
    model: Model, capacity: Capacity, dominant: list[Span], *, continued: bool
) -> tuple[list[Transition], list[State]]:
    """The events at a capacity, and the one student that is left there."""
    alpha: Any = capacity.alpha
    if capacity.singular:
        return [events.event_at("capacity", alpha, *(solved_state(model, alpha * (1 + s)) for s in (-1e-6, 1e-6)))], []
    known = [one for one in regimes_at(model, alpha).applying if isinstance(one, AbstractKnownState)]
    state = observer(known[0])((), alpha) if continued and known and not capacity.final else solved_state(model, alpha)
    event = events.event_at("capacity", alpha, state, None if capacity.final else state)
    return [event, *events.instability_at(state, dominant)], [state]


def _gaps(dominant: list[Span], low: float, high: float) -> Iterator[Unresolved]:
    ends = [low, *(end for span in dominant for end in (span.low, span.high)), high]
    for start, end in zip(ends[::2], ends[1::2], strict=True):
        if end > start * (1 + 3 * NEAR):
            yield Unresolved(start, end, UNFOUND)


def failures(states: Sequence[State]) -> Iterator[Unresolved]:
    """A doubt for each status other than success among some states."""
    for status in sorted({state.status for state in states} - {Status.CONVERGED}):
        alphas = [state.alpha for state in states if state.status == status]
        yield Unresolved(min(alphas), max(alphas), f'solutions have the status "{status.label}"')


def _segments(
    model: Model, low: float, high: float, doubts: list[Unresolved]
) -> tuple[list[Segment], list[Capacity], bool]:
    """The segments, the capacities between them, and whether they were found by continuation."""
    # A curve may leave the range and come back, and a frozen one may begin outside it.
    window = (min(low, 0.05) / 2, max(1.5 * high, 4.0))
    reach = window[1] * (_MOST_LOWERED if ansatz_of(model).refines(model) else 1.0)
    regimes = regimes_at(model, reach)
    capacities = _capacities(model, regimes, (low, high), reach, doubts)
    near = sum(bool(capacity.alpha <= window[1]) for capacity in capacities)  # pyright: ignore[reportOperatorIssue]
    window = (window[0], window[1] * (1 + near)) if regimes.continued else (low, high)
    edges: list[Any] = (
        list(_switches(model, window)) if regimes.capacities is None else [one.alpha for one in capacities]
    )
    parts = _parts(window, edges, final=any(capacity.final for capacity in capacities))
    if regimes.continued:
        if not any(regimes_at(model, math.sqrt(math.prod(part))).applying for part in parts):
            status = Status(int(regimes.otherwise))
            raise ValueError(f'the model has the status "{status.label}" throughout. {status.advice}')
        return [segment for part in parts for segment in _continued(model, part, regimes)], capacities, True
    state = functools.cache(functools.partial(solved_state, model))
    segments = [Segment("ordinary", True, geometric(*part), state) for part in parts]
    return (
        [one for whole in segments for one in cut_at_jumps(whole)] if regimes.several else segments,
        capacities,
        False,
    )


def _explore(model: Model, low: float, high: float) -> Landscape:
    doubts: list[Unresolved] = []
    segments, capacities, continued = _segments(model, low, high, doubts)
    spans, alphas = rank(segments), [float(capacity.alpha) for capacity in capacities]  # pyright: ignore[reportArgumentType]
    dominant = [span for span in spans if span.kind == "dominant"]
    found, critical = [], []
    for capacity, alpha in zip(capacities, alphas, strict=True):
        if low <= alpha <= high:
            there, states = _capacity_events(model, capacity, dominant, continued=continued)
            found, critical = found + there, critical + states
    found += [*events.handovers(dominant, alphas, doubts), *events.spinodals(segments, dominant, doubts)]
    if model.teacher.real_labels:
        found += events.recoveries(dominant, doubts)
    doubts += _gaps(dominant, low, min([high, *itertools.compress(alphas, (one.final for one in capacities))]))
    if model.weights.discrete and dominant and dominant[0].segment.phase in CORNERS:
        doubts.append(Unresolved(dominant[0].low, dominant[0].high, UNFOUND))

    unfound = {doubt[:2] for doubt in doubts if doubt.reason == UNFOUND}
    spans = [
        Span(
            segment,
            "metastable" if kind == "dominant" and (start, end) in unfound else kind,
            max(start, low),
            min(end, high),
        )
        for segment, kind, start, end in spans
        if start < high and end > low
    ]
    for span in spans:
        if span.kind == "dominant" and not span.segment.posterior:
            found += events.instabilities(span, doubts)
        if span.kind != "unstable":
            doubts += failures([span.segment.state(alpha) for alpha in span.segment.nodes(span.low, span.high)])
    symmetric = spans
    if ansatz_of(model).refines(model):
        spans = refined_spans(model, spans)
        found += [events.event_at("capacity", alpha, None, None) for alpha in alphas if alpha > high]
        found = list(refined_events(model, found, symmetric, spans, doubts))
        critical = [state for state in critical if any(event.alpha == state.alpha for event in found)]
    return Landscape(
        spans,
        sorted((event for event in found if low <= event.alpha <= high), key=lambda event: event.alpha),
        critical,
        [
            Unresolved(max(start, low), min(end, high), why)
            for start, end, why in doubts
            if start <= high and end >= low
        ],
        symmetric,
    )


def explore(model: Model, alpha: Any) -> Landscape:
    """Trace, rank and locate, for a range of α as the user gave it."""
    check_model(model)
    low, high = read_range(alpha)
    try:
        with waiting("compiling and following the solutions"):
            return _explore(located(model), low or min(LEAST_ALPHA, high / 100), high)
    except LostCurveError as error:
        raise ArithmeticError(
            "a curve of solutions was lost between two of its points: move the parameters slightly"
        ) from error


def warn_of(doubts: Sequence[Unresolved], *, context: str = "") -> None:
    """Tell the caller of the public function that called this one what could not be settled."""
    if doubts:
        reasons = "; ".join(dict.fromkeys(map(str, doubts)))
        warnings.warn(f"{context}transitions may be missing: {reasons}", RuntimeWarning, stacklevel=3)
