"""Figure 9: Gibbs learning at several temperatures."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"


def run(report: Report) -> None:
    alpha, temperatures = [*np.linspace(0, 10, 101), 1e3, 1e4], [0, 0.2, 0.5, 0.8]
    data = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=temperatures, label_noise=0.0, input_noise=0.0)
    report.save("gibbs", data)

    left, right = report.axes(2)
    for ax, field in ((left, "generalization_error"), (right, "training_error")):
        plot.curves(data.sel(alpha=slice(10)), field, ax=ax).set(title="", ylim=(-0.01, 0.5))

    prefactor = data["alpha"] * data["generalization_error"]
    report.number("αε at α = 10⁴, T = 0", prefactor.sel(alpha=1e4, temperature=0), lectures=0.625)
    for temperature in temperatures[1:]:
        report.number(f"αε at α = 10⁴, T = {temperature}", prefactor.sel(alpha=1e4, temperature=temperature))
    drift = prefactor.sel(alpha=1e4) / prefactor.sel(alpha=1e3) - 1
    report.claim("ε falls as 1/α at every temperature", abs(drift) < 0.01)
    report.claim("its prefactor grows with T", prefactor.sel(alpha=1e4).diff("temperature") > 0)
