"""What a search found: a potential beside the analytic optimum, and a teacher's schedule of thresholds."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica.models import Model
from jaxreplica.plot import axes
from jaxreplica.plot.axes import COLOURS, without_tex
from jaxreplica.results import as_dataset
from jaxreplica.solver import optimal_potential

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxreplica.optimization import PotentialResult, ScheduleResult


_STABILITIES = np.linspace(-2, 3, 501)
_ANCHOR = 300  # Δ = 1, where examples lie at every α


@without_tex
def potentials(result: "PotentialResult", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the potential that a search found, and dotted the analytic optimum, for up to eight of its points.

    At zero temperature the scale and offset of V do not matter. So each found curve is multiplied by its point's
    susceptibility, which is the analytic curve's scale, and shifted to meet that curve at Δ = 1.

    Args:
        result: From `optimize_potential`.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    from jaxreplica.optimization import PotentialResult

    if not isinstance(result, PotentialResult):
        raise TypeError(f"potentials takes a result of optimize_potential, got {result!r:.60}")
    ax = axes.axes_or_new(ax)
    points, shape = result.points(), np.asarray(result.potential(_STABILITIES))
    scales = np.ravel(result.solution.susceptibility)
    shown = np.linspace(0, len(points) - 1, min(len(points), len(COLOURS))).round().astype(int)
    references = []
    for index, colour in zip(shown, COLOURS, strict=False):
        model, alpha, parameters = points[index]
        name = ", ".join(f"{key.replace('_', ' ')} = {value:g}" for key, value in {"α": alpha, **parameters}.items())
        scaled = 0 < scales[index] < np.inf
        found = (shape - shape[_ANCHOR]) * (scales[index] if scaled else 1.0)
        if scaled and (reference := _analytic(model, alpha)) is not None:
            references.append(reference)
            found += references[-1][_ANCHOR]
            label = "analytic optimum" if len(references) == 1 else None
            ax.plot(_STABILITIES, references[-1], color=colour, linestyle=":", linewidth=2.5, label=label)
        ax.plot(
            _STABILITIES, found, color=colour, linewidth=1.2, label=f"found{'' if scaled else ', unscaled'}: {name}"
        )

    # Where no example lies, the found curve is free to leave the picture.
    finite = np.concatenate([[], *references])
    if (finite := finite[np.isfinite(finite)]).size:
        ax.set_ylim(finite.min() - 0.1 * np.ptp(finite), finite.max() + 0.3 * np.ptp(finite))
    axes.finish(ax, "stability", "potential times susceptibility, xV").legend(frameon=False, fontsize="small")
    return ax


def _analytic(model: Model, alpha: float) -> np.ndarray | None:
    try:
        return None if model.has_own_theory else np.asarray(optimal_potential(model, alpha)(_STABILITIES))
    except ValueError:  # none is known for this teacher and these weights
        return None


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
            axes.check_numeric(data, name)
        if "starts" in data.attrs:
            ax = _staircase(data.attrs["starts"], data.attrs["thresholds"], data["alpha"].values.max(), ax)
        else:
            ax = axes.axes_or_new(ax)
            heights = data["selection_threshold"].broadcast_like(data["alpha"])
            ax.plot(data["alpha"].values, heights.transpose(*data["alpha"].dims, ...), color=COLOURS[0])
    return axes.finish(ax, "alpha", "selection_threshold")


def _staircase(starts: Any, heights: Any, horizon: float, ax: "Axes | None") -> "Axes":
    starts, heights = np.atleast_1d(starts, heights)  # NetCDF reads a list of one number as that number
    used = (starts < horizon) | (starts == 0)
    ax = axes.axes_or_new(ax)
    ax.step([*starts[used], horizon], [*heights[used], heights[used][-1]], where="post", color=COLOURS[0])
    return ax
