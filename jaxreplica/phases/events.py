"""The transitions that ranked pieces show."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

from jaxreplica.phases.limits import Limit
from jaxreplica.phases.pieces import NEAR, Doubt, LostCurveError, Piece, State, root_between
from jaxreplica.phases.ranking import Span
from jaxreplica.theory.posterior import INFINITE_SCORE

UNFOUND = "the dominant state was not found"
_LOOSE_ENDS = {
    "freezing": "a state freezes or melts, but its other form was not found",
    "lost": "a curve of solutions could not be followed further",
}
_ALIKE = 1e-3  # in R, q and the field's size, between two states that continue one another


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transition:
    """A value of α at which the students change in kind.

    Attributes:
        kind: "capacity", "first-order", "spinodal", "instability", "zero-entropy" or "recovery".
        alpha: Where it happens.
        overlap_below: The teacher overlap R just below. At a spinodal it is that of the state that ends there, and
            is NaN on the side where that state does not exist.
        overlap_above: R just above.
        error_below: The generalization error just below.
        error_above: The generalization error just above.
    """

    kind: str
    alpha: float
    overlap_below: float
    overlap_above: float
    error_below: float
    error_above: float


def event_at(kind: str, alpha: float, below: State | None, above: State | None) -> Transition:
    """An event, with the states on its two sides."""
    fields = {
        f"{short}_{where}": math.nan if side is None else side[name]
        for short, name in (("overlap", "teacher_overlap"), ("error", "generalization_error"))
        for where, side in (("below", below), ("above", above))
    }
    return Transition(kind=kind, alpha=alpha, **fields)


def _alike(first: State, second: State) -> bool:
    return not any(
        abs(first[name] - second[name]) > _ALIKE for name in ("teacher_overlap", "self_overlap", "field_norm")
    )


def _meet(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=3 * NEAR)


def spinodals(pieces: list[Piece], dominant: list[Span], doubts: list[Doubt]) -> Iterator[Transition]:
    """The ends of stable pieces that no other stable piece carries on from.

    A state that never dominates, and whose replicon is negative where it ends, belongs to the ansatz alone.
    """
    ends = [(piece, side, (piece.low, piece.high)[side]) for piece in pieces for side in (0, 1)]
    for piece, side, alpha in ends:
        if (ending := piece.endings[side]) in ("open", "rival"):
            continue
        state = piece.state(alpha)
        joined = [
            (other, its_side)
            for other, its_side, at in ends
            if other is not piece and _meet(at, alpha) and _alike(other.state(at), state)
        ]
        carried_on = any(other.stable and its_side != side for other, its_side in joined)
        artefact = state["replicon"] < -1e-6 and not any(span.piece is piece for span in dominant)
        if not joined and ending != "fold":
            doubts.append(Doubt(alpha, alpha, _LOOSE_ENDS[ending]))
        elif piece.stable and not carried_on and not artefact:
            yield event_at("spinodal", alpha, *((state, None) if side else (None, state)))


def instabilities(span: Span, doubts: list[Doubt]) -> Iterator[Transition]:
    """Where the replicon changes sign within a span."""
    piece = span.piece
    signs = [(alpha, piece.state(alpha)["replicon"]) for alpha in piece.nodes(span.low, span.high)]
    for (low, before), (high, after) in itertools.pairwise(pair for pair in signs if not math.isnan(pair[1])):
        if (before > 0) != (after > 0):
            try:
                alpha = root_between(lambda alpha: piece.state(alpha)["replicon"], low, high)
            except LostCurveError:
                doubts.append(Doubt(low, high, "an instability could not be located"))
            else:
                yield event_at("instability", alpha, piece.state(alpha), piece.state(alpha))


def capacities(limits: list[tuple[Limit, State]], dominant: list[Span]) -> Iterator[Transition]:
    """Each capacity, and the instability that comes with it if replica symmetry holds on one side alone."""
    for limit, critical in limits:
        yield event_at("capacity", limit.alpha, critical, None if limit.final else critical)
        sides = [span.piece.state(end) for span in dominant for end in span[2:] if _meet(end, limit.alpha)]
        if len(sides) == 2 and (sides[0]["replicon"] > 0) != (sides[1]["replicon"] > 0):
            yield event_at("instability", limit.alpha, critical, critical)


def handovers(dominant: list[Span], limits: list[Limit], doubts: list[Doubt]) -> Iterator[Transition]:
    """What happens where one dominant span follows another: a jump, freezing, or nothing to speak of."""
    for first, second in itertools.pairwise(dominant):
        if not _meet(first.high, second.low):
            continue
        if any(_meet(first.high, limit.alpha) for limit in limits):
            continue
        below, above = first.piece.state(first.high), second.piece.state(second.low)
        if _alike(below, above):
            if {first.piece.phase, second.piece.phase} == {"ordinary", "frozen"}:
                liquid = below if first.piece.phase == "ordinary" else above
                yield event_at("zero-entropy", liquid.alpha, liquid, liquid)
        elif above.score == INFINITE_SCORE or abs(below.score - above.score) < 10 * NEAR * (1 + abs(below.score)):
            yield event_at("first-order", first.high, below, above)
        else:
            # The score of the true dominant state is continuous, so the side with the lower one lacks a state.
            lacking = first if below.score < above.score else second
            doubts.append(Doubt(lacking.low, lacking.high, UNFOUND))
