"""The segments of the Bayes rule for a prior. Its theory has one coordinate z, and α is an explicit function of it.

Near perfect recovery α all but stops changing with z, where continuation would take the curve to have ended.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize_scalar

from jaxreplica.numerics.status import Status
from jaxreplica.phases.equations import FINENESS, BranchEquations
from jaxreplica.phases.segments import Ending, Segment, State, root_between

_LEVEL = 1e-8  # a slope of ln α below this has no sign
_TOLERANCE = 1e-7  # how far a finer quadrature may move ln α
_BESIDE_FOLD = 1e-9


class _Curve:
    """All the solutions: ln α as a function of z. They are stable where it rises."""

    def __init__(self, equations: BranchEquations) -> None:
        self._equations, self.at = equations, functools.cache(self._at)

    def _at(self, z: float, fineness: float = FINENESS) -> tuple[float, float]:
        """ln α and its slope."""
        (residual,), ((by_z, by_level),) = self._equations(np.array([z, 0.0]), fineness)
        return -residual / by_level, -by_z / by_level

    def state(self, z: float, alpha: float) -> State:
        state, residual = self._equations.observe([z], alpha), abs(self.at(z, 1.5 * FINENESS)[0] - math.log(alpha))
        status = Status.CONVERGED if residual < _TOLERANCE else Status.INACCURATE_QUADRATURE
        finite = math.isfinite(residual + state.score + state["generalization_error"])
        return state._replace(residual=residual, status=status if finite else Status.NOT_FINITE)

    def nodes(self, axis: np.ndarray) -> list[float]:
        """A grid in z, with the bottom of each dip in the slope: two folds may lie closer than the spacing."""
        grid = [z for z in axis.tolist() if math.isfinite(sum(self.at(z)))]
        slopes = np.array([self.at(z)[1] for z in grid])
        middle = slopes[1:-1]
        dips = np.flatnonzero((middle < slopes[:-2]) & (middle < slopes[2:]) & (middle > _LEVEL) & (middle < 0.1))
        bottoms = (minimize_scalar(lambda z: self.at(z)[1], bounds=grid[i : i + 3 : 2], method="bounded") for i in dips)
        return sorted([*grid, *(float(bottom.x) for bottom in bottoms)])  # pyright: ignore[reportAttributeAccessIssue]

    def folds(self, nodes: list[float]) -> Iterator[float]:
        for first, second in itertools.pairwise(z for z in nodes if abs(self.at(z)[1]) > _LEVEL):
            if self.at(first)[1] * self.at(second)[1] < 0:
                yield root_between(lambda z: self.at(z)[1], first, second)


def _segment(curve: _Curve, nodes: list[float], endings: list[Ending], window: tuple[float, float]) -> Segment | None:
    if not (stable := curve.at(nodes[-1])[0] > curve.at(nodes[0])[0]):
        nodes, endings = nodes[::-1], endings[::-1]
    levels = np.maximum.accumulate([curve.at(z)[0] for z in nodes])
    alphas = np.exp(levels.clip(-700, 700))
    low, high = max(alphas[0], window[0]), min(alphas[-1], window[1])
    if high <= low * (1 + 1e-11):
        return None

    def solution(alpha: float, least: float = -math.inf) -> State:
        level = max(math.log(alpha), least)
        index = int(np.clip(np.searchsorted(levels, level), 1, len(levels) - 1))
        misses = {z: curve.at(z)[0] - level for z in nodes[index - 1 : index + 1]}
        if math.prod(misses.values()) >= 0:
            return curve.state(min(misses, key=lambda z: abs(misses[z])), alpha)
        return curve.state(root_between(lambda z: curve.at(z)[0] - level, *sorted(misses)), alpha)

    # Perfect recovery begins at a fold that is itself perfect but for the floors under the variances.
    perfect = stable and solution(low)["mean_squared_error"] < 1e-12 and solution(high)["mean_squared_error"] < 1e-20
    state = functools.cache(functools.partial(solution, least=levels[0] + _BESIDE_FOLD if perfect else -math.inf))
    kept = (endings[0] if low == alphas[0] else "open", endings[1] if high == alphas[-1] else "open")
    # Near perfect recovery, α all but stops changing with z.
    apart = alphas[np.unique(levels.round(3), return_index=True)[1]]
    resolving = np.array([low, *apart[(apart > low * 1.0001) & (apart < high / 1.0001)], high])
    return Segment("perfect" if perfect else "ordinary", stable, resolving, state, kept, posterior=True)


def posterior_segments(equations: BranchEquations, axis: np.ndarray) -> list[Segment]:
    """Every solution within the window of α, from a grid in z."""
    curve, window = _Curve(equations), equations.window
    if len(nodes := curve.nodes(axis)) < 2:
        return []
    cuts: list[tuple[float, Ending]] = [(z, "fold") for z in curve.folds(nodes)]
    cuts = [(nodes[0], "lost"), *cuts, (nodes[-1], "lost")]
    segments = (
        _segment(curve, [first, *(z for z in nodes if first < z < last), last], [start, end], window)
        for (first, start), (last, end) in itertools.pairwise(cuts)
    )
    return [segment for segment in segments if segment is not None]
