"""Solve seeded random points over the whole documented range, then again with the quadrature doubled.

It surveys the replica-symmetric theory, `rsb=0`.

Usage: python benchmarks/random_points.py [--points N] [--doubled N] [--ridge] [--ising] [--wedge] [PRESET ...]
"""

import argparse
import collections
import sys
import time

import numpy as np
import xarray as xr

import jaxreplica
from jaxreplica.models import PRESETS

LIMIT = 1e-7
DIAGNOSTICS = ("stable", "converged", "status", "residual", "iterations")
# Fields that pass through zero, or vanish exponentially, are compared on the scale of at least this.
FLOORS = collections.defaultdict(lambda: 1e-5, replicon=1.0, entropy=1e-3, free_entropy=1e-3)


def random_axes(preset: str, count: int, ridge: bool, wedge: bool) -> dict[str, xr.DataArray]:
    """α and T are log-uniform, the rest uniform. Every parameter but α is exactly 0 at a quarter of the points."""
    generator = np.random.default_rng(0)
    draws = {
        "alpha": 10 ** generator.uniform(-3, 4, count),
        "temperature": 10 ** generator.uniform(-2, 2, count),
        "margin": generator.uniform(-2, 5, count),
        "label_noise": generator.uniform(0, 0.5, count),
        "input_noise": generator.uniform(0, 3, count),
        "weight_noise": generator.uniform(0, 3, count),
    }
    if ridge:  # at T = 0, and with a margin that pulls the student away from J = 0
        del draws["temperature"], draws["margin"]
        draws |= {"ridge": 10 ** generator.uniform(-8, 3, count), "output_noise": generator.uniform(0, 3, count)}
    if wedge:
        del draws["margin"]
        draws["wedge"] = generator.uniform(0, 2.5, count)
    return {
        name: xr.DataArray(values if name == "alpha" else values * (generator.random(count) > 0.25), dims="point")
        for name, values in draws.items()
        if name in ("alpha", *PRESETS[preset].parameters)
    }


def move(plain: np.ndarray, doubled: np.ndarray, floor: float) -> np.ndarray:
    """The relative change of each point, 0 if it was not repeated, and infinite if only one value is finite."""
    first, change = plain[: doubled.size], np.zeros(plain.size)
    with np.errstate(invalid="ignore"):
        relative = np.nan_to_num(abs(first - doubled) / np.maximum(abs(doubled), floor), nan=np.inf, posinf=np.inf)
    change[: doubled.size] = np.where((first == doubled) | np.isnan(first) & np.isnan(doubled), 0.0, relative)
    return change


def check(preset: str, count: int, repeated: int, *, ridge: bool, ising: bool, wedge: bool) -> bool:
    """Print how the points ended and how far the first `repeated` moved, and say whether all is well."""
    axes, begun = random_axes(preset, count, ridge, wedge), time.perf_counter()
    plain, doubled = (
        jaxreplica.sweep(
            preset,
            options=jaxreplica.SweepOptions(solver=jaxreplica.Solver(nodes=nodes), progress=False),
            **({"rsb": 0} if "rsb" in PRESETS[preset].parameters else {}),
            **({"weights": "ising"} if ising else {}),
            **{name: values[:size] for name, values in axes.items()},
        )
        for nodes, size in ((jaxreplica.Solver().nodes, count), (2 * jaxreplica.Solver().nodes, repeated))
    )
    moves = {
        name: move(plain[name].values, doubled[name].values, FLOORS[name])
        for name in map(str, plain.data_vars)
        if name not in DIAGNOSTICS
    }
    worst = max(moves, key=lambda name: moves[name].max())
    counts = collections.Counter(jaxreplica.Status(status).label for status in plain["status"].values)
    print(
        f"{preset}: {dict(counts)}; largest move of {repeated}: {moves[worst].max():.1e} ({worst}); "
        f"at most {int(plain['iterations'].max())} iterations; {time.perf_counter() - begun:.0f} s"
    )
    answered = plain["status"].isin([jaxreplica.Status.CONVERGED, jaxreplica.Status.NO_SUCH_STUDENT]).values
    faults = np.flatnonzero(~answered | (np.max(list(moves.values()), axis=0) > LIMIT))
    for i in faults[:12]:
        place = ", ".join(f"{name}={float(values[i]):.6g}" for name, values in axes.items())
        moved = max(moves, key=lambda name, i=i: moves[name][i])
        print(f"  {place}: {jaxreplica.Status(int(plain['status'][i])).label}, {moved} moved {moves[moved][i]:.1e}")
    return faults.size == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(PRESETS))
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--doubled", type=int, help="how many of the points to solve again (default: all)")
    parser.add_argument("--ridge", action="store_true", help="free the norm, with a ridge of 0 or in [1e-8, 1e3]")
    parser.add_argument("--ising", action="store_true", help="give student and teacher weights ±1")
    parser.add_argument("--wedge", action="store_true", help="give both a wedge of width 0 or in [0, 2.5]")
    arguments = parser.parse_args()
    repeated = min(arguments.doubled or arguments.points, arguments.points)
    kinds = {name: getattr(arguments, name) for name in ("ridge", "ising", "wedge")}
    sys.exit(sum(not check(preset, arguments.points, repeated, **kinds) for preset in arguments.presets))
