"""Figure 15: T = 0 against T = 0.2 under output noise, a = 0.8."""

import numpy as np

import jaxreplica
from experiments import Report, _equilibrium
from jaxreplica import plot

GROUP = "gibbs"
NOISE = {"label_noise": 0.1, "input_noise": 0.0}


def run(report: Report) -> None:
    alpha = [*np.arange(501) / 50, 1e4]
    data = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=[0, 0.2], **NOISE)
    shown = report.save("gibbs", data).sel(alpha=slice(10))

    ax = report.axes()
    for temperature, colour in zip((0, 0.2), plot.COLOURS, strict=False):
        curve = shown.sel(temperature=temperature)
        plot.curves(curve, label=f"ε, T = {temperature}", color=colour, linewidth=2.2, ax=ax)
        plot.curves(curve, "training_error", label=f"$ε_t$, T = {temperature}", color=colour, linewidth=1, ax=ax)
        colours = dict.fromkeys(("generalization_error", "training_error"), colour)
        true = _equilibrium.draw(report, f"equilibrium_{temperature}", ax, colours, temperature=temperature, **NOISE)
        report.number(f"ε at α = 10, T = {temperature}, with broken symmetry", true["generalization_error"][-1])
    ax.set_ylabel("generalization error ε and training error $ε_t$")

    error = data["generalization_error"]
    gain = error.sel(temperature=0) - error.sel(temperature=0.2)
    report.number("α from which T = 0.2 generalizes better", data["alpha"].where(gain <= 0).max())
    report.claim("within replica symmetry, T = 0.2 generalizes better past α_c", gain.sel(alpha=slice(3, None)) > 0)
    for temperature in (0, 0.2):
        report.number(
            f"αε at α = 10⁴, T = {temperature} (symmetric)", 1e4 * error.sel(alpha=1e4, temperature=temperature)
        )

    faint = jaxreplica.sweep("gibbs", rsb=0, alpha=1e8, temperature=0.0, label_noise=1e-4, input_noise=0.0)
    report.number(
        "C(a) of equation (144) as a → 1, at a = 0.9998",
        1e8 * report.save("faint_noise", faint)["generalization_error"],
        lectures=0.625,
        differs="The lectures' own equations (140) and (141) give the limit 1.",
    )
