"""Section 5.3: the teacher asks only easy questions."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    thresholds = [0, 0.25, 0.5, 1]
    early = jaxreplica.sweep("gibbs", alpha=np.linspace(0, 5, 101), selection_threshold=thresholds)
    late = jaxreplica.sweep("gibbs", alpha=np.geomspace(0.1, 1e4, 101), selection_threshold=thresholds)
    left, right = report.axes(2)
    plot.curves(report.save("early", early), ax=left).set_title("They help at first")
    plot.curves(report.save("late", late), ax=right).set_title("and harm later")

    first, last = early["generalization_error"].sel(alpha=0.25), late["generalization_error"].isel(alpha=-1)
    report.claim("at α = 0.25 a higher threshold lowers ε", first.diff("selection_threshold") < 0)
    report.claim("at α = 10⁴ a higher threshold raises ε", last.diff("selection_threshold") > 0)
    # ε ∝ 1/√ln α means that 1/ε² is a straight line in ln α.
    slopes = (late["generalization_error"].sel(selection_threshold=1) ** -2).diff("alpha")
    report.number("u_min = 1: slope of 1/ε² in ln α, at 10⁴ ÷ at 10³", slopes[-1] / slopes[-21], lectures=1, within=0.1)
    report.number("u_min = 1: ε at α = 10⁴", last.sel(selection_threshold=1))
