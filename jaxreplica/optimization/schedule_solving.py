"""Solve a model whose examples came with a mixture of thresholds. One compiled program serves every schedule."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.model import validate
from jaxreplica.models.rules import Annealed, Bayes, CommitteeQueries, HebbQueries, Optimal
from jaxreplica.models.schedules import ThresholdMixture, check_schedulable
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.optimization.schedule_shapes import Mixture
from jaxreplica.solver import Solution, Solver, Status, solve

_LEAST_WIDTH = 16


class Lesson(NamedTuple):
    """A solution on the host, with the derivatives of its generalization error in the mixture's numbers."""

    solution: Solution
    by_threshold: np.ndarray
    by_share: np.ndarray

    @property
    def error(self) -> float:
        return float(self.solution.generalization_error)


@eqx.filter_jit
@eqx.filter_grad(has_aux=True)
def _solve(mixture: tuple[ArrayLike, ...], model: Model, alpha: ArrayLike, solver: Solver) -> tuple[Array, Solution]:
    taught = eqx.tree_at(lambda model: model.teacher, model, ThresholdMixture(model.teacher, *mixture))  # pyright: ignore
    solution = solve(taught, alpha, solver=solver)
    return solution.generalization_error, solution


@dataclasses.dataclass(frozen=True)
class Course:
    """A model to be taught up to a horizon."""

    model: Model
    horizon: float
    solver: Solver

    @staticmethod
    def of(model: Model, horizon: Any, solver: Solver) -> "Course":
        """Check what a user gave."""
        validate(model)
        if not isinstance(solver, Solver):
            raise TypeError(f"solver must be a Solver, got {solver!r:.60}")
        if is_traced((model, horizon)):
            raise TypeError("schedules need concrete numbers: under jit, vmap or grad, solve with a ThresholdMixture")
        if np.ndim(horizon) or np.asarray(horizon).dtype.kind not in "iuf" or not 0 < horizon < np.inf:
            raise ValueError(f"horizon must be one number in (0, inf), got {horizon!r:.60}")
        check_schedulable(model.teacher)
        if isinstance(model.rule, HebbQueries | CommitteeQueries):
            raise ValueError(f"{type(model.rule).__name__} chooses its own questions, so it has no use for a schedule")
        if isinstance(model.rule, Bayes | Optimal):
            raise ValueError(f"the {type(model.rule).__name__} rule has no theory with selection_threshold")
        return Course(model, float(PARAMETERS["alpha"].convert(horizon)), solver)

    def require_linear(self) -> None:
        """Raise ValueError unless a schedule that varies acts as the mixture of its thresholds."""
        if isinstance(self.model.rule, Annealed):
            raise ValueError("annealed learning has a theory here only for a constant threshold")

    def teach(self, thresholds: np.ndarray, shares: np.ndarray, alpha: float) -> Lesson:
        """The student after α examples of this mixture."""
        count = len(thresholds)
        spare = (0, max(_LEAST_WIDTH, 1 << (count - 1).bit_length()) - count)
        padded = np.pad(thresholds, spare, mode="edge"), np.pad(shares, spare)
        with jax.disable_jit(False):  # a line search runs step by step, but the solver must not
            slopes, solution = jax.device_get(_solve(padded, self.model, np.asarray(alpha, float), self.solver))
        return Lesson(solution, slopes[0][:count], slopes[1][:count])

    def settle(self, mixtures: Iterable[Mixture], alpha: float) -> Solution:
        """The solution for the first mixture that is exact or agrees with the one before."""
        previous, solution = None, None
        for thresholds, shares, exact in mixtures:
            if np.ptp(thresholds[shares > 0]) > 0:
                self.require_linear()
            solution = self.teach(thresholds, shares, alpha).solution
            if exact or not solution.converged or (previous is not None and self._agree(previous, solution)):
                return solution
            previous = solution
        blank = jax.tree.map(lambda field: np.full_like(field, np.nan if field.dtype.kind == "f" else 0), solution)
        return eqx.tree_at(lambda own: own.status, blank, np.asarray(Status.INACCURATE_QUADRATURE, np.int32))

    def _agree(self, first: Solution, second: Solution) -> bool:
        fields = ("generalization_error", "training_error", "self_overlap", "free_entropy", "energy")
        values = ([getattr(solution, field) for field in fields] for solution in (first, second))
        return np.allclose(*values, rtol=10 * self.solver.tolerance, atol=1e-12, equal_nan=True)  # pyright: ignore
