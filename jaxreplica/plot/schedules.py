"""A teacher's schedule of thresholds."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxreplica.plot import labels, selection
from jaxreplica.plot.lines import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def thresholds(data: xr.Dataset, *, ax: "Axes | None" = None) -> "Axes":
    """Draw u_min against α. A staircase is drawn exactly, however few points the dataset has.

    Args:
        data: From `evaluate_schedule`, or from the `to_dataset` or the saved file of an optimised schedule.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    selection.check_numeric(data, "selection_threshold")
    ax, alpha = selection.axes_or_new(ax), data["alpha"].values
    if "starts" in data.attrs:
        starts = np.array(data.attrs["starts"])
        used = starts < alpha.max()
        heights = np.array(data.attrs["thresholds"])[used]
        ax.step([*starts[used], alpha.max()], [*heights, heights[-1]], where="post", color=COLOURS[0])
    else:
        ax.plot(alpha, data["selection_threshold"].broadcast_like(data["alpha"]), color=COLOURS[0])
    ax.set(xlabel=labels.axis_label("alpha"), ylabel=labels.axis_label("selection_threshold"))
    ax.grid(alpha=0.25)
    return ax
