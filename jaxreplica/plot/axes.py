"""What all plots share: which variable goes on which axis, on what scale, and with which words and colours."""

import functools
import textwrap
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np
import xarray as xr

from jaxreplica.models import PRESETS
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.results import as_dataset
from jaxreplica.saddle.solution import FIELD_TYPES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Okabe and Ito's palette, which survives colour blindness. Its yellow, faint on white, comes last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
APPROXIMATE, BROKEN = "symmetric approximation", "broken symmetry"
SYMMETRY_STYLES: dict[str, dict[str, Any]] = {
    BROKEN: {"linestyle": "-", "linewidth": 6, "alpha": 0.25, "solid_capstyle": "round", "zorder": 1.9},
    APPROXIMATE: {"linestyle": "--"},
}
DEFAULT_FIELD = "generalization_error"
# The ratio of largest to smallest from which a logarithmic scale is worth having.
_WIDE = 30
_SYMBOLS = {
    "alpha": "examples per weight α",
    "temperature": "temperature T",
    "stability": "stability Δ",
    "potential": "potential V",
    "margin": "margin κ",
    "wedge": "width γ of the wedge",
    "examples": "training examples",
    "examples_needed": "examples per weight needed, α",
    "generalization_error": "generalization error ε",
    "teacher_overlap": "teacher overlap R",
    "self_overlap": "self-overlap q",
    "overlaps": "overlap q of two students",
}
_OF_REAL_LABELS = {
    "generalization_error": "mean squared error against the teacher",
    "prediction_error": "mean squared error on fresh labels",
    "training_error": "mean squared error on training labels",
}
Arguments = ParamSpec("Arguments")
NO_TEX: dict[Any, Any] = {"text.usetex": False}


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
        own = set(values.dims) - set(data.get("status", values).dims)  # such as the levels of an order parameter
        x = max(names, key=lambda name: (values[name].size > 1, name == "alpha", name not in own, values[name].size))
    check_numeric(data, x)
    if not set(data[x].dims) <= set(values.dims):
        raise ValueError(f"{field} does not vary with {x}")
    return x, max(data[x].dims, key=lambda dim: data.sizes[dim], default=None)


def other_dims(data: xr.Dataset, field: str, along: Hashable | None) -> list[Hashable]:
    """The field's remaining dimensions of more than one value, the longest first."""
    dims = [dim for dim in data[field].dims if dim != along and data.sizes[dim] > 1]
    return sorted(dims, key=lambda dim: -data.sizes[dim])


