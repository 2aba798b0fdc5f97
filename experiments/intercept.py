"""A teacher with the threshold 1, learnt with and without an intercept."""

import numpy as np
from scipy.stats import norm

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    axes, ax = {"alpha": np.geomspace(0.05, 100, 80), "teacher_threshold": 1.0}, report.axes()
    plain = report.save("plain", jaxreplica.sweep("max-stability", **axes))
    stable, bayes = (
        report.save(name, jaxreplica.sweep(name, intercept=True, **axes)) for name in ("max-stability", "bayes")
    )
    for label, data in (("max-stability, no intercept", plain), ("max-stability", stable), ("Bayes", bayes)):
        plot.curves(data, label=label, ax=ax)
    model = jaxreplica.preset("bayes", intercept=True, teacher_threshold=1.0)
    runs = jaxreplica.simulate(model, [0.5, 2.0, 8.0], dimension=200, realizations=10, seed=0)
    plot.error_bars(report.save("runs", runs), label="message passing, N = 200", ax=ax)
    errors = bayes["generalization_error"]
    report.claim("with few examples, Bayes answers the commoner label", abs(errors[0] - norm.sf(1)) < 1e-3)
    report.number("Bayes: αε at α = 100", 100 * errors[-1])
