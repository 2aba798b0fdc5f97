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
POINTS = 60
FIELDS = ("generalization_error", "teacher_overlap", "self_overlap", "entropy")
TOLERANCE = 1e-7


def compare(width: float, generator: np.random.Generator) -> tuple[int, bool, float]:
    """The number of points, whether their order made no difference, and the largest gap from `branches`."""
    model = jaxreplica.preset("gibbs", wedge=width)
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
        jaxreplica.sweep("gibbs", alpha=grid, wedge=width, options=options)
        for grid in (expected["alpha"].values, generator.permutation(expected["alpha"].values))
    )
    gaps = [np.abs(in_order[name].values - expected[name].values) for name in FIELDS]
    return in_order.sizes["alpha"], shuffled.sortby("alpha").equals(in_order), float(np.max(gaps))


def main() -> int:
    """Print a line for each width, and return 1 if any fails."""
    warnings.simplefilter("error", RuntimeWarning)
    generator, rows = np.random.default_rng(0), []
    for width in WIDTHS:
        rows.append(compare(width, generator))
        points, same, gap = rows[-1]
        print(f"width {width:.4f}: {points} points, order {'irrelevant' if same else 'MATTERS'}, gap {gap:.1e}")
    failed = sum(not (same and gap <= TOLERANCE) for _, same, gap in rows)
    points, _, gaps = np.transpose(rows)
    print(f"{failed} of {len(rows)} widths fail; {points.sum():.0f} points; largest gap {gaps.max():.1e}")
    print(f"{time.process_time():.0f} s of CPU")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
