"""Figures 3 to 5: a perceptron learns to rank two 10-bit numbers."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report, _ranking
from jaxreplica import plot

GROUP = "gibbs"


def run(report: Report) -> None:
    counts, realizations = [0, 10, 20, 30, 40, 50, 75, 100, 125, 150, 175, 200], 100 if report.quick else 1000
    couplings = _ranking.train(counts, realizations=realizations, seed=0)
    errors = np.apply_along_axis(_ranking.error, -1, couplings)
    mean, standard_error = errors.mean(axis=1), errors.std(axis=1, ddof=1) / np.sqrt(realizations)
    fields = {"generalization_error": ("examples", mean), "standard_error": ("examples", standard_error)}
    report.save("simulation", xr.Dataset(fields, coords={"examples": counts, "realizations": realizations}))

    # Scripts that give the same keywords share one compiled program, so this group spells out the absent noises.
    alpha = np.arange(201) / _ranking.DIMENSION
    gibbs = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=0.0, label_noise=0.0, input_noise=0.0)
    annealed = jaxreplica.sweep("annealed", alpha=alpha)

    perfect, curve, *learnt = report.axes(2, 2)
    for name, data in {"quenched": gibbs, "annealed": annealed}.items():
        data = report.save(name, data.assign_coords(examples=("alpha", np.arange(201))))
        plot.curves(data, x="examples", label=f"{name} theory, N → ∞", ax=curve)
    curve.errorbar(counts, mean, standard_error, fmt="ko", markersize=4, label=f"mean of {realizations} runs, N = 20")
    curve.set(title="Figure 4: the error over all inputs", xlabel="examples p", ylim=(0, 0.53))
    curve.legend(frameon=False)

    index = np.arange(1, _ranking.DIMENSION + 1)
    panels = {"Figure 3: the perfect couplings": (perfect, _ranking.PERFECT)}
    for ax, count in zip(learnt, (50, 200), strict=True):
        student = couplings[counts.index(count), 0]
        student = student * 2**9 / student[0]
        report.save(f"couplings_{count}", xr.Dataset({"coupling": ("index", student)}, coords={"index": index}))
        panels[f"Figure 5: one student after {count} examples"] = ax, student
        ax.plot(index, _ranking.PERFECT, "k_", markersize=11, label="perfect")
    for title, (ax, values) in panels.items():
        ax.bar(index[:10], values[:10], color=plot.COLOURS[0], label="bits of the left number")
        ax.bar(index[10:], values[10:], color=plot.COLOURS[4], label="bits of the right number")
        ax.set(title=title, xlabel="index i", ylabel="coupling $J_i$, with $J_1 = 2^9$", xticks=[1, 5, 10, 15, 20])
        ax.set_ylim(-700, 900)
        ax.legend(frameon=False)

    leading = np.where(abs(_ranking.PERFECT) >= 2**7, _ranking.PERFECT, 0)
    report.number("ε of the perfect couplings", _ranking.error(_ranking.PERFECT), lectures=0, within=0)
    report.number("share right with the six leading couplings", 1 - _ranking.error(leading), lectures=15 / 16)
    report.number("ε at p = 0, within three standard errors", mean[0], lectures=0.5, within=3 * standard_error[0])
    for count in (50, 200):
        report.number(f"ε at p = {count}, simulated", mean[counts.index(count)])
        report.number(f"ε at p = {count}, quenched theory", gibbs["generalization_error"][count])
    report.claim("the simulated ε falls with every step in p", np.diff(mean) < 0)
    excess = annealed["generalization_error"] - gibbs["generalization_error"]
    report.claim("the annealed ε lies above the quenched", excess[1:] > 0)
