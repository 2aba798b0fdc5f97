"""Learning curves."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica.plot import labels, selection
from jaxreplica.plot.typesetting import without_tex
from jaxreplica.results import AbstractStorable, as_dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which survives colour blindness. Its yellow, faint on white, comes last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
_CURVE = "jaxreplica-curve"
_UNSTABLE = "unstable"
# A step is a jump if it is this many times as tall and as steep as the steps beside it, and this share of the range.
_JUMP_RATIO, _JUMP_SHARE = 5.0, 0.02


@without_tex
def curves(
    data: xr.Dataset | AbstractStorable,
    field: str = selection.DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    label: str | None = None,
    color: Any = None,
    linewidth: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a field against one coordinate, with a curve for each value of the others.

    Unstable stretches are dashed, and failed points and jumps are gaps. Scattered points are not joined.

    Args:
        data: A result of `sweep`, of `load` or of a search.
        field: The variable on the vertical axis.
        x: The variable on the horizontal axis. The default is `alpha`, or the longest axis if α is fixed.
        label: The name in the legend. Several curves add their own values to it, and "" leaves them all out.
        color: One matplotlib colour for all these curves. The default gives each the next of a colour-blind-safe set.
        linewidth: In points.
        ax: Where to draw. The default is a new figure. Curves already there keep their colours.

    Returns:
        The axes.
    """
    data = as_dataset(data)
    x, along = selection.horizontal(data, field, x)
    others = selection.other_dims(data, field, along)
    places = list(np.ndindex(*(data.sizes[dim] for dim in others)))
    named = set(np.linspace(0, len(places) - 1, len(COLOURS)).round())
    ax = selection.axes_or_new(ax)
    drawn = sum(str(line.get_gid()).startswith(_CURVE) for line in ax.lines)

    for number, (place, colour) in enumerate(zip(places, _colours(len(places), drawn), strict=True)):
        curve = data.isel(dict(zip(others, place, strict=True)))
        names = [name for name in curve.coords if curve[name].size == 1 < data[name].size]
        values = labels.describe(curve, names) or ", ".join(f"#{index}" for index in place)
        name = ", ".join(filter(None, [label, values])) or labels.title(data)
        style = {"label": name if number in named and label != "" else None, "gid": f"{_CURVE}-{drawn + number}"}
        line = {"color": colour if color is None else color, "linewidth": linewidth, "markersize": 4}
        _draw_curve(ax, curve, field, x, line, style)

    # The key to the dashes is drawn afresh, so that it stays last in the legend.
    keys = [line for line in ax.lines if line.get_label() == _UNSTABLE and not np.size(line.get_xdata())]
    for key in keys:
        key.remove()
    if keys or selection.unstable(data, field).any():
        ax.plot([], [], color="0.4", linestyle="--", label=_UNSTABLE)
    heights = np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in ax.lines])
    ax.set_yscale("log" if selection.spans_decades(heights) else "linear")
    if selection.spaced_by_ratio(data[x].values):
        ax.set_xscale("log")
    ax.set(
        xlabel=labels.axis_label(x), ylabel=labels.axis_label(field, data), title="" if drawn else labels.title(data)
    )
    ax.grid(alpha=0.25)
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False, fontsize="small")
    return ax


def _colours(count: int, drawn: int) -> list[Any]:
    if count <= len(COLOURS):
        return [COLOURS[(drawn + number) % len(COLOURS)] for number in range(count)]
    from matplotlib import colormaps

    return list(colormaps["viridis"](np.linspace(0, 0.9, count)))


def _jumps(across: np.ndarray, height: np.ndarray) -> np.ndarray:
    """The index after each step that dwarfs both of its neighbours. The first and last steps cannot be judged."""
    height = np.where(np.isfinite(height), height, np.nan)
    if np.count_nonzero(~np.isnan(height)) < 4:
        return np.array([], dtype=int)
    rise, run = np.abs(np.diff(height)), np.diff(across.astype(float))
    found = rise[1:-1] > _JUMP_SHARE * (np.nanmax(height) - np.nanmin(height))
    for side in (slice(None, -2), slice(2, None)):
        found &= rise[1:-1] * np.minimum(run[side], run[1:-1]) > _JUMP_RATIO * rise[side] * run[1:-1]
    return np.flatnonzero(found) + 2


def _draw_curve(
    ax: "Axes", curve: xr.Dataset, field: str, x: Hashable, line: dict[str, Any], style: dict[str, Any]
) -> None:
    across = curve[x].values.ravel()
    order = np.argsort(across, kind="stable")
    across, height = across[order], curve[field].values.ravel()[order].astype(float)
    shaky = selection.unstable(curve, field).values.ravel()[order]
    joined = not _scattered(curve, order)
    gaps = _jumps(across, height)
    across, height = np.insert(across, gaps, across[gaps]), np.insert(height, gaps, np.nan)
    shaky, present = np.insert(shaky, gaps, False), np.isfinite(height)
    firm = present & ~shaky

    def beside(mask: np.ndarray) -> np.ndarray:
        padded = np.pad(mask, 1)
        return (padded[:-2] | padded[2:]) & joined

    # A point with no neighbour has no line, so it gets a marker: filled if stable and hollow if not.
    alone = present & ~beside(present)
    solid = line | style | {"linestyle": "-" if joined else "none"}
    marks = {"marker": "o", "markevery": alone} if (alone & firm).any() else {}
    ax.plot(across, np.where(firm, height, np.nan), **solid, **marks)
    if shaky.any():
        dashed = line | {"linestyle": "--" if joined else "none", "markerfacecolor": "none"}
        marks = {"marker": "o", "markevery": alone} if (alone & shaky).any() else {}
        ax.plot(across, np.where(shaky | (firm & beside(shaky)), height, np.nan), **dashed, **marks)


def _scattered(curve: xr.Dataset, order: np.ndarray) -> bool:
    """Whether some other parameter jumps about along the curve, so that a line through it would mean nothing."""
    for name, coordinate in curve.coords.items():
        if name not in curve.dims and coordinate.size == order.size and coordinate.dtype.kind == "f":
            slopes = np.sign(np.diff(coordinate.values.ravel()[order]))
            if np.count_nonzero(np.diff(slopes[slopes != 0])) > order.size / 4:
                return True
    return False
