"""What a search's file says about the model that it served."""

import dataclasses
from contextlib import suppress
from typing import Any

import equinox as eqx
import numpy as np

from jaxreplica.models import PRESETS, Model, preset

_MOST_NUMBERS = 16


def named_parameters(model: Model) -> dict[str, float]:
    """The numbers of a model that presets take as keywords."""
    return {
        field.metadata["parameter"]: float(getattr(part, field.name))
        for part in (model.teacher, model.weights, model.rule)
        for field in dataclasses.fields(part)
        if "parameter" in field.metadata and getattr(part, field.name) is not None
    }


def model_attributes(model: Model) -> dict[str, str]:
    """The `model` in words, and the `preset` that has its rule, if one does."""
    numbers = named_parameters(model)
    for name, entry in PRESETS.items():
        with suppress(ValueError):
            rule = preset(name, **{key: numbers[key] for key in entry.rule_parameters if key in numbers}).rule
            if eqx.tree_equal(rule, model.rule):
                return {"preset": name, "model": describe(model)}
    return {"model": describe(model)}


def describe(part: Any) -> str:
    """A model or a part of one as it might be typed. Functions are only named, and long arrays give their shape."""
    if isinstance(part, eqx.Module):
        values = {field.name: getattr(part, field.name, None) for field in dataclasses.fields(part) if field.repr}
        shown = (f"{name}={describe(value)}" for name, value in values.items() if value is not None)
        return f"{type(part).__name__}({', '.join(shown)})"
    if eqx.is_array(part):
        return repr(np.asarray(part).tolist()) if part.size <= _MOST_NUMBERS else f"array{part.shape}"
    if isinstance(part, list | tuple):
        return f"[{', '.join(map(describe, part))}]"
    if isinstance(part, str | int | float | None):
        return repr(part)
    return getattr(part, "__qualname__", type(part).__name__)
