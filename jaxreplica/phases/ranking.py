"""Which piece is dominant at each α, by the pieces' own scores."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreplica.phases.corners import CORNERS
from jaxreplica.phases.pieces import NEAR, Piece, root_between


class Span(NamedTuple):
    """A range of α in which a piece is "dominant", "metastable" or "unstable"."""

    piece: Piece
    kind: str
    low: float
    high: float


def _ties(first: Piece, second: Piece) -> Iterator[float]:
    """Where two pieces have the same score."""
    low, high = max(first.low, second.low), min(first.high, second.high)
    if high < low * (1 + NEAR):  # they only meet
        return

    def lead(alpha: float) -> float:
        return first.state(alpha).score - second.state(alpha).score

    def rough(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """The score interpolated between the piece's own nodes, and a generous bound on the error of that."""
        own = piece.nodes(low, high)
        scores = np.array([piece.state(alpha).score for alpha in own])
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


def _kinds(pieces: list[Piece], alpha: float) -> dict[Piece, str]:
    present = [piece for piece in pieces if piece.low <= alpha <= piece.high]
    kinds = {piece: "metastable" if piece.stable else "unstable" for piece in present}
    stable = [piece for piece in present if piece.stable and piece.eligible]
    for corner in (piece for piece in present if piece.phase in CORNERS and not piece.cusp):
        # Maxima and minima of φ(R) alternate. So an end of the range is a state only if the next solution is not.
        side = CORNERS[corner.phase]
        others = [piece for piece in present if piece.phase not in CORNERS]
        others = others or [piece for piece in present if piece.state(alpha).score > corner.state(alpha).score]
        if others and max(others, key=lambda piece, side=side: side * piece.state(alpha)["teacher_overlap"]).stable:
            del kinds[corner]
    if stable:
        kinds[max(stable, key=lambda piece: piece.state(alpha).score if len(stable) > 1 else 0.0)] = "dominant"
    return kinds


def rank(pieces: list[Piece]) -> list[Span]:
    """Split the pieces where their kinds change. Spans come in the order of their lower ends."""
    stable = [piece for piece in pieces if piece.stable and piece.eligible]
    ties = {alpha for pair in itertools.combinations(stable, 2) for alpha in _ties(*pair)}
    edges = sorted(ties | {end for piece in pieces for end in (piece.low, piece.high)})
    spans: list[Span] = []
    latest: dict[Piece, int] = {}
    for low, high in itertools.pairwise(edges):
        # In a sliver, such as the gap between a liquid and its frozen form, every piece stays as it was.
        if high < low * (1 + NEAR) and high - low < (edges[-1] - edges[0]) / len(edges):
            continue
        for piece, kind in _kinds(pieces, math.sqrt(low * high)).items():
            last = spans[latest[piece]] if piece in latest else None
            if last is not None and last.kind == kind and low < last.high * (1 + 10 * NEAR):
                spans[latest[piece]] = last._replace(high=high)
            else:
                latest[piece] = len(spans)
                spans.append(Span(piece, kind, low, high))
    return [_closed(span, ties) for span in spans]


def _closed(span: Span, ties: set[float]) -> Span:
    """The span with the slivers that were left out before its piece's own ends."""
    low, high, piece = span.low, span.high, span.piece
    low = piece.low if low not in ties and low < piece.low * (1 + 2 * NEAR) else low
    return span._replace(low=low, high=piece.high if high not in ties and piece.high < high * (1 + 2 * NEAR) else high)
