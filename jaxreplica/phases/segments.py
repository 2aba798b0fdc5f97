"""Segments of solutions along α, which every kind of model is reduced to, and which of them is dominant."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

from jaxreplica.numerics.status import Status
from jaxreplica.saddle.solution import Observables

NEAR = 1e-5
"""The relative distance in α within which the ends of two segments meet."""

CORNERS = {"perfect": 1.0, "opposite": -1.0}
"""The phases at the two ends of the range of R."""

Ending = Literal["open", "fold", "freezing", "rival", "lost"]
"""Why a segment ends: it leaves its theory's range, turns, has no entropy left, meets a lower minimum in q, or could
not be followed, as at a corner."""


class State(NamedTuple):
    """One solution. Of the stable ones at an α, the dominant has the greatest `score`."""

    alpha: float
    fields: Observables
    score: float
    residual: float = 0.0
    iterations: int = 0
    status: Status = Status.CONVERGED
    order_parameters: Mapping[str, np.ndarray] = MappingProxyType({})
    root: tuple[Any, np.ndarray] | None = None  # its theory and coordinates, if it was traced

    def __getitem__(self, name: str) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        return float(getattr(self.fields, name))


@dataclasses.dataclass(frozen=True, eq=False)
class Segment:
    """A stretch of one solution on which α grows and local stability does not change.

    Attributes:
        phase: "ordinary", or for Ising weights also "frozen", "perfect" (J = T) or "opposite" (J = −T).
        stable: Whether it is a local maximum of φ in R, and a minimum in q.
        alphas: Rising values of α, ends included, that resolve the segment.
        state: The solution at any α between the ends.
        endings: Why it ends where it does, below and above.
        eligible: Whether it can be dominant if it is stable, because no minimum in q lies lower.
        cusp: Whether φ has a cusp there, which makes it a state whatever lies beside it.
        posterior: Whether its students are the posterior's, whose replica symmetry always holds.
    """

    phase: str
    stable: bool
    alphas: np.ndarray
    state: Callable[[float], State]
    endings: tuple[Ending, Ending] = ("open", "open")
    eligible: bool = True
    cusp: bool = False
    posterior: bool = False

    @property
    def low(self) -> float:
        return float(self.alphas[0])

    @property
    def high(self) -> float:
        return float(self.alphas[-1])

    def nearest(self, alpha: float) -> State:
        """The state at α, or at the end that is nearest to it."""
        return self.state(min(max(alpha, self.low), self.high))

    def nodes(self, low: float, high: float) -> list[float]:
        """`low`, the resolving values of α that lie between, and `high`."""
        return [low, *self.alphas[(self.alphas > low) & (self.alphas < high)].tolist(), high]


class Unresolved(NamedTuple):
    """A range of α in which something could not be located, and why."""

    low: float
    high: float
    reason: str

    def __str__(self) -> str:
        low, high = f"{self.low:.6g}", f"{self.high:.6g}"
        return f"{self.reason} " + (f"at alpha = {low}" if low == high else f"for alpha in [{low}, {high}]")


class LostCurveError(ArithmeticError):
    """Newton's method failed on a curve that it had already followed."""


def root_between(function: Callable[[float], float], low: float, high: float) -> float:
    """Where a function changes sign, to rounding error. It may jump there, even to infinity."""

    def bounded(x: float) -> float:
        if math.isnan(value := function(x)):
            raise LostCurveError
        return min(max(value, -1e3), 1e3)

    return float(scipy.optimize.brentq(bounded, low, high, xtol=1e-14, rtol=1e-13, maxiter=300))  # pyright: ignore[reportArgumentType]


def geometric(low: float, high: float) -> np.ndarray:
    """Values of α that are at most 10% apart."""
    return np.geomspace(low, high, 3 + int(10 * math.log(high / low)))


class Span(NamedTuple):
    """A range of α in which a segment is "dominant", "metastable" or "unstable"."""

    segment: Segment
    kind: str
    low: float
    high: float


