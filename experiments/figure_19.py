"""Figure 19: the Ising reversed wedge at the critical width."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

CRITICAL = np.sqrt(2 * np.log(2))


def run(report: Report) -> None:
    left, right = report.axes(2)
    annealed = jaxreplica.preset("annealed", weights="ising", wedge=CRITICAL)
    overlaps = np.sin(np.pi / 2 * np.linspace(-0.999, 0.999, 201))
    for alpha in (0.6, 0.8, 1.0, 1.2):
        profile = report.save(f"annealed_{alpha}", jaxreplica.entropy_profile(annealed, alpha, overlaps))
        plot.curves(profile, "free_entropy", x="generalization_error", label=f"α = {alpha}", ax=left)
        if alpha == 1:
            report.number(
                "annealed entropy at ε = 0.5 and α = 1", profile["free_entropy"][100], lectures=0, within=1e-8
            )
    left.set(title="Annealed, with its cusp at ε = 0.5", ylabel="annealed entropy", xlim=(0, 0.7), ylim=(-0.6, 0.35))

    quenched = jaxreplica.preset("gibbs", rsb=0, weights="ising", wedge=CRITICAL)
    (jump,) = (event for event in jaxreplica.transitions(quenched, (0.1, 2)) if event.kind == "first-order")
    data = report.save("quenched", jaxreplica.branches(quenched, (0.01, 2)))
    plot.branches(data.isel(point=data["kind"] == "dominant"), ax=right)
    right.vlines(jump.alpha, jump.error_above, jump.error_below, color="0.6", linewidth=0.8)
    right.set_title("Quenched: from nothing to everything")

    report.number("α of the jump", jump.alpha, lectures=1, within=1e-8)
    report.number("ε before the jump", jump.error_below, lectures=0.5, within=1e-8)
    report.number("ε after the jump", jump.error_above, lectures=0, within=1e-8)
