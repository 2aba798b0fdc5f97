"""Section 3.4: the optimal potential, and the one that gradient descent finds."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    model, loads = jaxreplica.preset("logistic"), [0.5, 2.0, 8.0]
    bayes = report.save("bayes", jaxreplica.sweep("bayes", alpha=loads))["generalization_error"]
    stability = np.linspace(-1, 3, 401)

    for ax, alpha in zip(report.axes(3), loads, strict=True):
        found = jaxreplica.optimize_potential(model, alpha, progress=False)
        analytic = np.asarray(jaxreplica.optimal_potential(model, alpha)(stability))
        report.save(f"found_{alpha}", found.to_dataset())
        report.save(f"analytic_{alpha}", xr.Dataset({"potential": ("stability", analytic)}, {"stability": stability}))
        plot.potentials(found, ax=ax).set(title=f"α = {alpha:g}", xlim=(-0.3 / alpha**0.5, 2 / alpha**0.5))

        ratio = found.solution.generalization_error / float(bayes.sel(alpha=alpha))
        report.number(f"α = {alpha:g}: found ε ÷ Bayes ε", ratio, lectures=1)
        report.claim(f"α = {alpha:g}: the optimal potential is infinite for Δ < 0", np.isinf(analytic[stability < 0]))
