"""Section 4.5: the temperature that matches output noise, a = 0.8."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"
NOISE = 0.1
MATCHED = 1 / np.log((1 - NOISE) / NOISE)  # equation (148)


def run(report: Report) -> None:
    temperatures = np.sort([*np.arange(20, 201) / 200, MATCHED])
    data = jaxreplica.sweep("gibbs", rsb=0, alpha=5.0, temperature=temperatures, label_noise=NOISE, input_noise=0.0)
    # The mean of all the students has the overlap R/√q.
    data["error_of_mean"] = np.arccos(data["teacher_overlap"] / np.sqrt(data["self_overlap"])) / np.pi
    matched = report.save("temperatures", data).sel(temperature=MATCHED)
    alpha = [*np.linspace(0, 10, 101), 1e4]
    curves = jaxreplica.sweep(
        "gibbs", rsb=0, alpha=alpha, temperature=[0.2, MATCHED], label_noise=NOISE, input_noise=0.0
    )
    report.save("curves", curves)

    overlaps, errors, learning = report.axes(3)
    plot.curves(data, "teacher_overlap", label="R", ax=overlaps)
    plot.curves(data, "self_overlap", label="q", ax=overlaps)
    plot.curves(data, "generalization_error", label="one Gibbs student", ax=errors)
    plot.curves(data, "error_of_mean", label="the mean of the students", ax=errors)
    for ax, label in ((overlaps, "overlaps"), (errors, "generalization error ε")):
        ax.axvline(MATCHED, color="0.3", linestyle=":", linewidth=1, label="matched T")
        ax.set(title="α = 5", ylabel=label)
        ax.legend(frameon=False, fontsize="small")
    plot.curves(curves.sel(alpha=slice(10)), ax=learning).set_title("Figure 14's temperature and the matched one")

    gap = (data["self_overlap"] - data["teacher_overlap"]).values
    report.number("β at which q = R", 1 / temperatures[np.argmin(abs(gap))], lectures=2.197)
    report.number("training error there", matched["training_error"], lectures=NOISE, within=1e-8)
    report.claim(
        "q > R below that temperature, and q < R above",
        np.delete(gap * (MATCHED - temperatures), np.argmin(abs(gap))) > 0,
    )
    report.number("best T for the mean of the students", data["error_of_mean"].idxmin(), lectures=MATCHED)
    report.number(
        "best T for one student at α = 5",
        data["generalization_error"].idxmin(),
        lectures=MATCHED,
        differs="The matched temperature is best for the students' mean. A single student does better when colder.",
    )
    colder, tuned = 1e4 * curves["generalization_error"].sel(alpha=1e4)
    report.number("αε at α = 10⁴, T = 0.2 (symmetric)", colder)
    report.number("αε at α = 10⁴, matched T", tuned)
    report.claim("the matched T has the smaller prefactor", tuned < colder, differs="For the same reason.")
