"""Figure 11: the α at which a noisy teacher's examples stop fitting."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report

GROUP = "transitions"


def run(report: Report) -> None:
    # The lectures' γ and a: 1 for a teacher without noise, and 0 for one who answers at random.
    signal = xr.DataArray([0.01, *np.arange(1, 20) / 20, 0.96, 0.97, 0.98, 0.99], dims="signal")
    noises = {
        "input": {"label_noise": 0.0, "input_noise": np.sqrt(1 / signal**2 - 1)},
        "output": {"label_noise": (1 - signal) / 2, "input_noise": 0.0},
    }
    ax, capacity = report.axes(), {}
    for name, noise in noises.items():
        events = jaxreplica.phase_diagram("gibbs", rsb=0, alpha=(1.9, 20), temperature=0.0, **noise)
        events = report.save(name, events.assign_coords(signal=signal))
        capacity[name] = events["alpha"].where(events["kind"] == "capacity").max("event")
    ax.plot(signal, capacity["input"], "o-", markersize=3, label="input or weight noise, against γ")
    ax.plot(signal, capacity["output"], "s-", markersize=3, label="output noise, against a")
    ax.set(xlabel="γ or a (1 is no noise)", ylabel="critical examples per weight $α_c$", xlim=(0, 1), ylim=(0, None))
    ax.legend(frameon=False)

    report.number("α_c for γ = 0.8", capacity["input"].sel(signal=0.8))
    report.number("α_c for a = 0.8", capacity["output"].sel(signal=0.8))
    report.claim("α_c is smaller for output noise", capacity["output"] < capacity["input"])
    report.claim("α_c grows as the noise fades", [values.diff("signal") > 0 for values in capacity.values()])
