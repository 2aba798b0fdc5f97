"""The true curves of Gibbs learning, beside the lectures' symmetric ones."""

from typing import Any

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report
from jaxreplica import plot


def draw(report: Report, name: str, ax: Any, colours: dict[str, str], **parameters: float) -> xr.Dataset:
    """Draw some fields up to α = 10, each in its colour, wherever the equilibrium breaks replica symmetry."""
    data = report.save(
        name, jaxreplica.sweep("gibbs", alpha=np.linspace(2, 10, 9 if report.quick else 81), **parameters)
    )
    broken = data.isel(alpha=data["rsb_steps"].values > 0)
    for field, colour in colours.items():
        plot.curves(broken, field, label="", color=colour, linewidth=1, ax=ax)
    return data
