"""Section 4.5: storing random labels."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "transitions"


def separable_share(dimension: int, alpha: float, sets: int, random: np.random.Generator) -> float:
    """The share of random training sets that some perceptron can learn."""
    count = round(alpha * dimension)
    draws = ((random.normal(size=(count, dimension)), random.choice([-1, 1], count)) for _ in range(sets))
    return float(np.mean([jaxreplica.is_separable(inputs, labels) for inputs, labels in draws]))


def run(report: Report) -> None:
    # A teacher who flips half of the labels tells the student nothing.
    model = jaxreplica.preset("gibbs", rsb=0, temperature=0.0, label_noise=0.5, input_noise=0.0)
    capacity = next(event for event in jaxreplica.transitions(model, (1, 3)) if event.kind == "capacity")
    stable = jaxreplica.sweep("max-stability", alpha=np.linspace(0.1, 1.999, 100), label_noise=0.5)
    random, sets = np.random.default_rng(0), 40 if report.quick else 400
    grid = {"dimension": [10, 30, 100], "alpha": np.arange(10, 31) / 10}
    shares = [[separable_share(size, alpha, sets, random) for alpha in grid["alpha"]] for size in grid["dimension"]]
    simulated = report.save("separable", xr.Dataset({"share": (tuple(grid), shares)}, coords=grid))

    left, right = report.axes(2)
    plot.curves(report.save("margin", stable), "achieved_margin", ax=left)
    left.set(title="The most stable student", ylabel="greatest margin κ", yscale="linear")
    for (size, share), marker in zip(simulated["share"].groupby("dimension"), "osD", strict=True):
        share = share.squeeze()
        bars = np.sqrt(share * (1 - share) / sets)
        right.errorbar(grid["alpha"], share, bars, marker=marker, markersize=3, linewidth=1, label=f"N = {size}")
    right.axvline(capacity.alpha, color="0.3", linestyle=":", linewidth=1, label="$α_c$, N → ∞")
    right.set(title=f"{sets} random sets a point", xlabel="examples per weight α", ylabel="share that can be learnt")
    right.legend(frameon=False)

    report.number("storage capacity α_c", capacity.alpha)
    report.number("R at the capacity", capacity.overlap_below, lectures=0, within=1e-8)
    report.number("share of the sets that can be learnt at α = 2", simulated["share"].sel(alpha=2).mean())
