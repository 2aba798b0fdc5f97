"""The theory of a learnt intercept against scikit-learn's fits. No example is drawn or measured by the package.

Usage: python benchmarks/intercepts.py [--dimension 400] [--realizations 40]

The exit status is 1 if a field is more than three standard errors from its theory.
"""

import argparse
import itertools
import sys

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import jaxreplica

ALPHA, RIDGE, FRESH = 2.0, 0.5, 200_000
THRESHOLD, NOISE, VARIANCE, BALANCE = 0.7, 0.05, 0.8, 0.25
DATA = {
    "threshold": {"teacher_threshold": THRESHOLD, "label_noise": NOISE},
    "clusters": {"cluster_variance": VARIANCE, "class_balance": BALANCE},
}
FIELDS = ("generalization_error", "positive_class_error", "teacher_overlap", "norm", "learnt_intercept")


def draw(data: str, count: int, dimension: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Inputs, their labels without noise, and those with it. The teacher, or the clusters' mean, is the first axis."""
    inputs = random.normal(size=(count, dimension))
    if data == "threshold":
        labels = np.sign(inputs[:, 0] - THRESHOLD)
        return inputs, labels, labels * np.where(random.random(count) < NOISE, -1, 1)
    labels = np.where(random.random(count) < BALANCE, 1.0, -1.0)
    return np.sqrt(VARIANCE) * inputs + labels[:, None] * np.eye(1, dimension), labels, labels


def measure(name: str, data: str, dimension: int, random: np.random.Generator) -> list[float]:
    """The fields of one fit. Neither machine penalises its intercept, as `LinearSVC` would."""
    machine = LogisticRegression(tol=1e-8, max_iter=5000) if name == "logistic" else SVC(kernel="linear", tol=1e-5)
    machine.set_params(**({"alpha": RIDGE} if "alpha" in machine.get_params() else {"C": 1 / RIDGE}))
    inputs, _, labels = draw(data, round(ALPHA * dimension), dimension, random)
    weights = machine.fit(inputs / np.sqrt(dimension), labels).coef_[0] / np.sqrt(dimension)
    fresh, truth, _ = draw(data, FRESH, 2, random)  # only the plane of student and teacher matters
    wrong = truth * (fresh @ [weights[0], np.linalg.norm(weights[1:])] + machine.intercept_[0]) < 0
    norm = np.linalg.norm(weights)
    return [wrong.mean(), wrong[truth > 0].mean(), weights[0] / norm, norm, machine.intercept_[0]]


def compare(name: str, data: str, dimension: int, realizations: int) -> dict[str, tuple[float, float, float]]:
    """For each field: its theory, the mean over the fits, and the standard error of that mean."""
    random, theory = (
        np.random.default_rng(0),
        jaxreplica.sweep(name, alpha=ALPHA, ridge=RIDGE, intercept=True, **DATA[data]),
    )
    fits = np.transpose([measure(name, data, dimension, random) for _ in range(realizations)])
    return {
        field: (theory[field].item(), found.mean(), found.std(ddof=1) / np.sqrt(realizations))
        for field, found in zip(FIELDS, fits, strict=True)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimension", type=int, default=400)
    parser.add_argument("--realizations", type=int, default=40)
    settings, worst = vars(parser.parse_args()), 0.0
    for case in itertools.product(("logistic", "perceptron"), DATA):
        found = compare(*case, **settings)
        gap = max(abs(mean - theory) / error for theory, mean, error in found.values())
        print(*case, "error {:.4f}, fits {:.4f} ± {:.4f};".format(*found[FIELDS[0]]), f"worst gap {gap:.1f}")
        worst = max(worst, gap)
    sys.exit(int(worst > 3))
