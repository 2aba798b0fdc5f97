"""Quadrature rules that are fitted, on the host, to a function that nobody has described."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

_MOST_PANELS = 4096


def _clenshaw_curtis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in [0, 1] and their weights. They include both ends, so a jump cannot hide beside one."""
    points = -np.cos(np.linspace(0, np.pi, count))
    moments = [0.0 if degree % 2 else 1 / (1 - degree**2) for degree in range(count)]
    return (1 + points) / 2, np.linalg.solve(chebvander(points, count - 1).T, moments)


_POINTS, _WEIGHTS = _clenshaw_curtis(9)
_COARSE_WEIGHTS = _clenshaw_curtis(5)[1]


class Panel(NamedTuple):
    """A function's values at the nine Clenshaw–Curtis points of an interval."""

    left: float
    right: float
    values: np.ndarray

    @staticmethod
    def of(function: Callable[[float], float], left: float, right: float) -> "Panel":
        points = np.clip(left + (right - left) * _POINTS, left, right)
        return Panel(left, right, np.array([function(point) for point in points.tolist()]))

    @property
    def weights(self) -> np.ndarray:
        return (self.right - self.left) * _WEIGHTS

    @property
    def integral(self) -> float:
        return float(self.weights @ self.values)

    @property
    def error(self) -> float:
        """The distance to the rule on every other point."""
        return abs(self.integral - (self.right - self.left) * float(_COARSE_WEIGHTS @ self.values[::2]))


def refine_panels(function: Callable[[float], float], edges: Sequence[float], tolerance: float) -> list[Panel] | None:
    """Halve panels until each one's error is below this share of the whole integral. It finds kinks and jumps.

    Returns:
        The panels in order, or None if the function is NaN somewhere or too rough.
    """
    pending = [Panel.of(function, left, right) for left, right in pairwise(edges)][::-1]
    finished, total = [], sum(abs(panel.integral) for panel in pending)
    while pending:
        panel = pending.pop()
        if not np.isfinite(total) or len(finished) + len(pending) > _MOST_PANELS:
            return None
        if panel.error <= tolerance * total:
            finished.append(panel)
        else:
            middle = (panel.left + panel.right) / 2
            halves = [Panel.of(function, middle, panel.right), Panel.of(function, panel.left, middle)]
            total += sum(abs(half.integral) for half in halves) - abs(panel.integral)
            pending += halves
    return finished


def compress(points: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss rule of a discrete distribution: at most `count` points with the same first 2·count moments."""
    basis, diagonal, beside = [np.sqrt(weights / weights.sum())], [], []
    while True:  # Lanczos's iteration, orthogonalised twice
        vector, known = points * basis[-1], np.array(basis)
        diagonal.append(vector @ basis[-1])
        for _ in range(2):
            vector = vector - (known @ vector) @ known
        length = np.linalg.norm(vector)
        if len(basis) == count or length <= 1e-10 * np.abs(points).max():
            break
        beside.append(length)
        basis.append(vector / length)
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    return np.clip(nodes, points.min(), points.max()), vectors[0] ** 2
