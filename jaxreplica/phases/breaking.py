"""The second stage of a landscape: its states and events where replica symmetry is broken.

Curves are traced and ranked in the symmetric theory. Breaking only lowers a state's score, so that ranking holds
wherever the dominant state stays symmetric. Each state is refined when it is first asked for.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from jaxreplica.models import Model
from jaxreplica.numerics.status import Status
from jaxreplica.phases.equations import as_solution, as_state
from jaxreplica.phases.events import Transition, event_at, meet, onset
from jaxreplica.phases.segments import Span, State, Unresolved
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.solution import Observables
from jaxreplica.solver.solving import refine
from jaxreplica.theory.rsb.ansatz import ansatz_of

_MARGINAL = -1e-6  # a replicon above this has not turned negative
_RESOLUTION = 1e-5
_PRECISION = 1e-4


def _is_broken(state: State) -> bool:
    return state.status != Status.CONVERGED or state["rsb_steps"] > 0


def refined_state(model: Model, state: State) -> State:
    """The equilibrium that a symmetric state stands for."""
    if state.status != Status.CONVERGED:
        return state
    solution = refine(model, np.asarray(state.alpha), as_solution(state, discrete=model.weights.discrete))
    return as_state(solution, state.alpha)._replace(score=state.score)


def refined_spans(model: Model, spans: list[Span]) -> list[Span]:
    """The same spans. An unstable solution is no state, and stays symmetric."""

    @functools.cache
    def refined(segment: Any) -> Any:
        state = functools.cache(lambda alpha: refined_state(model, segment.state(alpha)))
        return dataclasses.replace(segment, state=state) if segment.stable else segment

    return [span._replace(segment=refined(span.segment)) for span in spans]


@eqx.filter_jit
def _capacity(model: Model, alpha: Any) -> tuple[Array, Observables]:
    return ansatz_of(model).refined_capacity(model, alpha, Solver())


def _moved_capacity(model: Model, event: Transition, doubts: list[Unresolved]) -> Iterator[Transition]:
    """A version space that is broken runs out sooner."""
    alpha, fields = jax.device_get(_capacity(model, np.asarray(event.alpha)))
    if math.isnan(alpha):
        doubts.append(Unresolved(0.5 * event.alpha, event.alpha, "a capacity with broken symmetry was not located"))
    else:
        state = State(float(alpha), jax.tree.map(float, fields), 0.0)
        yield event_at("capacity", state.alpha, state, state, precision=_PRECISION)


def _jumps(symmetric: Span, state: Callable[[float], State], marks: list[float]) -> Iterator[Transition | Unresolved]:
    """Where a distant step takes over from a solution that is stable to small ones, or gives way to it."""
    segment, _, low, high = symmetric
    alphas = sorted({*segment.nodes(low, high), *(alpha for alpha in marks if low < alpha < high)})
    for pair in itertools.pairwise(alphas):
        if all(segment.state(alpha)["replicon"] > _MARGINAL for alpha in pair):
            before, after = (_is_broken(state(alpha)) for alpha in pair)
            if before != after:
                found = onset(state, lambda one, after=after: _is_broken(one) == after, *pair, _RESOLUTION)
                close = found.high < found.low * (1 + 2 * _RESOLUTION)
                middle = (found.low + found.high) / 2
                yield event_at("instability", middle, *map(state, found[:2]), precision=_PRECISION) if close else found


def refined_events(
    model: Model, events: list[Transition], symmetric: list[Span], spans: list[Span], doubts: list[Unresolved]
) -> Iterator[Transition]:
    """The events of the equilibrium, from those of the `symmetric` spans."""
    for event in events:
        ending = [(own, span) for own, span in zip(symmetric, spans, strict=True) if own.kind != "unstable"]
        ending = [(own, span) for own, span in ending if own.kind == "dominant" or event.kind == "spinodal"]
        if event.kind == "capacity":
            # Past the range a capacity matters only if the version space is broken where the range ends.
            below = [own for own, _ in ending if own.high < event.alpha]
            last = below[-1].segment.state(below[-1].high) if below else None
            moves = last is not None and last["self_overlap"] < 1 and last["replicon"] < _MARGINAL
            yield from _moved_capacity(model, event, doubts) if moves else [event]
        elif event.kind == "instability":
            inside = (span for _, span in ending if span.low < event.alpha < span.high)
            if not any(_is_broken(span.segment.state(event.alpha)) for span in inside):
                yield event
        elif any(
            _is_broken(span.segment.state(end)) for _, span in ending for end in span[2:] if meet(end, event.alpha)
        ):
            reason = f"the {event.kind} transition of the symmetric theory is moved by broken symmetry"
            doubts.append(Unresolved(event.alpha, event.alpha, reason))
        else:
            yield event
    marks = [event.alpha for event in events if event.kind == "instability"]
    for own, span in zip(symmetric, spans, strict=True):
        for found in _jumps(own, span.segment.state, marks) if own.kind == "dominant" else ():
            if isinstance(found, Unresolved):
                doubts.append(found)
            else:
                yield found
