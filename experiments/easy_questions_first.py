"""Section 5.3: the best schedule of easy questions."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
HORIZON = 4.0


def run(report: Report) -> None:
    model, horizons = jaxreplica.preset("gibbs"), [0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0]
    constants = [jaxreplica.optimize_schedule(model, end, objective="constant", progress=False) for end in horizons]
    fields = {
        "selection_threshold": ("alpha", [float(best.schedule(0.0)) for best in constants]),
        "generalization_error": ("alpha", [best.value for best in constants]),
    }
    constant = report.save("constant", xr.Dataset(fields, coords={"alpha": horizons}))
    best = jaxreplica.optimize_schedule(model, HORIZON, objective="mean", progress=False)
    taught = report.save("schedule", best.to_dataset())
    plain = report.save("random", jaxreplica.evaluate_schedule(model, 0.0, HORIZON))

    left, middle, right = report.axes(3)
    left.plot(horizons, constant["selection_threshold"], "o-")
    left.set(title="The best constant for each horizon", xlabel="horizon α", ylabel="selection threshold")
    plot.thresholds(taught, ax=middle).set_title("The least mean error up to α = 4")
    plot.curves(taught, label="that schedule", ax=right)
    plot.curves(plain, label="random examples", ax=right).set_title("Its learning curve")

    report.number("best constant threshold for α = 1", constant["selection_threshold"].sel(alpha=1))
    report.number("mean ε up to α = 4, random examples", plain.attrs["mean_error"])
    report.number("mean ε up to α = 4, best schedule", best.value)
    thresholds = np.asarray(best.schedule(np.linspace(0, HORIZON, 41)))
    report.claim("the best schedule asks easy questions first", (np.diff(thresholds) <= 1e-6) & (thresholds[0] > 0.1))
    report.claim("and abandons them later", thresholds[-1] < 1e-6)
