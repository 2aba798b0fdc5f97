"""The theory of penalised learning against scikit-learn's fits. No example is drawn or measured by the package.

Usage: python benchmarks/scikit_learn.py [--dimension 400] [--realizations 40] [--seed 0]

The exit status is 1 if a field is more than three standard errors from its theory.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import jaxreplica

FRESH = 200_000


class Case(NamedTuple):
    """A preset with its parameters, and what fits it: a function of the inputs, the labels and those parameters."""

    preset: str
    parameters: dict[str, Any]
    alpha: float
    fit: Callable[..., np.ndarray]
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]


def fit_logistic(inputs: np.ndarray, labels: np.ndarray, ridge: float, **_: Any) -> np.ndarray:
    machine = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=5000)
    penalty = {"alpha": ridge} if "alpha" in machine.get_params() else {"C": 1 / ridge}  # alpha replaces C in 1.10
    return machine.set_params(**penalty).fit(inputs, labels).coef_[0]


def fit_hinge(inputs: np.ndarray, labels: np.ndarray, ridge: float, **_: Any) -> np.ndarray:
    machine = LinearSVC(loss="hinge", C=1 / ridge, fit_intercept=False, tol=1e-4, max_iter=10**6, random_state=0)
    return machine.fit(inputs, labels).coef_[0]


def fit_ridge(inputs: np.ndarray, labels: np.ndarray, ridge: float, **_: Any) -> np.ndarray:
    return Ridge(alpha=ridge, fit_intercept=False).fit(inputs, labels).coef_


def fit_lasso(inputs: np.ndarray, labels: np.ndarray, lasso: float, **_: Any) -> np.ndarray:
    return Lasso(alpha=lasso / len(labels), fit_intercept=False, tol=1e-9, max_iter=10**5).fit(inputs, labels).coef_


def fit_huber(inputs: np.ndarray, labels: np.ndarray, ridge: float, **_: Any) -> np.ndarray:
    """`HuberRegressor` fits its own width, so the fixed width 1 takes reweighted ridge fits."""
    weights = np.zeros(inputs.shape[1])
    for _step in range(500):
        trust = 1 / np.maximum(np.abs(labels - inputs @ weights), 1)
        before, weights = weights, Ridge(alpha=ridge, fit_intercept=False).fit(inputs, labels, trust).coef_
        if np.abs(weights - before).max() < 1e-4:
            return weights
    raise ArithmeticError("reweighting did not settle")


def logistic(label: np.ndarray, field: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, -label * field)


def hinge(label: np.ndarray, field: np.ndarray) -> np.ndarray:
    return np.maximum(1 - label * field, 0)


def square(label: np.ndarray, field: np.ndarray) -> np.ndarray:
    return (label - field) ** 2 / 2


def huber(label: np.ndarray, field: np.ndarray) -> np.ndarray:
    size = np.abs(label - field)
    return np.where(size < 1, size**2 / 2, size - 0.5)


OUTLIERS = {"output_noise": 0.5, "outlier_share": 0.1, "outlier_noise": 5.0}
CASES = {
    "logistic": Case("logistic", {"ridge": 0.1, "teacher_gain": 3.0}, 3.0, fit_logistic, logistic),
    "hinge": Case("perceptron", {"ridge": 0.5, "label_noise": 0.1}, 2.0, fit_hinge, hinge),
    "huber": Case("huber", {"ridge": 0.5, **OUTLIERS}, 2.0, fit_huber, huber),
    "lasso": Case(
        "least-squares", {"lasso": 0.2, "teacher_density": 0.2, "output_noise": 0.3}, 0.75, fit_lasso, square
    ),
    "correlated ridge": Case("least-squares", {"ridge": 0.1, "output_noise": 0.3}, 1.5, fit_ridge, square),
    "correlated logistic": Case("logistic", {"ridge": 0.05, "label_noise": 0.1}, 2.0, fit_logistic, logistic),
}


def draw_labels(fields: np.ndarray, given: dict[str, Any], random: np.random.Generator) -> np.ndarray:
    luck, noise = random.random(fields.size), random.normal(size=(2, fields.size))
    if "teacher_gain" in given:
        return np.where(luck < expit(given["teacher_gain"] * fields), 1.0, -1.0)
    if "label_noise" in given:
        return np.sign(fields) * np.where(luck < given["label_noise"], -1.0, 1.0)
    outliers = (luck < given.get("outlier_share", 0)) * given.get("outlier_noise", 0)
    return fields + given["output_noise"] * noise[0] + outliers * noise[1]


def compare(name: str, dimension: int, realizations: int, seed: int) -> dict[str, tuple[float, float, float]]:
    """For each field: its theory, the mean over the fits, and the standard error of that mean.

    With correlated inputs the teacher reads 1.5 N white features, and the student N unequal mixtures of them.
    """
    case, random = CASES[name], np.random.default_rng([seed, list(CASES).index(name)])
    given, mixing, parts = case.parameters, np.eye(dimension), {}

    def draw_teacher() -> np.ndarray:
        weights = random.normal(size=len(mixing))
        weights[round(given.get("teacher_density", 1) * len(mixing)) :] = 0
        return weights / np.linalg.norm(weights)

    if correlated := name.startswith("correlated"):
        mixing = random.normal(size=(3 * dimension // 2, dimension)) * np.linspace(0.2, 1.5, dimension) / dimension**0.5
        covariances = {"student": mixing.T @ mixing, "teacher": np.eye(len(mixing)), "cross": mixing}
        teacher = draw_teacher()
        parts = {"inputs": jaxreplica.Spectrum.from_covariances(**covariances, weights=teacher)}

    def measure(teacher: np.ndarray) -> dict[str, float]:
        features = random.normal(size=(round(case.alpha * dimension), len(mixing)))
        inputs = (features @ mixing if correlated else features) / dimension**0.5
        labels = draw_labels(features @ teacher, given, random)
        weights = case.fit(inputs, labels, **given)
        student = mixing @ weights / dimension**0.5
        overlap, size = student @ teacher, np.linalg.norm(student)
        fresh, other = random.normal(size=(2, FRESH))
        guesses = overlap * fresh + np.sqrt(size**2 - overlap**2) * other
        error = np.sum((student - teacher) ** 2)
        return {
            "generalization_error": error if "output_noise" in given else np.arccos(overlap / size) / np.pi,
            "norm": np.sqrt(np.mean(weights**2)),
            "training_loss": case.loss(labels, inputs @ weights).mean(),
            "test_loss": case.loss(draw_labels(fresh, given, random), guesses).mean(),
        }

    runs = [measure(teacher if correlated else draw_teacher()) for _ in range(realizations)]
    theory = jaxreplica.solve(jaxreplica.preset(case.preset, **given, **parts), case.alpha)
    columns = {field: np.array([run[field] for run in runs]) for field in runs[0]}
    return {
        field: (float(getattr(theory, field)), values.mean(), values.std(ddof=1) / realizations**0.5)
        for field, values in columns.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description="The theory of penalised learning against scikit-learn's fits.")
    for name, default in (("dimension", 400), ("realizations", 40), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options, worst = vars(parser.parse_args()), []
    print("| Case | α | Field | Theory | scikit-learn | Gap ÷ standard error |\n|---|---|---|---|---|---|")
    for name, case in CASES.items():
        for field, (theory, mean, error) in compare(name, **options).items():
            worst.append(gap := (mean - theory) / error)
            print(f"| {name} | {case.alpha:g} | {field} | {theory:.4f} | {mean:.4f} ± {error:.4f} | {gap:+.1f} |")
    return int(not np.all(np.abs(worst) <= 3))


if __name__ == "__main__":
    sys.exit(main())