def _ties(first: Segment, second: Segment) -> Iterator[float]:
    """Where two segments have the same score."""
    low, high = max(first.low, second.low), min(first.high, second.high)
    if high < low * (1 + NEAR):  # they only meet
        return

    def lead(alpha: float) -> float:
        return first.state(alpha).score - second.state(alpha).score

    def rough(segment: Segment) -> tuple[np.ndarray, np.ndarray]:
        """The score interpolated between the segment's own nodes, and a generous bound on the error of that."""
        own = segment.nodes(low, high)
        scores = np.array([segment.state(alpha).score for alpha in own])
        rises = np.abs(np.diff(scores))[np.clip(np.searchsorted(own, nodes) - 1, 0, len(own) - 2)]
        return np.interp(nodes, own, scores), np.where(np.isin(nodes, own), 0.0, rises + 1e-3)

    nodes = sorted({*first.nodes(low, high), *second.nodes(low, high)})
    (ahead, error), (behind, other_error) = rough(first), rough(second)
    clear = np.abs(ahead - behind) > error + other_error
    signs = np.sign(
        [guess if sure else lead(alpha) for alpha, guess, sure in zip(nodes, ahead - behind, clear, strict=True)]
    )
    for index in np.flatnonzero((signs[:-1] * signs[1:] < 0) | (signs[1:] == 0)):
        yield root_between(lead, nodes[index], nodes[index + 1])


def _kinds(segments: list[Segment], alpha: float) -> dict[Segment, str]:
    present = [segment for segment in segments if segment.low <= alpha <= segment.high]
    kinds = {segment: "metastable" if segment.stable else "unstable" for segment in present}
    stable = [segment for segment in present if segment.stable and segment.eligible]
    for corner in (segment for segment in present if segment.phase in CORNERS and not segment.cusp):
        # Maxima and minima of φ(R) alternate. So an end of the range is a state only if the next solution is not.
        side = CORNERS[corner.phase]
        others = [segment for segment in present if segment.phase not in CORNERS]
        others = others or [segment for segment in present if segment.state(alpha).score > corner.state(alpha).score]
        if others and max(others, key=lambda segment, side=side: side * segment.state(alpha)["teacher_overlap"]).stable:
            del kinds[corner]
    if stable:
        kinds[max(stable, key=lambda segment: segment.state(alpha).score if len(stable) > 1 else 0.0)] = "dominant"
    return kinds


def rank(segments: list[Segment]) -> list[Span]:
    """Split the segments where their kinds change. Spans come in the order of their lower ends."""
    stable = [segment for segment in segments if segment.stable and segment.eligible]
    ties = {alpha for pair in itertools.combinations(stable, 2) for alpha in _ties(*pair)}
    edges = sorted(ties | {end for segment in segments for end in (segment.low, segment.high)})
    spans: list[Span] = []
    latest: dict[Segment, int] = {}
    for low, high in itertools.pairwise(edges):
        # In a sliver, such as the gap between a liquid and its frozen form, every segment stays as it was.
        if high < low * (1 + NEAR) and high - low < (edges[-1] - edges[0]) / len(edges):
            continue
        for segment, kind in _kinds(segments, math.sqrt(low * high)).items():
            last = spans[latest[segment]] if segment in latest else None
            if last is not None and last.kind == kind and low < last.high * (1 + 10 * NEAR):
                spans[latest[segment]] = last._replace(high=high)
            else:
                latest[segment] = len(spans)
                spans.append(Span(segment, kind, low, high))
    return [_closed(span, ties) for span in spans]


def _closed(span: Span, ties: set[float]) -> Span:
    """The span with the slivers that were left out before its segment's own ends."""
    low, high, segment = span.low, span.high, span.segment
    low = segment.low if low not in ties and low < segment.low * (1 + 2 * NEAR) else low
    return span._replace(
        low=low, high=segment.high if high not in ties and segment.high < high * (1 + 2 * NEAR) else high
    )
