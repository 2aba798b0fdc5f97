"""Figure 7: the annealed entropy of the students with each error."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report

GROUP = "gibbs"
SURFACE = (1 + np.log(2 * np.pi)) / 2  # equation (8) counts the sphere's own area, which jaxreplica sets to 1


def run(report: Report) -> None:
    model, loads = jaxreplica.preset("annealed"), [0, 1, 2, 3, 4, 5]
    overlaps = np.cos(np.pi * np.linspace(0.002, 0.998, 250))
    profiles = xr.concat(
        [jaxreplica.entropy_profile(model, alpha, overlaps) for alpha in loads], "alpha", data_vars=["free_entropy"]
    )
    report.save("profiles", profiles)
    peaks = report.save("peaks", jaxreplica.sweep("annealed", alpha=[*loads, 1e4]))

    ax = report.axes()
    for alpha in loads:
        profile = profiles.sel(alpha=alpha)
        ax.plot(profile["generalization_error"], profile["free_entropy"] + SURFACE, label=f"α = {alpha}")
    typical = peaks.sel(alpha=loads)
    ax.plot(typical["generalization_error"], typical["free_entropy"] + SURFACE, "ko", markersize=4, label="maximum")
    ax.set(xlabel="generalization error ε", ylabel="ln Ω(ε) / N, equation (8)", xlim=(0, 1), ylim=(-4, 2))
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0.1, 0))

    error = peaks["generalization_error"]
    report.number("ε at the maximum for α = 0", error.sel(alpha=0), lectures=0.5)
    report.number("αε at α = 10⁴, equation (10)", 1e4 * error.sel(alpha=1e4), lectures=1)
