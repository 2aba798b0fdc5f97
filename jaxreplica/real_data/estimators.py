"""What the settings of a scikit-learn estimator mean, and its fits. scikit-learn is imported only once one is given."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxreplica.models.parameters import Parameter
from jaxreplica.real_data.population import Sample

MOST_DIRECTIONS = 10_000
_KNOWN = ("Ridge", "LogisticRegression", "KernelRidge")


class Learner(NamedTuple):
    """An estimator that minimises Σ loss + penalty · w²/2, with the loss ½(y − w·x)² or ln(1 + exp(−y w·x))."""

    estimator: Any
    penalty: float
    intercept: bool
    classifies: bool
    kernel: Any

    @staticmethod
    def of(estimator: Any) -> "Learner":
        """Raises `ValueError` for a setting that has no theory."""
        name = type(estimator).__name__
        if name not in _KNOWN or not type(estimator).__module__.startswith("sklearn."):
            raise TypeError(
                "estimator must be scikit-learn's Ridge(), LogisticRegression() or KernelRidge(), and a pipeline's "
                f"other steps must be applied to X first; got {estimator!r:.60}"
            )
        settings = estimator.get_params()
        intercept, classifies = bool(settings.get("fit_intercept")), "C" in settings
        unpenalised = settings.get("penalty", "l2") is None
        for refused, setting in (
            (settings.get("positive"), "positive=True"),
            (settings.get("class_weight") is not None, "class_weight"),
            (settings.get("penalty") == "l1" or (settings.get("l1_ratio") and not unpenalised), "an l1 penalty"),
            (settings.get("solver") == "liblinear" and intercept, "liblinear's penalty on the intercept"),
            (settings.get("multi_class") == "multinomial", "multi_class='multinomial'"),
            (np.ndim(settings.get("alpha")), "an alpha for each target"),
        ):
            if refused:
                raise ValueError(f"{name} has no theory here with {setting}")
        if not classifies:
            Parameter("the estimator's alpha", "", 0).check(penalty := settings["alpha"])
        elif unpenalised or settings["C"] == math.inf:
            penalty = 0.0
        else:
            Parameter("the estimator's C", "", 1e-300).check(settings["C"])
            penalty = 1 / settings["C"]
        return Learner(estimator, float(penalty), intercept, classifies, settings.get("kernel"))

    def sample(self, inputs: np.ndarray) -> Sample:
        """The examples as the estimator sees them."""
        if (directions := min(inputs.shape) if self.kernel is None else len(inputs)) > MOST_DIRECTIONS:
            raise ValueError(
                f"these data span {directions:,} directions, and at most {MOST_DIRECTIONS:,} are diagonalised: "
                "give a random part of the rows"
            )
        if self.kernel is None:
            return Sample.of_inputs(inputs, centred=self.intercept)
        from sklearn.metrics.pairwise import pairwise_kernels

        named = {name: getattr(self.estimator, name) for name in ("gamma", "degree", "coef0")}
        settings = self.estimator.kernel_params or {} if callable(self.kernel) else named
        metric: Any = self.estimator.kernel
        return Sample.of_kernel(pairwise_kernels(inputs, metric=metric, filter_params=True, **settings))

    def errors(self, inputs: np.ndarray, labels: np.ndarray, training_sets: Iterable[np.ndarray]) -> np.ndarray:
        """For each set of rows, the error on all the others of a copy of the estimator that is fitted to it."""
        from sklearn.base import clone

        errors = []
        for rows in training_sets:
            others = np.setdiff1d(np.arange(len(labels)), rows)
            seen = inputs[:, rows] if self.kernel == "precomputed" else inputs
            if self.classifies and np.ptp(labels[rows]) == 0:
                if self.intercept:  # which runs off to that class, so that scikit-learn refuses the fit
                    errors.append(np.mean(labels[others] != labels[rows[0]]))
                    continue
                labels, seen = labels.copy(), seen.copy()  # without one, (x, y) and (−x, −y) are the same example
                labels[rows[0]], seen[rows[0]] = -labels[rows[0]], -seen[rows[0]]
            fitted: Any = clone(self.estimator)
            misses = fitted.fit(seen[rows], labels[rows]).predict(seen[others]) - labels[others]
            errors.append(np.mean(misses != 0 if self.classifies else misses**2))
        return np.array(errors)
