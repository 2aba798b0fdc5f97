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
_MOST_NAMED = 12
_SCHEDULE = "jaxreplica-schedule"
_ANCHOR = 300  # Δ = 1, where examples lie at every α


@without_tex
def potentials(result: "PotentialResult", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the potential that a search found, and dotted the analytic optimum of each of its tasks.

    At zero temperature the scale and offset of V do not matter. So V is multiplied by its typical susceptibility, each
    analytic curve is put on that scale, and all meet at Δ = 1. The legend counts the tasks that it does not name.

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
    scaled = (scales > 0) & (scales < np.inf)
    typical = np.exp(np.mean(np.log(scales[scaled]))) if scaled.any() else 1.0
    known = {
        index: curve * typical / scales[index]
        for index in np.flatnonzero(scaled)
        if (curve := _analytic(*points[index][:2])) is not None
    }
    level = np.mean([curve[_ANCHOR] for curve in known.values()] or [0.0])
    references = [curve - curve[_ANCHOR] + level for curve in known.values()]
    tasks = [{"α": alpha, **parameters} for _, alpha, parameters in points]
    varying = {key for task in tasks for key in task if task[key] != tasks[0].get(key)} or tasks[0]
    named = set(np.linspace(0, len(known) - 1, len(known) if len(known) <= _MOST_NAMED else len(COLOURS)).round())
    for number, (index, curve, colour) in enumerate(zip(known, references, axes.colours(len(known)), strict=True)):
        name = ", ".join(
            f"{key.replace('_', ' ')} = {value:g}" for key, value in tasks[index].items() if key in varying
        )
        ax.plot(
            _STABILITIES, curve, color=colour, linestyle=":", linewidth=2, label=f"best for {name}" * (number in named)
        )
    found = typical * (shape - shape[_ANCHOR]) + level
    ax.plot(_STABILITIES, found, color="black", linewidth=1.5, label="found" if scaled.any() else "found, unscaled")
    for count, note in (
        (len(known) - len(named), "drawn but not named"),
        (len(points) - len(known), "with no known optimum"),
    ):
        if count > 0:
            ax.plot([], [], linestyle="none", label=f"{count} of {len(points)} tasks {note}")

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
def thresholds(
    data: "xr.Dataset | ScheduleResult", *, label: str | None = None, color: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw u_min against α. A staircase is drawn exactly, however few points the dataset has.

    Args:
        data: A result of `optimize_schedule` or `evaluate_schedule`, also one that was saved and loaded.
        label: The name in the legend. The default is a search's objective and horizon.
        color: A matplotlib colour. The default is the next that no schedule on these axes has.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    from jaxreplica.optimization import ScheduleResult

    if isinstance(data, ScheduleResult):
        record = {"objective": data.objective, **vars(data.schedule)}
        across, heights = np.array([0.0, data.horizon]), None
    else:
        data = as_dataset(data)
        for name in ("selection_threshold", "alpha"):
            axes.check_numeric(data, name)
        record, across = data.attrs, data["alpha"].values
        heights = data["selection_threshold"].broadcast_like(data["alpha"]).transpose(*data["alpha"].dims, ...)
    horizon, ax = across.max(), axes.axes_or_new(ax)
    drawn = sum(line.get_gid() == _SCHEDULE for line in ax.lines)
    usual = f"{record['objective']}, up to α = {horizon:g}" if "objective" in record else f"schedule {drawn + 1}"
    colour = axes.colours(1, drawn)[0] if color is None else color
    style = {"color": colour, "label": axes.literal(usual) if label is None else label, "gid": _SCHEDULE}
    if "starts" in record:
        starts, steps = np.atleast_1d(record["starts"], record["thresholds"])  # NetCDF reads a list of one as a number
        used = (starts < horizon) | (starts == 0)
        ax.step([*starts[used], horizon], [*steps[used], steps[used][-1]], where="post", **style)
    else:
        ax.plot(across, np.asarray(heights), **style)
    if (drawn or label) and ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return axes.finish(ax, "alpha", "selection_threshold")
