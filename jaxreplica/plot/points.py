"""Simulated points with error bars."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxreplica.plot import labels, selection
from jaxreplica.plot.lines import COLOURS, curves
from jaxreplica.plot.typesetting import without_tex

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^v"
_INCOMPLETE = "converged runs only"


@without_tex
def error_bars(
    data: xr.Dataset,
    field: str = selection.DEFAULT_FIELD,
    *,
    theory: xr.Dataset | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a simulation's means against α, with bars of one standard error.

    A point at which some runs did not converge is hollow, since the mean of the others is biased.

    Args:
        data: A result of `simulate`.
        field: The variable on the vertical axis.
        theory: A result of `sweep` over α alone, to be drawn as a curve in the same colour.
        label: The points' name in the legend. The default gives the algorithm and N.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    from jaxreplica.simulation import average

    if isinstance(data, xr.Dataset) and "realization" in data.dims:
        selection.check_numeric(data, "converged")
        selection.check_numeric(data, field)
    points = average(data, field)
    for name, values in (("data", points["mean"]), ("theory", None if theory is None else theory.get(field))):
        if values is not None and (others := selection.other_dims(values.to_dataset(name=field), field, "alpha")):
            raise ValueError(f"{name} varies with {others[0]} too: select one value of it")
    ax = selection.axes_or_new(ax)
    drawn = len(ax.containers) // 2
    colour = COLOURS[drawn % len(COLOURS)]
    if theory is not None:
        before, name = set(ax.lines), ": ".join(filter(None, ["theory", labels.title(theory)]))
        lines = curves(theory, field, x="alpha", label=name, ax=ax).lines
        colour = next(line for line in lines if line not in before).get_color()

    alpha, mean, error, complete = (
        np.ravel(points[name].values) for name in ("alpha", "mean", "standard_error", "complete")
    )
    if label is None:
        size = f", N = {data['dimension'].item()}" if "dimension" in data.coords else ""
        label = f"{data.attrs.get('algorithm', 'simulation')}{size}"
    style = {"color": colour, "fmt": _MARKERS[drawn % len(_MARKERS)], "markersize": 4, "capsize": 2}
    ax.errorbar(alpha[complete], mean[complete], error[complete], label=label, **style)
    partial = ~complete & np.isfinite(mean)
    name = _INCOMPLETE if partial.any() else None
    ax.errorbar(alpha[partial], mean[partial], error[partial], markerfacecolor="white", label=name, **style)
    if selection.spaced_by_ratio(alpha):
        ax.set_xscale("log")
    ax.set(xlabel=labels.axis_label("alpha"), ylabel=labels.axis_label(field, data))
    ax.grid(alpha=0.25)
    ax.legend(frameon=False, fontsize="small")
    return ax
