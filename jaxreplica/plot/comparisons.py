"""A theory's curve through measurements: that of a fit, or a prediction from data beside its subsamples."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxreplica.plot import axes
from jaxreplica.plot.axes import without_tex
from jaxreplica.plot.sweeps import curves
from jaxreplica.results import as_dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@without_tex
def measurements(data: xr.Dataset, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the theory as a curve, and in its colour the measurements, with bars of one standard error.

    Args:
        data: A result of `fit_curve` or `from_data`, also one that was saved and loaded.
        label: The curve's name in the legend. The default gives the fitted numbers, or the estimator.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    data = as_dataset(data)
    if (field := data.attrs.get("measured_field")) is None:
        raise ValueError("measurements takes a result of fit_curve or from_data; for a simulation, use error_bars")
    fitted = "number" in data.coords
    if label is None:
        label = axes.literal(fitted_numbers(data) if fitted else f"predicted for {data.attrs.get('label')}")
    x, ax = "alpha" if fitted else "examples", axes.axes_or_new(ax)
    before = len(ax.lines)
    theory = data.drop_vars(["number", "other_number"], errors="ignore")
    colour = curves(theory, field, x=x, label=label, ax=ax).lines[before].get_color()
    if "measured" in data:
        points = (np.ravel(data[name]) for name in ("measured_alpha" if fitted else x, "measured", "standard_error"))
        name = None if ax.containers else "measured"
        ax.errorbar(*points, fmt="o", color=colour, markersize=4, capsize=2, label=name)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax


def fitted_numbers(fit: xr.Dataset) -> str:
    """As in "label noise = 0.1013 ± 0.0042"."""
    return ", ".join(
        f"{name.replace('_', ' ')} = {fit[name].item():.4g} ± {fit[f'{name}_standard_error'].item():.2g}"
        for name in np.ravel(fit["number"]).tolist()
    )
