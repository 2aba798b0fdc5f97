"""Phase diagrams of Gibbs learning."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
PLANES = {
    "noisy": ("Label noise 0.1", {"alpha": (1, 100), "temperature": (0, 0.4), "label_noise": 0.1}),
    "ising": ("Ising weights", {"alpha": (0.5, 4), "temperature": (0, 1.5), "weights": "ising"}),
    "wedge": ("Reversed wedge", {"alpha": (1, 30), "wedge": (0.1, 2.5)}),
}


def run(report: Report) -> None:
    for ax, (name, (title, plane)) in zip(report.axes(3), PLANES.items(), strict=True):
        lines = report.save(name, jaxreplica.phase_boundaries("gibbs", **plane))
        plot.phase_diagram(lines, ax=ax).set_title(title)
        report.claim(f"{name}: the whole plane is settled", not lines.attrs["doubts"])
        if name == "ising":
            jump = lines["alpha"].values[lines["kind"] == "first-order"]
            report.number("ising: α of the jump at T = 0", jump[0], lectures=1.245)
    critical = lines.isel(point=lines["landmark"] == "critical point")
    report.number("wedge: width at the critical point", np.median(critical["wedge"]))
