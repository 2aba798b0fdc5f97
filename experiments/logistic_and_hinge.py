"""Logistic and hinge learning from a logistic teacher of gain 3."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
GAIN = 3.0


def run(report: Report) -> None:
    alpha, (left, right) = np.geomspace(0.3, 30, 121), report.axes(2)
    bayes = report.save("bayes", jaxreplica.sweep("bayes", alpha=alpha, teacher_gain=GAIN))
    for name, title, ax in (("logistic", "Logistic loss", left), ("perceptron", "Hinge loss", right)):
        data = report.save(name, jaxreplica.sweep(name, alpha=alpha, ridge=[0.0, 0.1, 3.0], teacher_gain=GAIN))
        model = jaxreplica.preset(name, ridge=0.0, teacher_gain=GAIN)
        (capacity,) = jaxreplica.transitions(model, (1, 10))
        runs = jaxreplica.simulate(model, [1.0, 2.5, 6.0, 12.0], dimension=200, realizations=40, seed=0)
        plot.error_bars(report.save(f"{name}_runs", runs), label="ridge = 0, N = 200", ax=ax)
        plot.curves(data, ax=ax)
        plot.curves(bayes, label="Bayes", ax=ax)
        ax.axvline(capacity.alpha, color="0.5", linewidth=0.8)
        ax.set(title=title)

        report.number(f"{title}: capacity", capacity.alpha)
        excess = data["generalization_error"] / bayes["generalization_error"] - 1
        report.claim(f"{title}: no ridge beats the Bayes rule", excess > 0)
