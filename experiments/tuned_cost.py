"""Section 4.5: a cost tuned to input noise, γ = 0.8."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"
NOISE = 0.75


def run(report: Report) -> None:
    alpha = np.geomspace(0.1, 1e8, 91)
    gibbs = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=[0, 0.5], label_noise=0.0, input_noise=NOISE)
    tuned = jaxreplica.sweep("optimal", alpha=alpha, input_noise=NOISE)
    model, stability = jaxreplica.preset("optimal", input_noise=NOISE), np.linspace(-2, 3, 201)
    loads = [1.0, 5.0, 100.0]
    costs = np.array([jaxreplica.optimal_potential(model, load)(stability) * load for load in loads])
    shapes = xr.Dataset({"potential": (("alpha", "stability"), costs)}, {"alpha": loads, "stability": stability})

    left, right = report.axes(2)
    plot.curves(report.save("gibbs", gibbs), label="error counting", ax=left)
    plot.curves(report.save("tuned", tuned), label="tuned cost", ax=left)
    plot.curves(report.save("potentials", shapes), "potential", x="stability", ax=right)
    right.set(title="The tuned cost", ylabel="potential, times α", yscale="linear")

    def exponent(data: xr.Dataset) -> float:
        return np.polyfit(np.log(alpha[-2:]), np.log(data["generalization_error"][-2:]), 1)[0]

    for temperature in (0, 0.5):
        slope = exponent(gibbs.sel(temperature=temperature))
        report.number(f"exponent of ε, error counting at T = {temperature}", slope, lectures=-0.25, within=0.005)
    report.number("exponent of ε, tuned cost", exponent(tuned), lectures=-0.5, within=0.005)
    prefactor = 1e8**0.25 * gibbs["generalization_error"].sel(temperature=0)[-1]
    printed, corrected = (np.sqrt(2 / (3 * np.pi)) * (NOISE**2) ** power for power in (1 / 2, 3 / 8))
    misprint = "The exponent of (1 − γ²)/γ² is 3/8, not 1/2."
    report.number("prefactor of equation (143)", prefactor, lectures=printed, within=0.005, differs=misprint)
    report.number("the same, with the exponent corrected", prefactor, lectures=corrected, within=0.005)
