"""The minimum of Σ V(A J + b) + ridge · J²/2 + lasso · |J|, by a primal-dual Newton method.

Every corner |x|, of V or of the lasso, is rounded to √(x² + μ²), and μ is lowered in stages. The corner's slope is
carried as an unknown of its own, which lets a few steps serve each stage however sharp the corner has become.
"""

from typing import NamedTuple

import numpy as np

from jaxreplica.simulation.free.costs import Cost


class Stage(NamedTuple):
    """One problem on the way: its penalties, its μ, and the relative length of the step at which it is solved."""

    ridge: float
    lasso: float
    rounding: float
    tolerance: float


class _Corners(NamedTuple):
    """Σ height · |x|, rounded. A `pull` is the running estimate of the slope of each rounded |x|."""

    x: np.ndarray
    height: np.ndarray | float
    rounding: float

    @property
    def radius(self) -> np.ndarray:
        return np.hypot(self.x, self.rounding)

    @property
    def excess(self) -> np.ndarray:
        """What rounding adds to each, written without a subtraction."""
        return self.height * self.rounding**2 / (self.radius + np.abs(self.x))

    @property
    def excess_slope(self) -> np.ndarray:
        return -np.sign(self.x) * self.excess / self.radius

    def stiffness(self, pull: np.ndarray) -> np.ndarray:
        radius = self.radius
        return (self.rounding**2 / (radius + np.abs(self.x)) + (np.abs(self.x) - pull * self.x)) / radius**2

    def pull_after(self, pull: np.ndarray, change: np.ndarray) -> np.ndarray:
        return np.clip(self.x / self.radius + self.stiffness(pull) * change, -1, 1)


class Minimiser:
    """Holds the weights from one stage to the next. They start at 0."""

    def __init__(self, matrix: np.ndarray, offset: np.ndarray | float, cost: Cost, limit: int) -> None:
        self.matrix, self.offset, self.cost, self.limit = matrix, offset, cost, limit
        self.weights, self.steps = np.zeros(matrix.shape[1]), 0
        self._pulls = np.zeros((cost.corners.size, len(matrix))), np.zeros_like(self.weights)

    def _evaluate(self, weights: np.ndarray, stage: Stage) -> tuple[float, float, np.ndarray, _Corners, _Corners]:
        """The rounded energy, the size of its terms, V with its derivatives, and the corners of V and of the lasso."""
        places = self.cost.off_corners(self.matrix @ weights + self.offset)
        table = self.cost(places)
        own = _Corners(places - self.cost.corners[:, None], self.cost.rises[:, None] / 2, stage.rounding)
        lasso = _Corners(weights, stage.lasso, stage.rounding)
        rest = own.excess.sum() + stage.lasso * lasso.radius.sum() + stage.ridge * weights @ weights / 2
        return table[0].sum() + rest, np.abs(table[0]).sum() + np.abs(table[1]).sum() + rest, table, own, lasso

    def _direction(self, gradient: np.ndarray, curvatures: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Newton's step. If the Hessian is not positive, V's concave parts are left out, and then a shift is added."""
        from scipy.linalg import LinAlgError, cho_factor, cho_solve

        def gram(factors: np.ndarray) -> np.ndarray:
            rows = self.matrix[factors > 0] * np.sqrt(factors[factors > 0, None])
            return rows.T @ rows

        convex = gram(curvatures) + np.diag(diagonal)
        shifted = (convex + np.diag(np.diag(convex) * shift + 1e-30) for shift in (0.0, 1e-13, 1e-8))
        for hessians in ([convex - gram(-curvatures)] if (curvatures < 0).any() else [], shifted):
            for hessian in hessians:
                try:
                    return -cho_solve(cho_factor(hessian, check_finite=False), gradient, check_finite=False)
                except LinAlgError:
                    continue
        return np.full_like(gradient, np.nan)

    def settle(self, stage: Stage) -> bool:
        """Go to the minimum of one stage, and say whether it was reached."""
        state = self._evaluate(self.weights, stage)
        while self.steps < self.limit:
            self.steps += 1
            (energy, size, (_, slopes, curvatures), own, lasso), weights = state, self.weights
            gradient = (slopes + own.excess_slope.sum(0)) @ self.matrix
            gradient += stage.ridge * weights + stage.lasso * weights / lasso.radius
            step = self._direction(
                gradient,
                curvatures + (own.height * own.stiffness(self._pulls[0])).sum(0),
                stage.ridge + stage.lasso * lasso.stiffness(self._pulls[1]),
            )
            for share in 0.5 ** np.arange(60):
                state = self._evaluate(weights + share * step, stage)
                if state[0] <= energy + 1e-4 * share * (gradient @ step) + 1e-15 * size:
                    break
            else:
                return False
            self.weights = weights + share * step
            self._pulls = own.pull_after(self._pulls[0], self.matrix @ step), lasso.pull_after(self._pulls[1], step)
            # A corner that the weights are about to leave shortens the step too, so its slope must have settled.
            corners = [state[3], state[4]] if stage.lasso else [state[3]]
            lag = max(
                np.abs(c.x / c.radius - pull).max(initial=0) for c, pull in zip(corners, self._pulls, strict=False)
            )
            if np.linalg.norm(step) <= stage.tolerance * (np.linalg.norm(self.weights) + 1e-6) and lag < 0.1:
                return True
        return False
