"""The excess over the Bayes error, ε/ε_Bayes − 1, and the method of multipliers that minimises its worst value."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike
from scipy.special import log_softmax, logsumexp

from jaxreplica.models import FreeWeights, Model, Prior, Spherical
from jaxreplica.models.rules import Bayes
from jaxreplica.solver import Solver, Status, solve

MEAN_EXCESS, WORST_EXCESS = EXCESSES = ("mean-excess", "worst-excess")
_PERFECT = 1e-12
_LEAST_LOG_SHARE = -25.0  # from which a task that had no say can still come back
_FIRST_WIDTH = 0.2  # of the soft maximum, as a share of the worst excess


def bayes_model(model: Model) -> Model:
    """The best learner of this model's task. Raises `ValueError` if it has no theory."""
    if model.has_own_theory or getattr(model.weights, "inputs", None) is not None:
        raise ValueError("the Bayes error is not known for correlated inputs or for a theory of your own")
    teacher, weights = model.teacher, model.teacher_space
    prior = Prior(means=[-1.0, 1.0], variances=0.0) if weights.discrete else getattr(weights, "prior", None)
    if prior is not None or teacher.real_labels:
        weights = FreeWeights(prior=prior)
    elif hasattr(weights, "prior"):  # only the direction of a Gaussian teacher matters to its labels
        weights = Spherical()
    if teacher.weight_kind is not None:
        teacher = dataclasses.replace(teacher, teacher_weights=None)
    intercept = not (teacher.real_labels or teacher.symmetric)
    return Model(teacher=teacher, weights=weights, rule=Bayes(), intercept=intercept)


def bayes_errors(tasks: Sequence[tuple[Model, float]], solver: Solver) -> np.ndarray:
    """That of each model at its α. Raises `ValueError` unless an excess over each has a meaning."""
    errors = []
    for model, alpha in tasks:
        best = solve(bayes_model(model), alpha, solver=solver)
        if not float(best.generalization_error) > _PERFECT:
            cause = "is 0" if best.converged else f'has the status "{Status(int(best.status)).label}"'
            raise ValueError(f"the Bayes error {cause} at alpha = {alpha:g}, so no excess over it is defined")
        errors.append(float(best.generalization_error))
    return np.array(errors)


class SoftMaximum(NamedTuple):
    """width · ln Σ share · exp(value/width), a smooth stand-in for the greatest of some values.

    After each minimisation the shares become the weights that the values then have in its gradient. They tend to the
    Lagrange multipliers, so the minima tend to that of the greatest value though the width stays finite.
    """

    log_shares: np.ndarray
    width: np.ndarray

    @staticmethod
    def of(excess: np.ndarray) -> "SoftMaximum":
        """That of the first round."""
        return SoftMaximum(np.full(excess.shape, -np.log(excess.size)), np.asarray(_FIRST_WIDTH * _size(excess)))

    def __call__(self, excess: np.ndarray) -> float:
        return float(self.width * logsumexp(self.log_shares + excess / self.width))

    def log_weights(self, excess: ArrayLike) -> np.ndarray:
        """Those of the values in the gradient."""
        return log_softmax(self.log_shares + np.asarray(excess) / self.width)

    def gap(self, excess: np.ndarray) -> float:
        """At a minimum, a bound on how much lower the greatest value can be nearby."""
        return float(np.sum(np.exp(self.log_weights(excess)) * (excess.max() - excess)))

    def after(self, excess: np.ndarray, *, narrowest: float) -> "SoftMaximum":
        """That of the next round, if this one has ended at these values. It narrows down to a share of the worst."""
        width = np.clip(self.width / 4, narrowest * _size(excess), _FIRST_WIDTH * _size(excess))
        return SoftMaximum(np.maximum(self.log_weights(excess), _LEAST_LOG_SHARE), np.asarray(width))


def _size(excess: np.ndarray) -> float:
    return np.fmax(excess.max(), 1e-6)
