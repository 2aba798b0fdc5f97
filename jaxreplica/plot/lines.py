"""Learning curves."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica.plot import labels, selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which survives colour blindness. Its yellow, faint on white, comes last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
_CURVE = "jaxreplica-curve"
_UNSTABLE = "unstable"


def curves(
    data: xr.Dataset, field: str = selection.DEFAULT_FIELD, *, x: Hashable | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw a field against one coordinate, with a curve for each value of the others.

    Unstable stretches are dashed and failed points are gaps. Scattered points are not joined.

    Args:
        data: A result of `sweep` or `load`.
        field: The variable on the vertical axis.
        x: The variable on the horizontal axis. The default is `alpha`, or the longest axis if α is fixed.
        ax: Where to draw. The default is a new figure. Curves already there keep their colours.

    Returns:
        The axes.
    """
    x, along = selection.horizontal(data, field, x)
    others = selection.other_dims(data, field, along)
    places = list(np.ndindex(*(data.sizes[dim] for dim in others)))
    named = set(np.linspace(0, len(places) - 1, len(COLOURS)).round())
    ax = selection.axes_or_new(ax)
    drawn = sum(str(line.get_gid()).startswith(_CURVE) for line in ax.lines)

    for number, (place, colour) in enumerate(zip(places, _colours(len(places), drawn), strict=True)):
        curve = data.isel(dict(zip(others, place, strict=True)))
        names = [name for name in curve.coords if curve[name].size == 1 < data[name].size]
        label = labels.describe(curve, names) or ", ".join(f"#{index}" for index in place) or labels.title(data)
        style = {"label": label if number in named else None, "gid": f"{_CURVE}-{drawn + number}"}
        _draw_curve(ax, curve, field, x, colour, style)

    if selection.unstable(data, field).any() and _UNSTABLE not in [line.get_label() for line in ax.lines]:
        ax.plot([], [], color="0.4", linestyle="--", label=_UNSTABLE)
    heights = np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in ax.lines])
    ax.set_yscale("log" if selection.spans_decades(heights) else "linear")
    if selection.spaced_by_ratio(data[x].values):
        ax.set_xscale("log")
    ax.set(xlabel=labels.axis_label(x), ylabel=labels.axis_label(field), title="" if drawn else labels.title(data))
    ax.grid(alpha=0.25)
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False, fontsize="small")
    return ax


def _colours(count: int, drawn: int) -> list[Any]:
    if count <= len(COLOURS):
        return [COLOURS[(drawn + number) % len(COLOURS)] for number in range(count)]
    from matplotlib import colormaps

    return list(colormaps["viridis"](np.linspace(0, 0.9, count)))


def _draw_curve(ax: "Axes", curve: xr.Dataset, field: str, x: Hashable, colour: Any, style: dict[str, Any]) -> None:
    across = curve[x].values.ravel()
    order = np.argsort(across, kind="stable")
    across, height = across[order], curve[field].values.ravel()[order].astype(float)
    shaky = selection.unstable(curve, field).values.ravel()[order]
    present = np.isfinite(height)
    firm = present & ~shaky
    joined = not _scattered(curve, order)

    def beside(mask: np.ndarray) -> np.ndarray:
        padded = np.pad(mask, 1)
        return (padded[:-2] | padded[2:]) & joined

    # A point with no neighbour has no line, so it gets a marker: filled if stable and hollow if not.
    alone = present & ~beside(present)
    line = {"color": colour, "markersize": 4}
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
