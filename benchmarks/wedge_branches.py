"""Check `sweep` against `branches` for 50 widths of the reversed wedge: `python benchmarks/wedge_branches.py`.

A shuffled grid of α must give the same results as a sorted one, and both must lie on the dominant pieces. The grid
for each width is a sample of those pieces' own points, so nothing is interpolated, and it crowds around each jump.
"""

import sys
import time
import warnings

import numpy as np

import jaxreplica

WIDTHS = np.linspace(0.1, 2.5, 50)
RANGE = (0.1, 30.0)
POINTS = 20
FIELDS = ("generalization_error", "teacher_overlap", "self_overlap", "entropy")
TOLERANCE = 1e-7


def compare(width: float, generator: np.random.Generator) -> tuple[int, bool, float, int]:
    """The points, whether their order was irrelevant, the largest gap from `branches`, and the failed points."""
    model = jaxreplica.preset("gibbs", wedge=width, rsb=0)
    curves = jaxreplica.branches(model, RANGE, tolerance=1e-3)
    dominant = curves.isel(point=curves["kind"].values == "dominant")
    # At a jump two states are dominant, and a sweep may give either. Its nearest neighbours stay in.
    alpha = dominant["alpha"].values
    tied = np.isclose(alpha[1:], alpha[:-1], rtol=1e-12)
    tied = np.append(tied, False) | np.append(False, tied)
    chosen = np.convolve(tied, np.ones(5), "same") > 0
    chosen[np.linspace(0, alpha.size - 1, POINTS).astype(int)] = True
    expected = dominant.isel(point=chosen & ~tied)

    options = jaxreplica.SweepOptions(progress=False)
    in_order, shuffled = (
        jaxreplica.sweep("gibbs", alpha=grid, wedge=width, rsb=0, options=options)
        for grid in (expected["alpha"].values, generator.permutation(expected["alpha"].values))
    )
    for alpha, status in zip(in_order["alpha"].values.tolist(), in_order["status"].values.tolist(), strict=True):
        if status != jaxreplica.Status.CONVERGED:
            print(f"wedge={float(width)!r}, alpha={alpha!r}: {jaxreplica.Status(status).label}")
    gaps = [np.abs(in_order[name].values - expected[name].values) for name in FIELDS]
    return (
        in_order.sizes["alpha"],
        shuffled.sortby("alpha").equals(in_order),
        float(np.nanmax(gaps)),
        int((~in_order["converged"]).sum()),
    )


def main() -> int:
    """Print a line for each width, and return 1 if any fails."""
    warnings.simplefilter("error", RuntimeWarning)
    generator, rows = np.random.default_rng(0), []
    for width in WIDTHS:
        rows.append(compare(width, generator))
        points, same, gap, _ = rows[-1]
        print(
            f"width {width:.4f}: {points} points, order {'irrelevant' if same else 'MATTERS'}, gap {gap:.1e}",
            flush=True,
        )
    failed = sum(not (same and gap <= TOLERANCE) or unsolved > 0 for _, same, gap, unsolved in rows)
    points, _, gaps, unsolved = np.transpose(rows)
    print(f"{failed} of {len(rows)} widths fail; largest gap {gaps.max():.1e}")
    print(f"{unsolved.sum():.0f} of {points.sum():.0f} points did not converge")
    print(f"{time.process_time():.0f} s of CPU")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
