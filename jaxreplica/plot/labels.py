"""The words on a plot."""

import textwrap
from collections.abc import Hashable, Iterable

import xarray as xr

from jaxreplica.models import PRESETS

_SYMBOLS = {
    "alpha": "examples per weight α",
    "temperature": "temperature T",
    "stability": "stability Δ",
    "potential": "potential V",
    "margin": "margin κ",
    "generalization_error": "generalization error ε",
    "teacher_overlap": "teacher overlap R",
    "self_overlap": "self-overlap q",
}


_OF_REAL_LABELS = {
    "generalization_error": "mean squared error against the teacher",
    "prediction_error": "mean squared error on fresh labels",
    "training_error": "mean squared error on training labels",
}


def has_real_labels(data: xr.Dataset) -> bool:
    """Whether a result's errors are mean squares."""
    if (name := data.attrs.get("preset")) in tuple(PRESETS):
        return PRESETS[name].real_labels
    if not {"generalization_error", "mean_squared_error"} <= set(data.variables):
        return False
    return bool((data["generalization_error"] == data["mean_squared_error"]).any())


def axis_label(name: Hashable, data: xr.Dataset | None = None) -> str:
    """A variable's name in words, with its symbol. What an error means depends on the `data`."""
    if data is not None and name in _OF_REAL_LABELS and has_real_labels(data):
        return _OF_REAL_LABELS[str(name)]
    return _SYMBOLS.get(str(name)) or _literal(_words(name))


def describe(data: xr.Dataset, names: Iterable[Hashable]) -> str:
    """The values of scalar coordinates, as in "temperature = 0.2, label noise = 0.1"."""
    values = {name: data[name].item() for name in names}
    parts = (
        f"{_words(name)} = {format(value, '.6g' if isinstance(value, float) else '')}" for name, value in values.items()
    )
    return _literal(", ".join(parts))


def title(data: xr.Dataset) -> str:
    """The model's name and the parameters that do not vary."""
    model = _literal(str(data.attrs.get("label", data.attrs.get("preset", ""))))
    fixed = describe(data, [name for name in data.coords if data[name].size == 1])
    return textwrap.fill(": ".join(filter(None, [model, fixed])), 60)


def _words(name: Hashable) -> str:
    # This also keeps a name that starts with an underscore from vanishing from the legend.
    return str(name).replace("_", " ")


def _literal(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")
