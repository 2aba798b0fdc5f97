"""A saved potential in the place of a preset."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxreplica.cli.axes import flag
from jaxreplica.cli.parsing import file_path
from jaxreplica.models import PARAMETERS, PRESETS, Model, preset

# Its only parameter beside the teacher's and the weights' is the temperature, as for a `Potential`.
_TEMPLATE = "logistic"


def is_file_name(word: str) -> bool:
    """Whether a word names a file of results, not a preset."""
    return word.lower().endswith((".nc", ".csv"))


def saved_models(word: str, axes: dict[str, Any]) -> Callable[..., Model]:
    """Check the flags' values, and give the function from them to a model that learns with the file's potential."""
    from jaxreplica.optimization import load_potential

    rule = load_potential(file_path(word))
    allowed = ["alpha", *(name for name in PRESETS[_TEMPLATE].parameters if name != "temperature")]
    for name, values in axes.items():
        if name not in allowed:
            raise ValueError(f"a saved potential has no use for {flag(name)}: it takes {' '.join(map(flag, allowed))}")
        PARAMETERS[name].check(values)
    return lambda **parameters: dataclasses.replace(preset(_TEMPLATE, **parameters), rule=rule)
