"""The transitions that ranked segments show."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator

from jaxreplica.numerics.status import Status
from jaxreplica.phases.segments import NEAR, LostCurveError, Segment, Span, State, Unresolved, root_between
from jaxreplica.theory.posterior import INFINITE_SCORE

UNFOUND = "the dominant state was not found"
_LOOSE_ENDS = {
    "freezing": "a state freezes or melts, but its other form was not found",
    "lost": "a curve of solutions could not be followed further",
}
UNORDERED = ("blind", "glassy", "unspecialised")
"""The phases that hold an order parameter at 0. It leaves 0 at an onset, where `melting` ends their segment."""
_ANSWERS = (Status.CONVERGED, Status.SYMMETRY_BROKEN)
_ALIKE = 1e-3  # in R, q and the field's size, between two states that continue one another


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transition:
    """A point at which the students change in kind.

    Attributes:
        kind: "capacity", "first-order", "spinodal", "instability", "zero-entropy", "recovery" or "onset".
        alpha: The α at which it happens.
        overlap_below: The teacher overlap R just below. At a spinodal it is that of the state that ends there, and
            is NaN on the side where that state does not exist.
        overlap_above: R just above.
        error_below: The generalization error just below.
        error_above: The generalization error just above.
        parameter: The name of the parameter that was scanned. "Below" and "above" refer to it.
        value: That parameter's value.
        precision: About the relative error of α: 1e-9, or 1e-4 if it comes from the theory of broken symmetry.
    """

    kind: str
    alpha: float
    overlap_below: float
    overlap_above: float
    error_below: float
    error_above: float
    parameter: str = "alpha"
    value: float = math.nan
    precision: float = 1e-9


SIDES = ("overlap_below", "overlap_above", "error_below", "error_above")


def event_at(kind: str, alpha: float, below: State | None, above: State | None, **more: float) -> Transition:
    """An event, with the states on its two sides."""
    fields = {
        f"{short}_{where}": math.nan if side is None else side[name]
        for short, name in (("overlap", "teacher_overlap"), ("error", "generalization_error"))
        for where, side in (("below", below), ("above", above))
    }
    return Transition(kind=kind, alpha=alpha, value=alpha, **fields | more)  # pyright: ignore[reportArgumentType]


def alike(first: State, second: State) -> bool:
    """Whether two states continue one another."""
    apart = [first[name] - second[name] for name in ("teacher_overlap", "self_overlap", "field_norm")]
    if math.isnan(apart[0]):
        apart[0] = first["generalization_error"] - second["generalization_error"]
    return not any(abs(difference) > _ALIKE for difference in apart)


def meet(first: float, second: float) -> bool:
    """Whether two values of α are the same end."""
    return math.isclose(first, second, rel_tol=3 * NEAR)


def spinodals(segments: list[Segment], dominant: list[Span], doubts: list[Unresolved]) -> Iterator[Transition]:
    """The ends of stable segments that no other stable segment carries on from.

    A state that never dominates, and whose replicon is negative where it ends, belongs to the ansatz alone.
    """
    ends = [(segment, side, (segment.low, segment.high)[side]) for segment in segments for side in (0, 1)]
    for segment, side, alpha in ends:
        if (ending := segment.endings[side]) in ("open", "rival"):
            continue
        state = segment.state(alpha)
        joined = [
            (other, its_side)
            for other, its_side, at in ends
            if other is not segment and meet(at, alpha) and alike(other.state(at), state)
        ]
        carried_on = any(other.stable and its_side != side for other, its_side in joined)
        artefact = state["replicon"] < -1e-6 and not any(span.segment is segment for span in dominant)
        if not joined and ending != "fold":
            doubts.append(Unresolved(alpha, alpha, _LOOSE_ENDS[ending]))
        elif segment.stable and not carried_on and not artefact:
            yield event_at("spinodal", alpha, *((state, None) if side else (None, state)))
        elif carried_on and segment.phase == "blind" and side and not any(meet(span.high, alpha) for span in dominant):
            yield event_at("onset", alpha, state, state)  # of a state that is only metastable


def instabilities(span: Span, doubts: list[Unresolved]) -> Iterator[Transition]:
    """Where the replicon changes sign within a span."""
    segment = span.segment
    signs = [(alpha, segment.state(alpha)["replicon"]) for alpha in segment.nodes(span.low, span.high)]
    for (low, before), (high, after) in itertools.pairwise(pair for pair in signs if not math.isnan(pair[1])):
        if (before > 0) != (after > 0):
            try:
                alpha = root_between(lambda alpha: segment.state(alpha)["replicon"], low, high)
            except LostCurveError:
                doubts.append(Unresolved(low, high, "an instability could not be located"))
            else:
                yield event_at("instability", alpha, segment.state(alpha), segment.state(alpha))


def instability_at(critical: State, dominant: list[Span]) -> Iterator[Transition]:
    """The one that comes with a capacity, if replica symmetry holds on one side of that alone."""
    sides = [span.segment.state(end) for span in dominant for end in span[2:] if meet(end, critical.alpha)]
    if len(sides) == 2 and (sides[0]["replicon"] > 0) != (sides[1]["replicon"] > 0):
        yield event_at("instability", critical.alpha, critical, critical)


def handovers(dominant: list[Span], capacities: list[float], doubts: list[Unresolved]) -> Iterator[Transition]:
    """What happens where one dominant span follows another: a jump, freezing, an onset, or nothing to speak of."""
    for first, second in itertools.pairwise(dominant):
        if not meet(first.high, second.low):
            continue
        if any(meet(first.high, alpha) for alpha in capacities):
            continue
        below, above = first.segment.state(first.high), second.segment.state(second.low)
        if alike(below, above):
            if (phases := {first.segment.phase, second.segment.phase}) == {"ordinary", "frozen"}:
                liquid = below if first.segment.phase == "ordinary" else above
                yield event_at("zero-entropy", liquid.alpha, liquid, liquid)
            elif len(phases) == 2 and phases & {*UNORDERED}:
                yield event_at("onset", first.high, below, above)
                if phases == {"blind", "glassy"}:  # q leaves 0 because the replicon does
                    yield event_at("instability", first.high, below, above)
        elif above.score == INFINITE_SCORE or abs(below.score - above.score) < 10 * NEAR * (1 + abs(below.score)):
            yield event_at("first-order", first.high, below, above)
        else:
            # The score of the true dominant state is continuous, so the side with the lower one lacks a state.
            lacking = first if below.score < above.score else second
            doubts.append(Unresolved(lacking.low, lacking.high, UNFOUND))


def onset(
    state: Callable[[float], State], holds: Callable[[State], bool], low: float, high: float, resolution: float = 1e-10
) -> Unresolved:
    """The narrowest range within which something starts to hold. Solutions may fail very near that point."""
    while high > low * (1 + resolution):
        trials = (state(low * (high / low) ** share) for share in (0.51, 0.25, 0.75))
        if (found := next((one for one in trials if one.status in _ANSWERS), None)) is None:
            break
        low, high = (low, found.alpha) if holds(found) else (found.alpha, high)
    return Unresolved(low, high, "a transition could not be located more closely")


def searched_capacity(state: Callable[[float], State], low: float, high: float, doubts: list[Unresolved]) -> float:
    """The susceptibility is infinite for as long as the examples fit."""

    def overloaded(one: State) -> bool:
        return one["susceptibility"] < math.inf

    if overloaded(state(low)) or not overloaded(state(high)):
        return math.inf
    found = onset(state, overloaded, low, high)
    if found.high < found.low * (1 + NEAR / 10):
        return (found.low + found.high) / 2
    doubts.append(found)
    return math.inf


def recoveries(dominant: list[Span], doubts: list[Unresolved]) -> Iterator[Transition]:
    """Where the error of real labels reaches 0 without a jump."""

    def perfect(state: State) -> bool:
        return state["generalization_error"] == 0

    for segment, _, low, high in dominant:
        states = [
            state for alpha in segment.nodes(low, high) if (state := segment.state(alpha)).status == Status.CONVERGED
        ]
        for below, above in itertools.pairwise(states):
            if perfect(above) and not perfect(below):
                found = onset(segment.state, perfect, below.alpha, above.alpha)
                if found.high < found.low * (1 + NEAR):
                    yield event_at("recovery", found.high, *map(segment.state, found[:2]))
                else:
                    doubts.append(found)
