"""Fields over a grid: learning curves, heat maps, the choice between them, and simulated points."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica.models.parameters import Parameter
from jaxreplica.plot import axes
from jaxreplica.plot.axes import APPROXIMATE, BROKEN, COLOURS, DEFAULT_FIELD, SYMMETRY_STYLES, without_tex
from jaxreplica.results import AbstractStorable, as_dataset
from jaxreplica.solver import Solution, Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_CURVE, _BASELINE = "jaxreplica-curve", "jaxreplica-baseline"
# A step is a jump if it is this many times as tall and as steep as the steps beside it, and this share of the range.
_JUMP_RATIO, _JUMP_SHARE = 5.0, 0.02
_MOST_PANELS = 12
_MARKERS = "osD^v"
_INCOMPLETE = "converged runs only"


@without_tex
def curves(
    data: xr.Dataset | AbstractStorable,
    field: str = DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    baseline: xr.Dataset | AbstractStorable | None = None,
    label: str | None = None,
    color: Any = None,
    linewidth: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a field against one coordinate, with a curve for each value of the others.

    A stretch with broken symmetry lies on a pale band, and a symmetric approximation to one is dashed. Failed points
    and jumps are gaps. Scattered points are not joined.

    Args:
        data: A result of `sweep`, of `load` or of a search.
        field: The variable on the vertical axis.
        x: The variable on the horizontal axis. The default is `alpha`, or the longest axis if α is fixed.
        baseline: Other results, such as those of `bayes`, by whose field to divide. Each of their axes must hold the
            values that `data` has.
        label: The name in the legend. Several curves add their own values to it, and "" leaves them all out.
        color: One matplotlib colour for all these curves. The default gives each the next of a colour-blind-safe set.
        linewidth: In points.
        ax: Where to draw. The default is a new figure. Curves already there keep their colours.

    Returns:
        The axes.
    """
    data = axes.over_baseline(as_dataset(data), field, baseline)
    x, along = axes.horizontal(data, field, x)
    others = axes.other_dims(data, field, along)
    labelled = {dim for axis in data.coords.values() for dim in axis.dims}
    data = data.assign_coords({dim: data[dim] for dim in others if dim not in labelled})
    places = list(np.ndindex(*(data.sizes[dim] for dim in others)))
    named = set(np.linspace(0, len(places) - 1, len(COLOURS)).round())
    ax = axes.axes_or_new(ax)
    drawn = sum(str(line.get_gid()).startswith(_CURVE) for line in ax.lines)

    for number, (place, colour) in enumerate(zip(places, axes.colours(len(places), drawn), strict=True)):
        curve = data.isel(dict(zip(others, place, strict=True)))
        names = [name for name in curve.coords if curve[name].size == 1 < data[name].size]
        values = axes.describe(curve, names)
        name = ", ".join(filter(None, [label, values])) or axes.title(data)
        style = {"label": name if number in named and label != "" else None, "gid": f"{_CURVE}-{drawn + number}"}
        line = {"color": colour if color is None else color, "linewidth": linewidth, "markersize": 4}
        _draw_curve(ax, curve, field, x, line, style)

    # The keys to the kinds of line are drawn afresh, so that they stay last in the legend.
    for key, where in zip((APPROXIMATE, BROKEN), axes.symmetry_failures(data, field), strict=True):
        earlier = [line for line in ax.lines if line.get_label() == key and not np.size(line.get_xdata())]
        for line in earlier:
            line.remove()
        if earlier or where.any():
            ax.plot([], [], color="0.4", label=key, **SYMMETRY_STYLES[key])
    if data[field].attrs.get("is_ratio") and not any(line.get_gid() == _BASELINE for line in ax.lines):
        ax.axhline(1.0, color="0.4", linewidth=0.8, gid=_BASELINE)
    heights = np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in ax.lines])
    ax.set_yscale("log" if axes.spans_decades(heights) else "linear")
    if axes.spaced_by_ratio(data[x].values):
        ax.set_xscale("log")
    axes.finish(ax, x, field, data).set_title("" if drawn else axes.title(data))
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False, fontsize="small")
    return ax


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
    joined = not _scattered(curve, order)
    gaps = _jumps(across, height)
    across, height = np.insert(across, gaps, across[gaps]), np.insert(height, gaps, np.nan)
    shaky, broken = (
        np.insert(mask.values.ravel()[order], gaps, False) for mask in axes.symmetry_failures(curve, field)
    )
    present = np.isfinite(height)
    firm = present & ~shaky

    def beside(mask: np.ndarray) -> np.ndarray:
        padded = np.pad(mask, 1)
        return (padded[:-2] | padded[2:]) & joined

    # A point with no neighbour has no line, so it gets a marker: hollow for an approximation, else filled.
    alone = present & ~beside(present)
    solid = line | style | {"linestyle": "-" if joined else "none"}
    marks = {"marker": "o", "markevery": alone} if (alone & firm).any() else {}
    ax.plot(across, np.where(firm, height, np.nan), **solid, **marks)
    if shaky.any():
        dashed = line | {"linestyle": "--" if joined else "none", "markerfacecolor": "none"}
        marks = {"marker": "o", "markevery": alone} if (alone & shaky).any() else {}
        ax.plot(across, np.where(shaky | (firm & beside(shaky)), height, np.nan), **dashed, **marks)
    if broken.any():
        band = line | SYMMETRY_STYLES[BROKEN] | {"linestyle": solid["linestyle"], "marker": "o", "markersize": 8}
        ax.plot(across, np.where(broken, height, np.nan), **band, markevery=broken & ~beside(broken))


