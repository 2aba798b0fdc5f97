"""The pieces of the Bayes rule for a prior. Its theory has one coordinate z, and α is an explicit function of it."""

import functools
import itertools
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.optimize import minimize_scalar

from jaxreplica.models import Model
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.phases import programs
from jaxreplica.phases.pieces import Ending, Piece, State, root_between
from jaxreplica.solver.free_norm import prior_of
from jaxreplica.theory.base import Observables
from jaxreplica.theory.posterior import PosteriorMean

_SPACING = 0.1
_REACH = (-20.0, 48.0)  # of z − ½ ln α. The far end lies past the floors that make perfect recovery a root.
_LEVEL = 1e-8  # a slope of ln α below this has no sign
_TOLERANCE = 1e-7  # how far a finer quadrature may move ln α
_BESIDE_FOLD = 1e-9


def _observe(theory: PosteriorMean, place: Array) -> Array:
    theory = PosteriorMean(theory.teacher, theory.prior, jnp.exp(place[1]))
    fields, score = theory.fields_and_score(place[:1], Quadrature(jnp.float64(programs.FINENESS)))
    return jnp.stack([jnp.asarray(field, jnp.float64) for field in (*fields, score)])


class _Curve:
    """All the solutions: ln α as a function of z. They are stable where it rises."""

    def __init__(self, model: Model) -> None:
        theory = PosteriorMean(model.teacher, prior_of(model), np.float64(1.0))  # pyright: ignore[reportArgumentType]
        self._linearise = programs.bind(programs.linearise, theory)
        self._observe = programs.bind(_observe, theory)
        self.at = functools.cache(self._at)

    def _at(self, z: float, fineness: float = programs.FINENESS) -> tuple[float, float]:
        """ln α and its slope."""
        by_z, by_level, residual = np.asarray(self._linearise(np.array([z, 0.0]), np.float64(fineness)))[0]
        return -residual / by_level, -by_z / by_level

    def state(self, z: float, alpha: float) -> State:
        *fields, score = np.asarray(self._observe(np.array([z, math.log(alpha)]))).tolist()
        residual, status = abs(self.at(z, 1.5 * programs.FINENESS)[0] - math.log(alpha)), Status.CONVERGED
        if not residual < _TOLERANCE or not math.isfinite(score + fields[0]):
            status = Status.INACCURATE_QUADRATURE if math.isfinite(residual + score + fields[0]) else Status.NOT_FINITE
        return State(alpha, Observables(*fields), score, residual, 0, status)

    def nodes(self, window: tuple[float, float]) -> list[float]:
        """A grid in z, with the bottom of each dip in the slope: two folds may lie closer than the spacing."""
        first, last = np.log(window) / 2 + _REACH
        grid = np.arange(first, last, _SPACING).tolist()
        grid = [z for z in grid if math.isfinite(sum(self.at(z)))]
        slopes = np.array([self.at(z)[1] for z in grid])
        middle = slopes[1:-1]
        dips = np.flatnonzero((middle < slopes[:-2]) & (middle < slopes[2:]) & (middle > _LEVEL) & (middle < 0.1))
        bottoms = (minimize_scalar(lambda z: self.at(z)[1], bounds=grid[i : i + 3 : 2], method="bounded") for i in dips)
        return sorted([*grid, *(float(bottom.x) for bottom in bottoms)])  # pyright: ignore[reportAttributeAccessIssue]

    def folds(self, nodes: list[float]) -> Iterator[float]:
        for first, second in itertools.pairwise(z for z in nodes if abs(self.at(z)[1]) > _LEVEL):
            if self.at(first)[1] * self.at(second)[1] < 0:
                yield root_between(lambda z: self.at(z)[1], first, second)


def _piece(curve: _Curve, nodes: list[float], endings: list[Ending], window: tuple[float, float]) -> Piece | None:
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
    return Piece("perfect" if perfect else "ordinary", stable, resolving, state, kept)


def posterior_pieces(model: Model, window: tuple[float, float]) -> list[Piece]:
    """Every solution within a window of α."""
    curve = _Curve(model)
    if len(nodes := curve.nodes(window)) < 2:
        return []
    cuts: list[tuple[float, Ending]] = [(z, "fold") for z in curve.folds(nodes)]
    cuts = [(nodes[0], "lost"), *cuts, (nodes[-1], "lost")]
    pieces = (
        _piece(curve, [first, *(z for z in nodes if first < z < last), last], [start, end], window)
        for (first, start), (last, end) in itertools.pairwise(cuts)
    )
    return [piece for piece in pieces if piece is not None]
