"""A teacher's schedule of thresholds."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica.plot import labels, selection
from jaxreplica.plot.lines import COLOURS
from jaxreplica.plot.typesetting import without_tex
from jaxreplica.results import as_dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxreplica.optimization import ScheduleResult


@without_tex
def thresholds(data: "xr.Dataset | ScheduleResult", *, ax: "Axes | None" = None) -> "Axes":
    """Draw u_min against α. A staircase is drawn exactly, however few points the dataset has.

    Args:
        data: A result of `optimize_schedule` or `evaluate_schedule`, also one that was saved and loaded.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    from jaxreplica.optimization import ScheduleResult

    if isinstance(data, ScheduleResult):
        ax = _staircase(data.schedule.starts, data.schedule.thresholds, data.horizon, ax)
    else:
        data = as_dataset(data)
        for name in ("selection_threshold", "alpha"):
            selection.check_numeric(data, name)
        if "starts" in data.attrs:
            ax = _staircase(data.attrs["starts"], data.attrs["thresholds"], data["alpha"].values.max(), ax)
        else:
            ax = selection.axes_or_new(ax)
            heights = data["selection_threshold"].broadcast_like(data["alpha"])
            ax.plot(data["alpha"].values, heights.transpose(*data["alpha"].dims, ...), color=COLOURS[0])
    ax.set(xlabel=labels.axis_label("alpha"), ylabel=labels.axis_label("selection_threshold"))
    ax.grid(alpha=0.25)
    return ax


def _staircase(starts: Any, heights: Any, horizon: float, ax: "Axes | None") -> "Axes":
    starts, heights = np.atleast_1d(starts, heights)  # NetCDF reads a list of one number as that number
    used = (starts < horizon) | (starts == 0)
    ax = selection.axes_or_new(ax)
    ax.step([*starts[used], horizon], [*heights[used], heights[used][-1]], where="post", color=COLOURS[0])
    return ax