def _scattered(curve: xr.Dataset, order: np.ndarray) -> bool:
    """Whether some other parameter jumps about along the curve, so that a line through it would mean nothing."""
    for name, coordinate in curve.coords.items():
        if name not in curve.dims and coordinate.size == order.size and coordinate.dtype.kind == "f":
            slopes = np.sign(np.diff(coordinate.values.ravel()[order]))
            if np.count_nonzero(np.diff(slopes[slopes != 0])) > order.size / 4:
                return True
    return False


@without_tex
def heat_map(
    data: xr.Dataset | AbstractStorable,
    field: str = DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    baseline: xr.Dataset | AbstractStorable | None = None,
    contours: int | Sequence[float] = (),
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a field over two axes in colour, with a colour bar.

    A region with broken symmetry is dotted, and a symmetric approximation to one is hatched. Failed points are grey.

    Args:
        data: A result of `sweep` or `load` in which exactly two axes vary.
        field: The variable shown as colour.
        x: The horizontal axis. The default is `alpha`, or the longer axis if α is fixed.
        baseline: As for `curves`.
        contours: The values at which to draw labelled lines, or about how many round ones to choose.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    from matplotlib.patches import Patch

    data = axes.over_baseline(as_dataset(data), field, baseline)
    x, along = axes.horizontal(data, field, x)
    if (y := _vertical(data, field, x, along)) is None:
        raise ValueError(
            f"a heat map needs exactly two numeric axes that vary, but {field} has {dict(data[field].sizes)}; "
            "fix the others with data.sel, or draw curves"
        )
    (across, columns), (up, rows) = (np.unique(data[name].values, return_index=True) for name in (x, y))

    def plane(values: xr.DataArray) -> np.ndarray:
        return values.squeeze().transpose(*data[y].dims, along).values[np.ix_(rows, columns)]

    values, regions = plane(data[field]).astype(float), map(plane, axes.symmetry_failures(data, field))
    log_x, log_y = axes.spaced_by_ratio(across), axes.spaced_by_ratio(up)
    ax = axes.axes_or_new(ax)
    ax.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear", facecolor="0.85")
    mesh = ax.pcolormesh(
        _edges(across, log_x),
        _edges(up, log_y),
        np.ma.masked_invalid(values),
        cmap="viridis",
        norm="log" if axes.spans_decades(values) else None,
        rasterized=True,
    )
    ax.figure.colorbar(mesh, ax=ax, label=axes.axis_label(field, data))

    if np.size(contours):
        _draw_contours(ax, across, up, values, contours)

    keys = []
    for key, hatch, region in zip((APPROXIMATE, BROKEN), "/.", regions, strict=True):
        if region.any():
            ax.contourf(across, up, region, levels=[0.5, 1.5], colors="none", hatches=[2 * hatch])
            keys.append(Patch(facecolor="none", hatch=3 * hatch, label=key))
            if not region.all():
                ax.contour(across, up, region, levels=[0.5], colors="white", linestyles="--")
    if not np.isfinite(values).all():
        keys.append(Patch(facecolor="0.85", edgecolor="0.4", label="no value"))
    if keys:
        ax.legend(handles=keys, loc="upper right", fontsize="small")
    ax.set(xlabel=axes.axis_label(x), ylabel=axes.axis_label(y), title=axes.title(data))
    return ax


def _draw_contours(ax: "Axes", across: np.ndarray, up: np.ndarray, values: np.ndarray, contours: Any) -> None:
    from matplotlib.patheffects import withStroke
    from matplotlib.ticker import LogLocator, MaxNLocator

    Parameter("contours", "", -math.inf if np.ndim(contours) else 1).check(contours)
    finite = values[np.isfinite(values)]
    low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    if not np.ndim(contours) and low < high:
        decades = axes.spans_decades(finite) and math.log10(high / low)
        subs = (1, 2, 5) if 2 * decades < contours else (1,)
        locator = LogLocator(subs=subs, numticks=100) if decades else MaxNLocator(int(contours) + 1)
        contours = locator.tick_values(low, high)
    if levels := [level for level in np.unique(contours) if low < level < high]:
        lines = ax.contour(across, up, np.ma.masked_invalid(values), levels, colors="black", linewidths=0.8)
        for drawn in (lines, *ax.clabel(lines, fmt="%g", fontsize="small")):
            drawn.set_path_effects([withStroke(linewidth=2, foreground="white")])


def _vertical(data: xr.Dataset, field: str, x: Hashable, along: Hashable | None) -> Hashable | None:
    """The coordinate that makes a plane with `x`, or None if the field does not lie on one."""
    others = axes.other_dims(data, field, along)
    if len(others) != 1 or data[x].ndim != 1 or np.unique(data[x].values).size < 2:
        return None
    for name in (others[0], *data.coords):
        axis = data[name]
        if name in data.coords and axis.dims == tuple(others) and axis.dtype.kind in "fiu" and np.unique(axis).size > 1:
            return name
    return None


def _edges(centres: np.ndarray, logarithmic: bool) -> np.ndarray:
    """Cell edges midway between the points on the axis's scale. The outer cells stop at the range swept."""
    middles = np.sqrt(centres[:-1] * centres[1:]) if logarithmic else (centres[:-1] + centres[1:]) / 2
    return np.concatenate([centres[:1], middles, centres[-1:]])


def draw(
    data: xr.Dataset | AbstractStorable,
    field: str = DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    baseline: xr.Dataset | AbstractStorable | None = None,
    contours: int | Sequence[float] = (),
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a `heat_map` if there are `contours`, or two axes that would make more than eight curves, else `curves`."""
    data = as_dataset(data)
    x, along = axes.horizontal(data, field, x)
    y = _vertical(data, field, x, along)
    if np.size(contours) or (y is not None and data[y].size > len(COLOURS)):
        return heat_map(data, field, x=x, baseline=baseline, contours=contours, ax=ax)
    return curves(data, field, x=x, baseline=baseline, ax=ax)


def fill_figure(
    data: xr.Dataset | AbstractStorable,
    field: str = DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    baseline: xr.Dataset | AbstractStorable | None = None,
    contours: int | Sequence[float] = (),
    figure: "Figure",
) -> "list[Axes]":
    """Size an empty figure and `draw` on it, in up to twelve panels if one would be too crowded.

    Returns:
        The panels. Each holds the horizontal axis and the longest other one, at one value of the rest.
    """
    from jaxreplica.plot.ticks import write_out_decades  # it imports matplotlib

    data = axes.over_baseline(as_dataset(data), field, baseline)
    x, along = axes.horizontal(data, field, x)
    others = axes.other_dims(data, field, along)
    crowded = np.size(contours) or math.prod(data.sizes[dim] for dim in others) > len(COLOURS)
    outer = {dim: data.sizes[dim] for dim in others[1:] if crowded}
    slices = math.prod(outer.values())
    shown = np.linspace(0, slices - 1, min(slices, _MOST_PANELS)).round().astype(int)
    columns = math.ceil(math.sqrt(shown.size))
    rows = math.ceil(shown.size / columns)

    figure.set_layout_engine("constrained")
    figure.set_size_inches(1.4 + 5 * columns, 0.8 + 3.6 * rows)
    if shown.size < slices:
        figure.suptitle(f"{shown.size} of {slices} slices", usetex=False)
    panels = []
    for panel, number in enumerate(shown, start=1):
        place = np.unravel_index(number, tuple(outer.values()))
        part = data.isel(dict(zip(outer, place, strict=True)))
        panels.append(draw(part, field, x=x, contours=contours, ax=figure.add_subplot(rows, columns, panel)))
    _share_colours(panels, data[field].values)
    for panel in panels:
        write_out_decades(panel)
    return panels


def _share_colours(panels: "list[Axes]", values: np.ndarray) -> None:
    """Let a colour mean the same number in every heat map."""
    from matplotlib.collections import QuadMesh
    from matplotlib.colors import LogNorm, Normalize

    finite = values[np.isfinite(values)].astype(float)
    meshes = [drawn for panel in panels for drawn in panel.collections if isinstance(drawn, QuadMesh)]
    if len(meshes) > 1 and finite.size:
        scale = (LogNorm if axes.spans_decades(finite) else Normalize)(finite.min(), finite.max())
        for mesh in meshes:
            mesh.set_norm(scale)


@without_tex
def overlap_function(data: xr.Dataset | Solution, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw Parisi's function q(m): two students have an overlap of at most q with the probability m.

    It is level for a symmetric solution. In a ground state the horizontal axis is βm, and q rises to 1.

    Args:
        data: A `Solution`, or a result of `sweep`, with `overlaps` and `breakpoints`. Up to eight points are drawn,
            from those with broken symmetry if there are any.
        label: The name in the legend. Several points add their own values to it.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    data = as_dataset(data)
    if not {"overlaps", "breakpoints", "status"} <= set(data):
        raise ValueError("this plot needs the fields overlaps and breakpoints, of a model whose symmetry may break")
    converged = data["status"] == Status.CONVERGED
    broken = converged & (data.get("rsb_steps", 0) > 0)
    places = np.argwhere(np.atleast_1d(broken if broken.any() else converged))
    if not len(places):
        raise ValueError("no point has converged, so there is no overlap function to draw")
    shown = places[np.linspace(0, len(places) - 1, min(len(places), len(COLOURS))).round().astype(int)]
    data = data.assign_coords({dim: data[dim] for dim in data["status"].dims if not data[dim].coords})
    points = [data.isel(dict(zip(data["status"].dims, place, strict=False))) for place in shown]
    steps = [point["breakpoints"].values[np.isfinite(point["breakpoints"].values)] for point in points]
    frozen = [bool(len(one) and point["overlaps"][len(one)] == 1) for point, one in zip(points, steps, strict=True)]
    end = max(1.0, *(1.2 * one[-1] for one, cold in zip(steps, frozen, strict=True) if cold), 0.0)
    ax = axes.axes_or_new(ax)
    for point, breakpoints, colour in zip(points, steps, axes.colours(len(points), len(ax.patches)), strict=True):
        varying = [name for name in point.coords if point[name].size == 1 < data[name].size]
        name = ", ".join(filter(None, [label, axes.describe(point, varying)])) or None
        heights = point["overlaps"].values[: breakpoints.size + 1]
        ax.stairs(heights, [0, *breakpoints, end], baseline=None, color=colour, linewidth=1.5, label=name)
    axes.finish(ax, "m, or βm in a ground state" if any(frozen) else "m", "overlaps").set_title(axes.title(data))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax


@without_tex
def error_bars(
    data: xr.Dataset,
    field: str = DEFAULT_FIELD,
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
        axes.check_numeric(data, "converged")
        axes.check_numeric(data, field)
    points = average(data, field)
    for name, values in (("data", points["mean"]), ("theory", None if theory is None else theory.get(field))):
        if values is not None and (others := axes.other_dims(values.to_dataset(name=field), field, "alpha")):
            raise ValueError(f"{name} varies with {others[0]} too: select one value of it")
    ax = axes.axes_or_new(ax)
    drawn = len(ax.containers) // 2
    colour = COLOURS[drawn % len(COLOURS)]
    if theory is not None:
        before, name = set(ax.lines), ": ".join(filter(None, ["theory", axes.title(theory)]))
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
    if axes.spaced_by_ratio(alpha):
        ax.set_xscale("log")
    axes.finish(ax, "alpha", field, data).legend(frameon=False, fontsize="small")
    return ax
