"""Online learning: four rules, and the plateau of a soft committee."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot
from jaxreplica.simulation import average

SLOW = True


def compare(report: Report, name: str, model: jaxreplica.Model, marks: list[float], ax: object) -> None:
    """Draw a curve, and runs at N = 500 at some of its points."""
    options = jaxreplica.SweepOptions(label=name)
    curve = report.save(name, jaxreplica.sweep(model, alpha=np.linspace(0, marks[-1], 121), options=options))
    runs = jaxreplica.simulate(model, marks, dimension=500, realizations=20, seed=0)
    plot.error_bars(report.save(f"{name}_runs", runs), theory=curve, label=f"runs: {name}", ax=ax)
    points = average(runs)
    gaps = points["mean"] - curve["generalization_error"].interp(alpha=marks)
    report.claim(f"{name}: runs lie within three standard errors", abs(gaps) < 3 * points["standard_error"])


def run(report: Report) -> None:
    left, right = report.axes(2)
    for name in ("hebb", "perceptron", "adatron", "optimal"):
        compare(report, name, jaxreplica.preset(f"online-{name}", initial_overlap=0.2), [2.0, 6.0, 12.0, 24.0], left)
    left.set(title="Perceptrons, N = 500", yscale="log")

    for overlap in (0.1, 0.3):
        model = jaxreplica.preset("online-soft-committee", initial_teacher_overlaps=overlap)
        compare(report, f"R = {overlap} at first", model, [5.0, 15.0, 25.0, 40.0, 60.0], right)
    slight = jaxreplica.preset("online-soft-committee", initial_teacher_overlaps=0.001)
    curve = report.save("plateau", jaxreplica.sweep(slight, alpha=np.linspace(0, 150, 151)))
    plot.curves(curve, label="R = 0.001 at first", ax=right)
    right.set(title="A soft committee of two units, N = 500", yscale="log", ylabel="half the mean squared error")
    report.number("the error on the plateau, at α = 50", curve["generalization_error"].sel(alpha=50))
