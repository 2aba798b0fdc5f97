"""The best ridge at each α, under label noise 0.1."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    axes, (left, right) = {"alpha": np.geomspace(0.2, 50, 25), "label_noise": 0.1}, report.axes(2)
    bayes = report.save("bayes", jaxreplica.sweep("bayes", **axes))
    for name in ("logistic", "perceptron", "square"):
        best = report.save(name, jaxreplica.tune(name, {"ridge": (0, 100)}, **axes))
        best["excess_over_bayes"] = best["generalization_error"] / bayes["generalization_error"] - 1
        plot.curves(best, "ridge", label=name, ax=left)
        plot.curves(best, "excess_over_bayes", label=name, ax=right)
        report.number(f"{name}: points whose best ridge is 0", (best["optimum"] == "edge").sum())
        report.number(f"{name}: ε over the Bayes error at α = 50", 1 + best["excess_over_bayes"][-1])
    # To the square loss, the labels are a linear teacher's, with the signal 0.8² · 2/π and the rest as noise.
    report.claim("square: the best ridge is noise over signal", np.isclose(best["ridge"], np.pi / 1.28 - 1, rtol=1e-6))
    left.set(title="The ridge with the least ε")
    right.set(title="Its relative excess over the Bayes error")
