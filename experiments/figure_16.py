"""Figure 16: an Ising student jumps to its Ising teacher."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot


def run(report: Report) -> None:
    model = jaxreplica.preset("gibbs", rsb=0, weights="ising")
    events = {event.kind: event for event in jaxreplica.transitions(model, (0.1, 2))}
    jump = events["first-order"]
    data = report.save("branches", jaxreplica.branches(model, (0, 2)))

    # The lectures follow the solutions with q = R. The others are unstable.
    symmetric = data.isel(point=np.isclose(1 - data["self_overlap"], 1 - data["teacher_overlap"], atol=1e-12))
    error, entropy, inset = report.axes(3)
    plot.branches(symmetric, "generalization_error", ax=error)
    error.vlines(jump.alpha, jump.error_above, jump.error_below, color="0.6", linewidth=0.8)
    plot.branches(symmetric, "entropy", ax=entropy).set_ylabel("entropy s")

    overlaps = 1 - np.linspace(0.003, 0.75, 15 if report.quick else 60) ** 2
    for alpha in (1.2, 1.245, 1.3):
        profile = report.save(f"profile_{alpha}", jaxreplica.entropy_profile(model, alpha, overlaps, symmetric=True))
        plot.curves(profile, "free_entropy", label=f"α = {alpha}", ax=inset)
    inset.plot(1, 0, "ko", markersize=4, label="J = T")
    inset.set(title="The inset: entropy at each overlap, with q = R", ylabel="entropy s")
    inset.legend(frameon=False)

    report.number("α of the jump", jump.alpha, lectures=1.245)
    report.number("R before the jump", jump.overlap_below, lectures=0.0695, differs="A misprint of 0.694.")
    report.number("R after the jump", jump.overlap_above, lectures=1)
    before = data.isel(point=(data["kind"] == "dominant") & (data["phase"] == "ordinary"))
    report.number("entropy just before the jump", before["entropy"].min(), lectures=0, within=1e-8)
    report.number("α at which the metastable state ends", events["spinodal"].alpha)
