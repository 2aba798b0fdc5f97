"""Section 4.5: teachers that no student can copy."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
# A title, a temperature to compare with 0, and the model's parameters.
TEACHERS = {
    "threshold": ("Teacher with a threshold, θ = 0.5", 0.2, {"teacher_threshold": 0.5}),
    "wedge": ("Reversed-wedge teacher, γ = 0.5", 0.2, {"teacher_wedge": 0.5}),
    "ising": ("Spherical teacher, Ising student", 0.5, {"weights": "ising", "teacher_weights": "spherical"}),
}


def run(report: Report) -> None:
    for ax, (name, (title, warmer, parameters)) in zip(report.axes(3), TEACHERS.items(), strict=True):
        curves = {}
        for temperature in (0.0, warmer):
            model = jaxreplica.preset("gibbs", rsb=0, temperature=temperature, **parameters)
            data = report.save(f"{name}_{temperature}", jaxreplica.branches(model, (0.01, 10), tolerance=1e-4))
            curves[temperature] = data.isel(point=data["kind"] == "dominant").sortby("alpha")
            plot.branches(curves[temperature], label=f"T = {temperature:g}", ax=ax)
        events = jaxreplica.transitions(jaxreplica.preset("gibbs", rsb=0, temperature=0.0, **parameters), (0.5, 10))
        critical = next(event for event in events if event.kind in ("capacity", "zero-entropy"))
        ax.axvline(critical.alpha, color="0.3", linestyle=":", linewidth=1)
        ax.annotate("$α_c$", (critical.alpha, 0.98), xycoords=("data", "axes fraction"), ha="right", va="top")
        ax.set(title=title, ylim=(0.2, 0.52))

        cold, warm = (curve["generalization_error"] for curve in curves.values())
        report.number(f"{name}: α_c", critical.alpha)
        rise = np.max(cold.values - np.minimum.accumulate(cold.values))
        frozen = "Ising students freeze at α_c before q reaches 1, and ε keeps falling." if name == "ising" else ""
        report.claim(f"{name}: at T = 0, ε rises somewhere", rise > 1e-6, differs=frozen)
        report.number(f"{name}: the size of that rise", rise)
        report.number(f"{name}: ε at α = 10, T = 0", cold[-1])
        report.number(f"{name}: ε at α = 10, T = {warmer}", warm[-1])
