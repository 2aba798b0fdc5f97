"""Robust regression: a tenth of the labels are outliers."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
NOISE = {"output_noise": 0.3, "outlier_share": 0.1, "outlier_noise": 5.0}


def run(report: Report) -> None:
    alpha, ax = np.geomspace(0.3, 100, 81), report.axes()
    for name, given in (
        ("least-squares", {"ridge": 2.59}),  # the variance of all the noise
        ("least-absolute", {"ridge": 1.0}),
        ("huber", {"ridge": 0.4, "huber_width": 0.4}),
        ("bayes-regression", {}),
    ):
        data = report.save(name, jaxreplica.sweep(name, alpha=alpha, **given, **NOISE))
        runs = jaxreplica.simulate(
            jaxreplica.preset(name, **given, **NOISE), [1.0, 3.0, 10.0], dimension=200, realizations=20, seed=0
        )
        plot.curves(data, label=name, ax=ax)
        plot.error_bars(report.save(f"{name}_runs", runs), label="_", ax=ax)
        report.number(f"{name}: α times the error, at α = 100", 100 * data["generalization_error"][-1])
    ax.set(title="Points are simulations at N = 200")
