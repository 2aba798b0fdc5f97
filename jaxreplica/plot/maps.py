"""Heat maps of two-axis grids."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxreplica.plot import labels, selection
from jaxreplica.plot.typesetting import without_tex
from jaxreplica.results import AbstractStorable, as_dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@without_tex
def heat_map(
    data: xr.Dataset | AbstractStorable,
    field: str = selection.DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a field over two axes in colour, with a colour bar.

    Unstable regions are hatched, inside a dashed line. Failed points are grey.

    Args:
        data: A result of `sweep` or `load` in which exactly two axes vary.
        field: The variable shown as colour.
        x: The horizontal axis. The default is `alpha`, or the longer axis if α is fixed.
        ax: Where to draw. The default is a new figure.

    Returns:
        The axes.
    """
    from matplotlib.patches import Patch

    data = as_dataset(data)
    x, along = selection.horizontal(data, field, x)
    if (y := vertical(data, field, x, along)) is None:
        raise ValueError(
            f"a heat map needs exactly two numeric axes that vary, but {field} has {dict(data[field].sizes)}; "
            "fix the others with data.sel, or draw curves"
        )
    (across, columns), (up, rows) = (np.unique(data[name].values, return_index=True) for name in (x, y))

    def plane(values: xr.DataArray) -> np.ndarray:
        return values.squeeze().transpose(*data[y].dims, along).values[np.ix_(rows, columns)]

    values, shaky = plane(data[field]).astype(float), plane(selection.unstable(data, field))
    log_x, log_y = selection.spaced_by_ratio(across), selection.spaced_by_ratio(up)
    ax = selection.axes_or_new(ax)
    ax.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear", facecolor="0.85")
    mesh = ax.pcolormesh(
        _edges(across, log_x),
        _edges(up, log_y),
        np.ma.masked_invalid(values),
        cmap="viridis",
        norm="log" if selection.spans_decades(values) else None,
        rasterized=True,
    )
    ax.figure.colorbar(mesh, ax=ax, label=labels.axis_label(field, data))

    keys = []
    if shaky.any():
        ax.contourf(across, up, shaky, levels=[0.5, 1.5], colors="none", hatches=["//"])
        keys.append(Patch(facecolor="none", hatch="///", label="unstable"))
        if not shaky.all():
            ax.contour(across, up, shaky, levels=[0.5], colors="white", linestyles="--")
    if not np.isfinite(values).all():
        keys.append(Patch(facecolor="0.85", edgecolor="0.4", label="no value"))
    if keys:
        ax.legend(handles=keys, loc="upper right", fontsize="small")
    ax.set(xlabel=labels.axis_label(x), ylabel=labels.axis_label(y), title=labels.title(data))
    return ax


def vertical(data: xr.Dataset, field: str, x: Hashable, along: Hashable | None) -> Hashable | None:
    """The coordinate that makes a plane with `x`, or None if the field does not lie on one."""
    others = selection.other_dims(data, field, along)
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
