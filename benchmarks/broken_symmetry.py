"""Solve seeded random points of Gibbs learning with broken symmetry, check a sample against more steps, and time them.

Usage: python benchmarks/broken_symmetry.py [--points N] [--checked N] [--cost]
"""

import argparse
import collections
import sys
import time

import numpy as np
import xarray as xr
from random_points import random_axes

import jaxreplica

LIMIT = 1e-4
FIELDS = ("generalization_error", "training_error", "energy", "free_entropy")


def sweep(axes: dict, rsb: int | str, nodes: int = 16) -> xr.Dataset:
    options = jaxreplica.SweepOptions(solver=jaxreplica.Solver(nodes=nodes), progress=False)
    return jaxreplica.sweep("gibbs", options=options, rsb=rsb, **axes)


def survey(count: int, checked: int) -> bool:
    """Print how the points ended and how far a sample is from ten steps on a finer lattice. Say whether all is well."""
    axes = random_axes("gibbs", count, ridge=False, wedge=False)
    data = sweep(axes, "full")
    print(dict(collections.Counter(jaxreplica.Status(status).label for status in data["status"].values)))
    print("steps:", dict(collections.Counter(data["rsb_steps"].values[data["converged"].values].tolist())))
    failed = np.flatnonzero(~data["converged"].values)
    for index in failed:
        print("  failed:", ", ".join(f"{name}={float(values[index]):.6g}" for name, values in axes.items()))
    if not checked:
        return failed.size <= count / 1000

    sample = np.flatnonzero(np.isinf(data["rsb_steps"].values))[:checked]
    fewer, finer = (sweep({name: values[sample] for name, values in axes.items()}, k, nodes=22) for k in (9, 10))
    # Deep in the glass ten steps are still 1e-4 from the limit, and the rest falls as 1/(k + 1)⁴.
    limits = {name: finer[name] + (finer[name] - fewer[name]) / ((11 / 10) ** 4 - 1) for name in FIELDS}
    moves = {name: float(abs(data[name][sample] / limits[name] - 1).max()) for name in FIELDS}
    print(f"{int(finer['converged'].sum())} of {sample.size} have ten steps, whose limit differs by at most", moves)
    rises = data["free_entropy"][sample] > finer["free_entropy"] + 1e-6 * abs(finer["free_entropy"])
    return failed.size <= count / 1000 and max(moves.values()) <= LIMIT and not rises.any()


def cost() -> None:
    """Print the processor time of a broken and of a symmetric point, in compiled sweeps."""

    def seconds(rsb: int | str, size: int) -> tuple[float, xr.Dataset]:
        grid = {"alpha": np.geomspace(0.1, 100, size), "temperature": np.linspace(0.05, 1, 20), "label_noise": 0.1}
        sweep(grid, rsb)
        begun = time.process_time()
        data = sweep(grid, rsb)
        return time.process_time() - begun, data

    (whole, data), (symmetric, plain) = seconds("full", 50), seconds(0, 5000)
    broken, each = int((data["rsb_steps"] > 0).sum()), symmetric / plain["status"].size
    print(f"{broken} broken points take {1e3 * whole / broken:.1f} ms each: {whole / broken / each:.0f} symmetric ones")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=2000)
    parser.add_argument("--checked", type=int, default=40)
    parser.add_argument("--cost", action="store_true", help="time a typical sweep instead")
    arguments = parser.parse_args()
    sys.exit(cost() if arguments.cost else not survey(arguments.points, arguments.checked))
