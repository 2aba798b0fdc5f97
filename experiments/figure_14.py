"""Figure 14: Gibbs learning at T = 0.2 under output noise, a = 0.8."""

import numpy as np

import jaxreplica
from experiments import Report, _equilibrium
from jaxreplica import plot

GROUP = "gibbs"
FIELDS = {"generalization_error": "ε", "training_error": "$ε_t$", "teacher_overlap": "R", "self_overlap": "q"}


def run(report: Report) -> None:
    data = jaxreplica.sweep(
        "gibbs", rsb=0, alpha=np.linspace(0, 10, 201), temperature=0.2, label_noise=0.1, input_noise=0.0
    )
    report.save("gibbs", data)

    ax = report.axes()
    for field, symbol in FIELDS.items():
        plot.curves(data, field, label=symbol, ax=ax)
    if not report.quick:
        colours = dict(zip(FIELDS, plot.COLOURS, strict=False))
        _equilibrium.draw(report, "equilibrium", ax, colours, temperature=0.2, label_noise=0.1, input_noise=0.0)
    ax.set(ylabel="errors and overlaps", yscale="linear")

    report.claim("q < 1 at every α", data["self_overlap"] < 1)
    report.claim("the training error is positive from the start", data["training_error"] > 0)
    report.claim("ε only falls: there is no overfitting", data["generalization_error"].diff("alpha") < 0)
    report.number("ε at α = 10", data["generalization_error"][-1])
