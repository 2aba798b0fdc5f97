"""Section 4.3: where replica symmetry fails in Gibbs learning."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

GROUP = "transitions"
TEACHERS = {
    "input": ("Input noise, γ = 0.8", {"label_noise": 0.0, "input_noise": 0.75}),
    "output": ("Output noise, a = 0.8", {"label_noise": 0.1, "input_noise": 0.0}),
}


def run(report: Report) -> None:
    temperatures = np.append(0, np.arange(2, 101) / 200)
    for ax, (name, (title, noise)) in zip(report.axes(2), TEACHERS.items(), strict=True):
        plane = jaxreplica.sweep("gibbs", rsb=0, alpha=np.geomspace(1, 100, 100), temperature=temperatures, **noise)
        lines = jaxreplica.phase_boundaries("gibbs", rsb=0, alpha=(1, 100), temperature=(0, 0.5), **noise)
        report.save(f"{name}_plane", plane[["generalization_error", "replicon", "stable", "status"]])
        onset = report.save(f"{name}_line", lines).isel(point=lines["kind"] == "instability")

        plot.heat_map(plane, ax=ax).set_title(title)
        (line,) = ax.plot(
            onset["alpha"], onset["temperature"], color=plot.COLOURS[1], linewidth=2.5, label="replicon = 0"
        )
        ax.legend(handles=[*ax.get_legend().legend_handles, line], loc="upper left", fontsize="small")

        cold, warm = np.interp([0, 0.2], onset["temperature"], onset["alpha"])
        ratio = cold / lines["alpha"][lines["kind"] == "capacity"].item()
        report.number(f"{name} noise: α of the instability ÷ α_c, at T = 0", ratio, lectures=1, within=1e-8)
        report.number(f"{name} noise: α of the instability at T = 0.2", warm)
