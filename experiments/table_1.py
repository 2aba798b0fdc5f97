"""Table 1: how the error of each rule falls at large α."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"


def run(report: Report) -> None:
    alpha = np.geomspace(2, 1e4, 60)
    gibbs = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=0.0, label_noise=0.0, input_noise=0.0)
    # Each rule's curve, then the power of α, the lectures' prefactor and half of its last digit.
    table = {
        "Hebb": (jaxreplica.sweep("hebb", alpha=alpha), 0.5, 1 / np.sqrt(2 * np.pi), 5e-5),
        "Gibbs": (gibbs, 1, 0.625, 5e-4),
        "adaline": (jaxreplica.sweep("adaline", alpha=alpha), 0.5, np.sqrt((np.pi - 2) / (2 * np.pi**2)), 5e-5),
        "maximal stability": (jaxreplica.sweep("max-stability", alpha=alpha), 1, 0.5005, 5e-5),
        "Bayes": (jaxreplica.sweep("bayes", alpha=alpha), 1, 0.442, 5e-4),
    }
    ax = report.axes()
    for name, (data, power, prefactor, within) in table.items():
        law = "αε" if power == 1 else "√α ε"
        data["prefactor"] = data["alpha"] ** power * data["generalization_error"]
        plot.curves(report.save(data.attrs["preset"], data), "prefactor", label=f"{name}: {law}", ax=ax)
        report.number(f"{name}: {law} at α = 10⁴", data["prefactor"][-1], lectures=prefactor, within=within)
    ax.plot([1e4] * len(table), [row[2] for row in table.values()], "k<", label="table 1")
    ax.set_ylabel("ε times a power of α")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
