"""Sparse recovery without noise: the lasso against the Bayes rule."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    left, right = report.axes(2)
    bayes = jaxreplica.preset("bayes-regression", teacher_density=0.2)
    pursuit = jaxreplica.preset("least-squares", lasso=0.0, teacher_density=0.2)
    curve = report.save("lasso", jaxreplica.sweep(pursuit, alpha=np.linspace(0.02, 0.7, 137)))
    left.plot(curve["alpha"], curve["generalization_error"], color=plot.COLOURS[2], label="lasso, penalty 0")
    for name, model, colour in (("message passing", bayes, plot.COLOURS[1]), ("lasso", pursuit, plot.COLOURS[2])):
        runs = jaxreplica.simulate(model, [0.1, 0.25, 0.45, 0.6], dimension=500, realizations=10, seed=0)
        errors = report.save(f"{name.replace(' ', '_')}_runs", runs)["generalization_error"]
        mean, bar = errors.mean("realization"), errors.std("realization", ddof=1) / 10**0.5
        left.errorbar(runs["alpha"], mean, bar, fmt="o", markersize=4, color=colour, label=f"{name}, N = 500")
    plot.branches(report.save("bayes", jaxreplica.branches(bayes, (0.02, 0.7))), ax=left)
    left.set(title="Density 0.2", xscale="linear", yscale="linear")

    grid = {"alpha": (0.01, 1.5), "teacher_density": np.linspace(0.05, 0.95, 19)}
    informed = report.save("bayes_lines", jaxreplica.phase_diagram("bayes-regression", **grid))
    convex = report.save("lasso_line", jaxreplica.phase_diagram("least-squares", lasso=0.0, **grid))
    for label, data, kind, colour in (
        ("lasso (Donoho and Tanner)", convex, "recovery", plot.COLOURS[2]),
        ("message passing (spinodal)", informed, "spinodal", plot.COLOURS[1]),
        ("Bayes rule", informed, "first-order", plot.COLOURS[0]),
    ):
        line = data["alpha"].where(data["kind"] == kind).max("event")
        right.plot(line["teacher_density"], line, color=colour, label=label)
        report.number(f"{label}: α at density 0.2", line.sel(teacher_density=0.2, method="nearest"))
    right.set(title="Recovery is perfect above each line", xlabel="teacher density", ylabel="examples per weight α")
    right.legend(frameon=False, fontsize="small")
