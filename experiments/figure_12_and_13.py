"""Figures 12 and 13: Gibbs learning at T = 0 from a noisy teacher."""

import numpy as np

import jaxreplica
from experiments import Report, _equilibrium
from jaxreplica import plot

GROUP = "transitions"
FIELDS = {"generalization_error": "ε", "training_error": "$ε_t$", "teacher_overlap": "R", "self_overlap": "q"}
TEACHERS = {
    "input": ("Figure 12: input noise, γ = 0.8", {"label_noise": 0.0, "input_noise": 0.75}),
    "output": ("Figure 13: output noise, a = 0.8", {"label_noise": 0.1, "input_noise": 0.0}),
}


def run(report: Report) -> None:
    for ax, (name, (title, noise)) in zip(report.axes(2), TEACHERS.items(), strict=True):
        events = jaxreplica.transitions(jaxreplica.preset("gibbs", rsb=0, temperature=0.0, **noise), (1, 10))
        critical = next(event for event in events if event.kind == "capacity")
        # The curves have a cusp at α_c, so the grid closes in on it from both sides.
        offsets = np.geomspace(1e-6, 0.6, 50)
        alpha = np.unique([*np.linspace(0, 10, 101), *(critical.alpha - offsets), *(critical.alpha + offsets)])
        data = report.save(name, jaxreplica.sweep("gibbs", rsb=0, alpha=alpha, temperature=0.0, **noise))

        for field, symbol in FIELDS.items():
            plot.curves(data, field, label=symbol, ax=ax)
        if not report.quick:
            colours = dict(zip(FIELDS, plot.COLOURS, strict=False))
            _equilibrium.draw(report, f"{name}_equilibrium", ax, colours, temperature=0.0, **noise)
        inset = ax.inset_axes((0.64, 0.4, 0.33, 0.28))
        plot.curves(data.sel(alpha=slice(critical.alpha - 0.6, critical.alpha + 0.2)), label="", ax=inset)
        inset.set(title="", xlabel="α", ylabel="ε")
        inset.xaxis.labelpad = inset.yaxis.labelpad = 0
        for axes in (inset, ax):
            axes.axvline(critical.alpha, color="0.3", linestyle=":", linewidth=1, label="$α_c$")
        ax.set(title=title, ylabel="errors and overlaps", yscale="linear")
        ax.legend(frameon=False, ncols=4, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15))

        below, above = data.sel(alpha=slice(critical.alpha)), data.sel(alpha=slice(critical.alpha, None))
        product = critical.alpha * below["prediction_error"][-1]
        report.number(f"{name} noise: α_c", critical.alpha)
        report.number(f"{name} noise: α_c ε_p, equations (132) and (136)", product, lectures=1)
        report.number(f"{name} noise: α of the least ε below α_c", below["generalization_error"].idxmin())
        report.claim(
            f"{name} noise: ε rises again before α_c", below["generalization_error"].min() < critical.error_below - 1e-6
        )
        report.claim(f"{name} noise: replica symmetry fails exactly past α_c", below["stable"].all() & ~above["stable"])
