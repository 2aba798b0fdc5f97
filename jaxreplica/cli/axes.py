"""A flag for each parameter, and the numbers, lists and ranges that they take."""

import argparse
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreplica.models import PARAMETERS
from jaxreplica.sweeps import check_axes_fit, check_fits

_FORMS = "a number, a list 0.2,0.5 or a range start:stop:count[:log]"
NORMS = (
    "Without --ridge or --lasso, a loss of labels +1 and -1 is minimised on the sphere J² = N; for no penalty and a "
    "free norm, give --ridge 0. With real labels the norm is always free, and the errors are mean squares."
)


@dataclass(frozen=True)
class _Range:
    """A range that is not laid out until the whole grid is known to fit."""

    start: float
    stop: float
    size: int
    logarithmic: bool

    def values(self) -> np.ndarray:
        return (np.geomspace if self.logarithmic else np.linspace)(self.start, self.stop, self.size)


class _Collect(argparse.Action):
    """Gather the parameters in `arguments.axes`, in the order typed."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self.dest in namespace.axes:
            raise ValueError(f"{flag(self.dest)} is given twice; list its values once, as in 0.2,0.5")
        namespace.axes = {**namespace.axes, self.dest: values}


def flag(name: str) -> str:
    """A parameter's name on the command line."""
    return "--" + name.replace("_", "-")


def add_parameter_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for every parameter of every preset."""
    group = parser.add_argument_group("parameters", f"Each value is {_FORMS}. {NORMS}")
    parser.set_defaults(axes={})
    for name, parameter in PARAMETERS.items():
        group.add_argument(
            flag(name),
            action=_Collect,
            required=name == "alpha",
            metavar="WORD" if parameter.choices else "VALUES",
            help=f"{parameter.description.rstrip('.')}; {parameter.range_text}".replace("%", "%%"),
        )


def read_axes(arguments: argparse.Namespace, *, streamed: bool = False) -> dict[str, Any]:
    """The keywords for `sweep`, in the order typed. A streamed grid may exceed memory."""
    axes = {name: text if PARAMETERS[name].choices else _parse(name, text) for name, text in arguments.axes.items()}
    check = check_axes_fit if streamed else check_fits
    check(axis.size for axis in axes.values() if isinstance(axis, _Range | np.ndarray))
    return {name: axis.values() if isinstance(axis, _Range) else axis for name, axis in axes.items()}


def _parse(name: str, text: str) -> float | np.ndarray | _Range:
    def fault(cause: str) -> ValueError:
        return ValueError(f"{flag(name)} {text}: {cause}")

    def number(part: str) -> float:
        try:
            return float(part)
        except ValueError:
            raise fault(f"{part!r} is not a number; give {_FORMS}") from None

    if ":" not in text:
        return np.array([number(part) for part in text.split(",")]) if "," in text else number(text)
    parts = text.split(":")
    if len(parts) < 3 or parts[3:] not in ([], ["log"]):
        raise fault("a range is start:stop:count or start:stop:count:log")
    start, stop, count = map(number, parts[:3])
    PARAMETERS[name].check(np.array([start, stop]))
    if not math.isfinite(stop - start):
        raise fault("a range needs finite ends")
    if not count.is_integer():
        raise fault("the third part is the number of points, a whole number, and not a step")
    if count < 1:
        raise fault("the range is empty; its count must be at least 1")
    if count == 1 and start != stop:
        raise fault("one point cannot reach both ends; the third part is the number of points, and not a step")
    if parts[3:] and min(start, stop) <= 0:
        raise fault("both ends of a log range must be above 0")
    return _Range(start, stop, int(count), logarithmic=bool(parts[3:]))
