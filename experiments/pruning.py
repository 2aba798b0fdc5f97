"""Data pruning: the error against the kept examples, for a perfect probe and for one that is 0.2 radians off."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    axes = {"alpha": np.geomspace(0.2, 100, 80), "kept_fraction": [1.0, 0.5, 0.2, 0.05]}
    for angle, ax in zip((0.0, 0.2), report.axes(2), strict=True):
        data = report.save(f"angle_{angle}", jaxreplica.sweep("max-stability", probe_angle=angle, **axes))
        plot.curves(data, ax=ax)
        ax.set(title=f"Probe angle {angle}", xscale="log", yscale="log")
        gains = data["generalization_error"].diff("kept_fraction")
        report.claim(f"angle {angle}: with few examples, pruning does harm", gains[0] > 0)
        report.claim(f"angle {angle}: with many, keeping half beats keeping all", gains[-1, 0] < 0)
        report.number(f"angle {angle}: αε at α = 100 and f = 0.05", 100 * data["generalization_error"][-1, -1])
