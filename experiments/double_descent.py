"""Ridge regression: double descent, and the ridge that removes it."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
NOISE = 0.5


def run(report: Report) -> None:
    alpha, ridges = np.arange(1, 301) / 100, [0.02, 1e-4, NOISE**2, 2.0]
    data = report.save("theory", jaxreplica.sweep("least-squares", alpha=alpha, ridge=ridges, output_noise=NOISE))
    model = jaxreplica.preset("least-squares", ridge=0.02, output_noise=NOISE)
    loads = [0.3, 0.7, 1.0, 1.3, 2.0, 2.7]
    runs = report.save("runs", jaxreplica.simulate(model, loads, dimension=200, realizations=40, seed=0))

    left, right = report.axes(2)
    plot.error_bars(runs, label="ridge = 0.02, N = 200", ax=left)
    plot.curves(data, ax=left)
    plot.curves(data, "training_error", ax=right)
    left.set(yscale="log")
    right.set(yscale="linear")

    error = data["generalization_error"]
    report.number("α of the peak, for ridge 1e-4", error.sel(ridge=1e-4).idxmax("alpha"))
    report.claim("with the ridge σ² the error only falls", error.sel(ridge=NOISE**2).diff("alpha") < 0)
