"""Figure 10: five learning rules."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"


def run(report: Report) -> None:
    alpha = np.arange(601) / 100
    rules = {
        "Hebb": jaxreplica.sweep("hebb", alpha=alpha),
        "Gibbs": jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=0.0, label_noise=0.0, input_noise=0.0),
        "adaline": jaxreplica.sweep("adaline", alpha=alpha),
        "maximal stability": jaxreplica.sweep("max-stability", alpha=alpha),
        "Bayes": jaxreplica.sweep("bayes", alpha=alpha),
    }
    ax = report.axes()
    for name, data in rules.items():
        plot.curves(report.save(data.attrs["preset"], data), label=name, ax=ax)
    ax.set_ylim(0, 0.52)

    errors = {name: data["generalization_error"] for name, data in rules.items()}
    least = errors["adaline"].sel(alpha=slice(1)).idxmin()
    report.number("α of the pseudo-inverse's least error", least, lectures=0.62, within=0.005)
    report.number("the pseudo-inverse's ε at α = 1", errors["adaline"].sel(alpha=1), lectures=0.5)
    hebb = np.arccos(np.sqrt(4 / (4 + np.pi))) / np.pi
    report.number("Hebb's ε at α = 2, equation (100)", errors["Hebb"].sel(alpha=2), lectures=hebb, within=1e-8)
    adaline = np.arccos(np.sqrt(2 / np.pi)) / np.pi
    report.number("adaline's ε at α = 2, equation (110)", errors["adaline"].sel(alpha=2), lectures=adaline, within=1e-8)
    report.claim("no rule beats Bayes", [~(error < errors["Bayes"] - 1e-9) for error in errors.values()])
