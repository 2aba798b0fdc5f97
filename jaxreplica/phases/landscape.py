"""Everything that is known of one model over a range of α."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreplica.models import PARAMETERS, FreeWeights, LinearTeacher, Model
from jaxreplica.models.losses import AbstractResidualLoss
from jaxreplica.models.model import located, validate
from jaxreplica.models.parameters import in_range
from jaxreplica.models.rules import Bayes
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.numerics.status import Status
from jaxreplica.phases import events
from jaxreplica.phases.corners import CORNERS
from jaxreplica.phases.events import UNFOUND, Transition
from jaxreplica.phases.free_norm import cut_at_jumps, free_capacities, free_limits, recoveries
from jaxreplica.phases.gathering import has_rivals, rival_pieces, single_pieces, solved_state
from jaxreplica.phases.limits import Limit, find_limits, loss_of
from jaxreplica.phases.pieces import NEAR, Doubt, LostCurveError, State
from jaxreplica.phases.posteriors import posterior_pieces
from jaxreplica.phases.ranking import Span, rank
from jaxreplica.phases.sheets import known_states
from jaxreplica.theory.capacity import Critical

_LEAST_ALPHA = 1e-4  # stands for α = 0, where ln α is not finite


class Landscape(NamedTuple):
    """The spans and the events within the range, the students at its capacities, and what could not be settled."""

    spans: list[Span]
    events: list[Transition]
    critical: list[State]
    doubts: list[Doubt]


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


def _critical(model: Model, loss: Any, limit: Limit) -> State:
    if not has_rivals(model, loss) or limit.final:
        return solved_state(model, limit.alpha)
    theory = Critical(model.teacher, loss, np.float64(limit.alpha), np.float64(limit.tilt))  # pyright: ignore[reportArgumentType]
    return known_states(theory, cold=True)(limit.alpha)


def _gaps(dominant: list[Span], low: float, high: float) -> Iterator[Doubt]:
    ends = [low, *(end for span in dominant for end in (span.low, span.high)), high]
    for start, end in zip(ends[::2], ends[1::2], strict=True):
        if end > start * (1 + 3 * NEAR):
            yield Doubt(start, end, UNFOUND)


def failures(states: Sequence[State]) -> Iterator[Doubt]:
    """A doubt for each status other than success among some states."""
    for status in sorted({state.status for state in states} - {Status.CONVERGED}):
        alphas = [state.alpha for state in states if state.status == status]
        yield Doubt(min(alphas), max(alphas), f'solutions have the status "{status.label}"')


def _explore(model: Model, low: float, high: float) -> Landscape:
    loss, doubts = loss_of(model), []
    free = isinstance(model.weights, FreeWeights)
    rivals = not free and has_rivals(model, loss)
    # A curve may leave the range and come back, and a frozen one may begin outside it.
    window = (min(low, 0.05) / 2, max(1.5 * high, 4.0))
    if posterior := free and isinstance(model.rule, Bayes):
        limits, pieces = [], posterior_pieces(model, window)
    elif free:
        loss = model.rule if isinstance(model.rule, AbstractResidualLoss) else loss
        limits = free_limits(model, loss, (low, high), doubts)
        pieces = single_pieces(model, (low, high), limits)
        if not loss.convex:
            pieces = [part for piece in pieces for part in cut_at_jumps(piece)]
    elif rivals:
        limits = find_limits(model, loss, window[1])
        pieces = rival_pieces(model, loss, (window[0], window[1] * (1 + len(limits))), limits)
    else:
        limits = find_limits(model, loss, high)
        pieces = single_pieces(model, (low, high), limits)

    spans = rank(pieces)
    dominant = [span for span in spans if span.kind == "dominant"]
    critical = [(limit, _critical(model, loss, limit)) for limit in limits if low <= limit.alpha <= high and not free]
    found = [*events.capacities(critical, dominant), *events.handovers(dominant, limits, doubts)]
    found += events.spinodals(pieces, dominant, doubts)
    if free:
        found += free_capacities(model, limits)
    if isinstance(model.teacher, LinearTeacher) and model.teacher.label_rule()[1].min() == 0:
        found += recoveries(dominant, doubts)
    doubts += _gaps(dominant, low, min([high, *(limit.alpha for limit in limits if limit.final)]))
    if rivals and dominant and dominant[0].piece.phase in CORNERS:
        doubts.append(Doubt(dominant[0].low, dominant[0].high, UNFOUND))

    unfound = {doubt[:2] for doubt in doubts if doubt.reason == UNFOUND}
    spans = [
        Span(
            piece,
            "metastable" if kind == "dominant" and (start, end) in unfound else kind,
            max(start, low),
            min(end, high),
        )
        for piece, kind, start, end in spans
        if start < high and end > low
    ]
    for span in spans:
        if span.kind == "dominant" and not posterior:  # whose replica symmetry always holds
            found += events.instabilities(span, doubts)
        if span.kind != "unstable":
            doubts += failures([span.piece.state(alpha) for alpha in span.piece.nodes(span.low, span.high)])
    return Landscape(
        spans,
        sorted((event for event in found if low <= event.alpha <= high), key=lambda event: event.alpha),
        [state for _, state in critical],
        [Doubt(max(start, low), min(end, high), why) for start, end, why in doubts if start <= high and end >= low],
    )


def explore(model: Model, alpha: Any) -> Landscape:
    """Trace, rank and locate, for a range of α as the user gave it."""
    check_model(model)
    low, high = read_range(alpha)
    try:
        return _explore(located(model), low or min(_LEAST_ALPHA, high / 100), high)
    except LostCurveError as error:
        raise ArithmeticError(
            "a curve of solutions was lost between two of its points: move the parameters slightly"
        ) from error


def warn_of(doubts: Sequence[Doubt], *, context: str = "") -> None:
    """Tell the caller of the public function that called this one what could not be settled."""
    if doubts:
        reasons = "; ".join(dict.fromkeys(map(str, doubts)))
        warnings.warn(f"{context}transitions may be missing: {reasons}", RuntimeWarning, stacklevel=3)


def transitions(model: Model, alpha: tuple[float, float], /) -> list[Transition]:
    """The phase transitions of a model within a range of α, in order, each located by root finding.

    | Kind | Where |
    |---|---|
    | `capacity` | the examples stop fitting a spherical student, or a free one without a penalty |
    | `first-order` | the dominant state jumps |
    | `spinodal` | a locally stable state appears or vanishes |
    | `instability` | the replicon of the dominant state changes sign |
    | `zero-entropy` | the dominant Ising state freezes |
    | `recovery` | the error on real labels reaches 0 without a jump |

    Args:
        model: From `preset`, or a `Model` of your own parts.
        alpha: The range, as (low, high).

    Warns:
        RuntimeWarning: If part of the range could not be settled. The message says where and why.

    Raises:
        ValueError: If the range is not a rising pair of finite numbers from 0 up.
        ArithmeticError: If the equations cannot be followed at all.
    """
    landscape = explore(model, alpha)
    warn_of(landscape.doubts)
    return landscape.events
