"""Hidden units: a parity machine's jump, and a committee's specialisation."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot
from jaxreplica.simulation import average

SLOW = True


def run(report: Report) -> None:
    cases = [
        ("tree-parity", 3, (0.5, 6.0), [3.5, 4.0, 5.0], "informed-message-passing"),
        ("committee", 2, (0.1, 6.0), [1.0, 3.5, 5.0], "message-passing"),
    ]
    for ax, (machine, units, span, marks, algorithm) in zip(report.axes(2), cases, strict=True):
        model = jaxreplica.preset("bayes", machine=machine, hidden_units=units)
        curves = report.save(machine, jaxreplica.branches(model, span))
        runs = jaxreplica.simulate(model, marks, dimension=1000, realizations=6, seed=0, algorithm=algorithm)
        plot.branches(curves, "generalization_error", ax=ax)
        plot.error_bars(report.save(f"{machine}_runs", runs), label=algorithm.replace("-", " "), ax=ax)
        ax.set_title(f"Bayes: {machine}, {units} units, N = 1,000")

        dominant, points = curves.isel(point=curves["kind"].values == "dominant"), average(runs)
        gaps = points["mean"] - np.interp(marks, dominant["alpha"], dominant["generalization_error"])
        report.number(f"{machine}: the greatest gap in ε between the runs' mean and the theory", abs(gaps).max())
        learnt = dominant["alpha"][dominant["phase"].values == "ordinary"]
        report.number(f"{machine}: the α from which each unit learns its own", learnt.min())
