"""Which part of a dataset goes on which axis of a plot, and on what scale."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.solver.solution import FIELD_TYPES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_FIELD = "generalization_error"
# The ratio of largest to smallest from which a logarithmic scale is worth having.
_WIDE = 30


def check_numeric(data: xr.Dataset, name: Hashable) -> None:
    """Raise `ValueError` unless `name` is a variable or dimension of `data` that holds numbers."""
    names = [str(known) for known in (*data.variables, *data.dims) if data[known].dtype.kind in "fiub"]
    if name in FIELD_TYPES and name not in names:
        held = ", ".join(map(str, data.data_vars))
        raise ValueError(f"this plot needs the field {name}, which these results lack; they have {held}")
    if name not in names:
        raise unknown_name("numeric variable", name, dict.fromkeys(names))
    if data[name].size == 0:
        raise ValueError(f"{name} has no points to plot")


def horizontal(data: xr.Dataset, field: str, x: Hashable | None) -> tuple[Hashable, Hashable | None]:
    """The variable for the horizontal axis (by default α, if it varies) and the dimension along which it runs."""
    check_numeric(data, field)
    values = data[field]
    if x is None:
        names = [name for name in (*values.coords, *values.dims) if values[name].dtype.kind in "fiu"]
        if not names:
            raise ValueError(f"{field} has no numeric coordinate to be plotted against")
        x = max(names, key=lambda name: (values[name].size > 1, name == "alpha", values[name].size))
    check_numeric(data, x)
    if not set(data[x].dims) <= set(values.dims):
        raise ValueError(f"{field} does not vary with {x}")
    return x, max(data[x].dims, key=lambda dim: data.sizes[dim], default=None)


def other_dims(data: xr.Dataset, field: str, along: Hashable | None) -> list[Hashable]:
    """The field's remaining dimensions of more than one value, the longest first."""
    dims = [dim for dim in data[field].dims if dim != along and data.sizes[dim] > 1]
    return sorted(dims, key=lambda dim: -data.sizes[dim])


def unstable(data: xr.Dataset, field: str) -> xr.DataArray:
    """Where the field has a value that is flagged unstable."""
    values = data[field]
    if "stable" not in data or not set(data["stable"].dims) <= set(values.dims):
        return xr.zeros_like(values, dtype=bool)
    return np.isfinite(values) & (data["stable"] == 0)  # pyright: ignore[reportReturnType]


def spans_decades(values: np.ndarray) -> bool:
    """Whether the finite values are all positive and far apart."""
    finite = values[np.isfinite(values)].astype(float)
    return bool(finite.size and finite.min() > 0 and finite.max() >= _WIDE * finite.min())


def spaced_by_ratio(values: np.ndarray) -> bool:
    """Whether a coordinate was sampled more like `geomspace` than like `linspace`."""
    if not spans_decades(values):
        return False
    low, middle, high = np.quantile(np.unique(values[np.isfinite(values)]), [0, 0.5, 1])
    return bool(middle - low < 0.3 * (high - low))


def axes_or_new(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
