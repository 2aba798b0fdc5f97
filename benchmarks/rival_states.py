"""Check each `branch=` of `sweep` against the curves of `branches`, for seeded models whose states compete.

Usage: python benchmarks/rival_states.py [--models N] [--points N] [--seed N] {ising,wedge} ...

The models are cold and nearly clean, and α lies around their transitions, because that is where states are easy to
miss. The curves are evaluated at each α itself, so nothing is interpolated.
"""

import argparse
import math
import sys
import time

import numpy as np
import xarray as xr

import jaxreplica
from jaxreplica.phases.landscape import explore

RANGES = {"ising": (0.5, 6.0), "wedge": (1.0, 30.0)}
FIXED = {"ising": {"weights": "ising", "rsb": 0}, "wedge": {"rsb": 0}}
TOLERANCE = 1e-7
FAILURES = 1e-3


def random_model(kind: str, generator: np.random.Generator) -> dict[str, float]:
    """The temperature and the noises are log-uniform, and each is 0 for a good share of the models."""

    def often_zero(value: float, share: float) -> float:
        return value * (generator.random() > share)

    common = {
        "temperature": often_zero(10 ** generator.uniform(-1.3, 0.3), 0.35),
        "label_noise": often_zero(10 ** generator.uniform(-2.3, -0.5), 0.35),
        "input_noise": often_zero(10 ** generator.uniform(-2, 0), 0.6),
    }
    if kind == "wedge":
        return common | {"wedge": generator.uniform(0.05, 2.5)}
    return common | {"margin": often_zero(generator.uniform(-0.5, 1), 0.6)}


def traced_errors(kind: str, parameters: dict[str, float], alphas: np.ndarray) -> dict[str, list[float]]:
    """The error of each branch on the traced curves. It is NaN where they have no such state."""
    spans = explore(jaxreplica.preset("gibbs", **FIXED[kind], **parameters), RANGES[kind]).spans

    def errors(alpha: float, *kinds: str) -> list[float]:
        present = [span for span in spans if span.kind in kinds and span.low <= alpha <= span.high]
        return [span.segment.state(alpha)["generalization_error"] for span in present] or [math.nan]

    return {
        "dominant": [errors(alpha, "dominant")[0] for alpha in alphas],
        "uninformed": [max(errors(alpha, "dominant", "metastable")) for alpha in alphas],
        "informed": [min(errors(alpha, "dominant", "metastable")) for alpha in alphas],
    }


def check(kind: str, models: int, points: int, seed: int) -> bool:
    """Print a line for each branch, and say whether none is wrong and few fail."""
    generator, rows, expected = np.random.default_rng(seed), [], {}
    for _ in range(models):
        low, high = np.log(RANGES[kind])
        parameters, alphas = random_model(kind, generator), np.exp(generator.uniform(low, high, points))
        rows += [parameters | {"alpha": alpha} for alpha in alphas.tolist()]
        for branch, errors in traced_errors(kind, parameters, alphas).items():
            expected.setdefault(branch, []).extend(errors)

    axes, passed = {name: xr.DataArray([row[name] for row in rows], dims="point") for name in rows[0]}, True
    for branch, errors in expected.items():
        options = jaxreplica.SweepOptions(branch=branch, progress=False)
        found = jaxreplica.sweep("gibbs", options=options, **FIXED[kind], **axes)
        failed, gaps = ~found["converged"].values, np.abs(found["generalization_error"].values - errors)
        wrong, rivals = ~failed & ~(gaps <= TOLERANCE), np.abs(np.subtract(errors, expected["dominant"])) > TOLERANCE
        print(
            f"{kind}, {branch}: {len(rows)} points, {rivals.sum()} of them metastable; {failed.sum()} failed, "
            f"{wrong.sum()} disagree; largest gap {np.nanmax(gaps):.1e}",
            flush=True,
        )
        for index in np.flatnonzero(failed | wrong)[:12]:
            error, status = found["generalization_error"].values[index], int(found["status"][index])
            print(f"  {rows[index]}: {error:.8g}, {jaxreplica.Status(status).label}; traced {errors[index]:.8g}")
        passed &= not wrong.any() and failed.mean() <= FAILURES
    return bool(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=list(RANGES))
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--points", type=int, default=20, help="values of α for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    failures = sum(not check(kind, arguments.models, arguments.points, arguments.seed) for kind in arguments.kinds)
    print(f"{time.process_time():.0f} s of CPU")
    sys.exit(failures)