def symmetry_failures(data: xr.Dataset, field: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Where the field is a symmetric approximation, and where it is that of a solution with broken symmetry."""
    present: Any = np.isfinite(data[field])

    def flag(name: str, usual: int) -> xr.DataArray | int:
        return data[name] if name in data and set(data[name].dims) <= set(present.dims) else usual

    broken = present & (flag("rsb_steps", 0) > 0)
    return present & (flag("stable", 1) == 0) & ~broken, broken


def over_baseline(data: xr.Dataset, field: str, baseline: Any) -> xr.Dataset:
    """The results with their field divided by that of other results, if there are any, at the same coordinates."""
    if baseline is None:
        return data
    baseline = as_dataset(baseline)
    check_numeric(data, field)
    check_numeric(baseline, field)
    parts = xr.Dataset({"values": baseline[field], "approximate": symmetry_failures(baseline, field)[0]})
    for dim in baseline[field].dims:
        if not (dim in data.coords and dim in parts.coords and np.isin(data[dim], parts[dim]).all()):
            raise ValueError(
                f"the baseline varies with {dim}, so it must hold each value that the results have of that"
            )
        parts = parts.drop_duplicates(dim).sel({dim: data[dim].variable})
    parts = parts.reset_coords(drop=True)
    ratio = data[field] / parts["values"].where(parts["values"] != 0)
    name = baseline.attrs.get("label", baseline.attrs.get("preset", "the baseline"))
    ratio.attrs = {"axis_label": f"{_words(field)} ÷ that of {name}", "is_ratio": 1}
    if parts["approximate"].any():  # and then so is the ratio
        exact = ~parts["approximate"]
        data = data.assign(stable=exact & data.get("stable", True), rsb_steps=exact * data.get("rsb_steps", 0))
    return data.assign({field: ratio})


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


def colours(count: int, drawn: int = 0) -> list[Any]:
    """The next ones of the palette after so many drawn, or a gradient if it has too few."""
    if count <= len(COLOURS):
        return [COLOURS[(drawn + number) % len(COLOURS)] for number in range(count)]
    from matplotlib import colormaps

    return list(colormaps["viridis"](np.linspace(0, 0.9, count)))


def finish(ax: "Axes", x: Hashable, y: Hashable, data: xr.Dataset | None = None) -> "Axes":
    """Name both axes, and draw a faint grid."""
    ax.set(xlabel=axis_label(x), ylabel=axis_label(y, data))
    ax.grid(alpha=0.25)
    return ax


def axes_or_new(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def has_real_labels(data: xr.Dataset) -> bool:
    """Whether a result's errors are mean squares."""
    if (name := data.attrs.get("preset")) in tuple(PRESETS):
        return PRESETS[name].real_labels or "teacher_output" in data.coords
    if not {"generalization_error", "mean_squared_error"} <= set(data.variables):
        return False
    return bool((data["generalization_error"] == data["mean_squared_error"]).any())


def axis_label(name: Hashable, data: xr.Dataset | None = None) -> str:
    """A variable's name in words, with its symbol. What an error means depends on the `data`."""
    if data is not None and name in data and (own := data[name].attrs.get("axis_label")):
        return literal(str(own))
    if data is not None and name in _OF_REAL_LABELS and has_real_labels(data):
        return _OF_REAL_LABELS[str(name)]
    return _SYMBOLS.get(str(name)) or literal(_words(name))


def describe(data: xr.Dataset, names: Iterable[Hashable]) -> str:
    """The values of scalar coordinates, as in "temperature = 0.2, label noise = 0.1"."""
    values = {name: data[name].item() for name in names}
    parts = (
        f"{_words(name)} = {format(value, '.6g' if isinstance(value, float) else '')}" for name, value in values.items()
    )
    return literal(", ".join(parts))


def title(data: xr.Dataset) -> str:
    """The model's name and the parameters that do not vary."""
    model = literal(str(data.attrs.get("label", data.attrs.get("preset", ""))))
    fixed = describe(data, [name for name in data.coords if data[name].size == 1])
    return textwrap.fill(": ".join(filter(None, [model, fixed])), 60)


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def _words(name: Hashable) -> str:
    # This also keeps a name that starts with an underscore from vanishing from the legend.
    return str(name).replace("_", " ")


def without_tex(draw: "Callable[Arguments, Axes]") -> "Callable[Arguments, Axes]":
    """Let matplotlib itself set the text of the axes that a function draws on, whatever `text.usetex` says.

    LaTeX can set neither our Greek letters nor a user's label as it stands.
    """

    @functools.wraps(draw)
    def drawing(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> "Axes":
        import matplotlib

        if not matplotlib.rcParams["text.usetex"]:
            return draw(*arguments, **keywords)
        with matplotlib.rc_context(NO_TEX):
            ax = draw(*arguments, **keywords)
        for panel in (ax, *(drawn.colorbar.ax for drawn in ax.collections if drawn.colorbar)):
            _set_plainly(panel)
        return ax

    return drawing


def _set_plainly(ax: "Axes") -> None:
    """The texts that were there before the drawing, and the ticks, from the first of which later ones are copied."""
    texts = [ax.title]
    for axis in (ax.xaxis, ax.yaxis):
        ticks = (*axis.majorTicks, *axis.minorTicks)
        texts += [axis.label, axis.offsetText, *(text for tick in ticks for text in (tick.label1, tick.label2))]
    for text in texts:
        text.set_usetex(False)
