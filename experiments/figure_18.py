"""Figure 18: a reversed wedge learns from another."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

CRITICAL = np.sqrt(2 * np.log(2))


def run(report: Report) -> None:
    ax = report.axes()
    for name, width in {"1.5": 1.5, "γ_c": CRITICAL, "0.4": 0.4}.items():
        model = jaxreplica.preset("gibbs", rsb=0, wedge=width)
        (jump,) = (event for event in jaxreplica.transitions(model, (1, 8)) if event.kind == "first-order")
        data = report.save(f"wedge_{width:.4g}", jaxreplica.branches(model, (0, 8), tolerance=1e-3))
        # The lectures follow the solutions with q = R. The others never dominate.
        symmetric = abs(data["self_overlap"] - data["teacher_overlap"]) < 1e-6
        plot.branches(data.isel(point=symmetric), label=f"γ = {width:.4g}", ax=ax)
        ax.vlines(jump.alpha, jump.error_above, jump.error_below, color="0.6", linewidth=0.8)

        report.number(f"γ = {name}: α of the jump", jump.alpha)
        report.claim(f"γ = {name}: the dominant state has q = R", symmetric[data["kind"] == "dominant"])
        if width == CRITICAL:
            blind = data.isel(point=(data["kind"] == "dominant") & (data["alpha"] < jump.alpha - 1e-6))
            report.number("γ = γ_c: ε before the jump", jump.error_below, lectures=0.5)
            report.claim(
                "γ = γ_c: s = −α ln 2 before the jump", abs(blind["entropy"] + blind["alpha"] * np.log(2)) < 1e-8
            )
    ax.set_ylim(0, 0.52)
