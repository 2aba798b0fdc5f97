"""Section 5.2: the student chooses the questions."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"
SLOW = True


def run(report: Report) -> None:
    left, right = report.axes(2)
    alpha = [*np.linspace(0, 10, 101), 1e4]
    random = report.save("hebb", jaxreplica.sweep("hebb", alpha=alpha))
    asked = report.save("hebb_queries", jaxreplica.sweep("hebb-queries", alpha=alpha))
    runs = jaxreplica.simulate(
        jaxreplica.preset("hebb-queries"), [1.0, 4.0, 8.0], dimension=200, realizations=50, seed=0
    )
    plot.curves(asked.sel(alpha=slice(10)), label="queries", ax=left)
    plot.curves(random.sel(alpha=slice(10)), label="random examples", ax=left)
    plot.error_bars(report.save("simulation", runs), label="simulated queries, N = 200", ax=left)
    left.set_title("Hebb's rule")

    alpha = np.linspace(0, 15, 151)
    gibbs = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=0.0, label_noise=0.0, input_noise=0.0)
    committee = jaxreplica.sweep("committee-queries", alpha=alpha)
    plot.curves(report.save("committee", committee), label="queries by a committee of two", ax=right)
    plot.curves(report.save("gibbs", gibbs), label="random examples", ax=right)
    right.set_title("Gibbs learning")

    ratio = asked["generalization_error"] / random["generalization_error"]
    report.number("Hebb: ε with queries ÷ ε without, at α = 10⁴", ratio[-1], lectures=0.5)
    report.claim("Hebb: queries help at every α", ratio[1:] < 1)
    rate = -np.log(committee["generalization_error"]).diff("alpha") / committee["alpha"].diff("alpha")
    report.claim("committee: ε falls exponentially", abs(rate.sel(alpha=slice(10, None)) / rate[-1] - 1) < 1e-3)
    report.number("committee: the rate of that fall", rate[-1])
    report.number("committee: information gain at α = 15, in nats", committee["information_gain"][-1])
