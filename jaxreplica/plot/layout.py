"""The choice of a picture that suits a dataset's shape."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxreplica.plot import selection
from jaxreplica.plot.lines import COLOURS, curves
from jaxreplica.plot.maps import heat_map, vertical
from jaxreplica.results import AbstractStorable, as_dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 12


def draw(
    data: xr.Dataset | AbstractStorable,
    field: str = selection.DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a `heat_map` if two axes vary and would make more than eight curves, and `curves` otherwise."""
    data = as_dataset(data)
    x, along = selection.horizontal(data, field, x)
    y = vertical(data, field, x, along)
    dense = y is not None and data[y].size > len(COLOURS)
    return (heat_map if dense else curves)(data, field, x=x, ax=ax)


def fill_figure(
    data: xr.Dataset | AbstractStorable,
    field: str = selection.DEFAULT_FIELD,
    *,
    x: Hashable | None = None,
    figure: "Figure",
) -> "list[Axes]":
    """Size an empty figure and `draw` on it, in up to twelve panels if one would be too crowded.

    Returns:
        The panels. Each holds the horizontal axis and the longest other one, at one value of the rest.
    """
    from jaxreplica.plot.ticks import write_out_decades  # it imports matplotlib

    data = as_dataset(data)
    x, along = selection.horizontal(data, field, x)
    others = selection.other_dims(data, field, along)
    crowded = math.prod(data.sizes[dim] for dim in others) > len(COLOURS)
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
        panels.append(draw(part, field, x=x, ax=figure.add_subplot(rows, columns, panel)))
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
        scale = (LogNorm if selection.spans_decades(finite) else Normalize)(finite.min(), finite.max())
        for mesh in meshes:
            mesh.set_norm(scale)
