"""Figure 8: Gibbs learning at zero temperature."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "gibbs"


def run(report: Report) -> None:
    alpha = [*np.linspace(0, 10, 101), 1e4]
    data = jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=0.0, label_noise=0.0, input_noise=0.0)
    shown, far = report.save("gibbs", data).sel(alpha=slice(10)), data.sel(alpha=1e4)

    ax = report.axes()
    plot.curves(shown, "generalization_error", label="generalization error ε", ax=ax)
    plot.curves(shown, "teacher_overlap", label="teacher overlap R", ax=ax)
    ax.set(ylabel="ε and R", ylim=(0, 1))
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0.06, 0))
    inset = ax.inset_axes((0.52, 0.32, 0.45, 0.48))
    plot.curves(shown, "entropy", label="entropy s", color=plot.COLOURS[2], ax=inset)
    plot.curves(shown, "information_gain", label="information gain ΔI", color=plot.COLOURS[3], ax=inset)
    inset.set(xlabel="α", ylabel="nats")

    report.number("αε at α = 10⁴", 1e4 * far["generalization_error"], lectures=0.625)
    report.number("information gain at α = 0, in bits", data["information_gain"][0] / np.log(2), lectures=1)
    report.number("information gain at α = 10⁴, in bits", far["information_gain"] / np.log(2), lectures=0)
    report.claim("q = R", abs(data["self_overlap"] - data["teacher_overlap"]) < 1e-8)
    report.claim("replica symmetry holds", data["stable"])
