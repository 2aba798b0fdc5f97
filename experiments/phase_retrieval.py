"""Phase retrieval and its three thresholds."""

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    model, ax = jaxreplica.preset("bayes", teacher_output="absolute"), report.axes()
    runs = jaxreplica.simulate(model, [0.3, 1.05, 1.35], dimension=1500, realizations=4, seed=0, max_iterations=500)
    plot.error_bars(runs, label="message passing, N = 1500", ax=ax)
    plot.branches(report.save("branches", jaxreplica.branches(model, (0.2, 1.4))), ax=ax)
    ax.set(xscale="linear", yscale="linear")
    onset, jump, _, spinodal = jaxreplica.transitions(model, (0.2, 1.4))
    for name, event in (("weak recovery", onset), ("perfect recovery", jump), ("message passing recovers", spinodal)):
        report.number(f"{name}: α", event.alpha)
