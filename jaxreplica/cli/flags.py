"""The flags that commands share: one for each parameter, with its numbers, lists and ranges, and the solver's."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from jaxreplica.models import PARAMETERS, PRESETS, Model, preset
from jaxreplica.models.parameters import TRUTHS, Parameter
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.solver import Solver
from jaxreplica.sweeps import check_axes_fit, check_fits

Decorator = Callable[[Any], Any]

PRESET_NOTE = "PRESET is a name that `jaxreplica models` lists, or a file from `optimize potential`."
_FORMS = "a number, a list 0.2,0.5 or a range start:stop:count[:log]"
NORMS = (
    "Without --ridge or --lasso, a loss of labels +1 and -1 is minimised on the sphere J² = N; for no penalty and a "
    "free norm, give --ridge 0. With real labels the norm is always free, and the errors are mean squares."
)
_SETTINGS = {
    "nodes": "points in each quadrature panel",
    "max_iterations": "the most evaluations of the equations for one root",
}
# Its only parameter beside the teacher's and the weights' is the temperature, as for a `Potential`.
_TEMPLATE = "logistic"


@dataclasses.dataclass(frozen=True)
class _Range:
    """A range that is not laid out until the whole grid is known to fit."""

    start: float
    stop: float
    size: int
    logarithmic: bool

    def values(self) -> np.ndarray:
        return (np.geomspace if self.logarithmic else np.linspace)(self.start, self.stop, self.size)


def flag(name: str) -> str:
    """A parameter's name on the command line."""
    return "--" + name.replace("_", "-")


def meaning(name: str) -> str:
    """A parameter's description and range."""
    return f"{PARAMETERS[name].description.rstrip('.')}; {PARAMETERS[name].range_text}"


def epilog(example: str, *notes: str) -> str:
    """The end of the help of a command that takes parameters. Click does not wrap what follows a backspace."""
    return "\n\n".join([" ".join([f"Each of VALUES is {_FORMS}.", *notes]), NORMS, f"\b\njaxreplica {example}"])


def together(*decorators: Decorator) -> Decorator:
    """Several options as one, in this order in the help."""
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def _gather_axis(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> None:
    """Click calls this in the order typed."""
    axes, name = context.params.setdefault("typed", {}), str(option.name)
    if len(values) > 1:
        raise ValueError(f"{flag(name)} is given twice; list its values once, as in 0.2,0.5")
    if values and values[0].startswith("--"):
        raise ValueError(f"{flag(name)} needs a value before {values[0]}")
    axes.update((name, text) for text in values)


parameter_flags = together(
    *(
        click.option(
            flag(name),
            multiple=True,
            required=name == "alpha",
            expose_value=False,
            callback=_gather_axis,
            metavar="WORD" if parameter.choices else "VALUES",
            help=meaning(name),
            **({"is_flag": False, "flag_value": "true"} if parameter.choices == TRUTHS else {}),
        )
        for name, parameter in PARAMETERS.items()
    )
)
"""A flag for every parameter of every preset. The command gets the text of those that are given as `typed`."""


def read_axes(typed: dict[str, str], *, streamed: bool = False) -> dict[str, Any]:
    """The keywords for `sweep`, in the order typed. A streamed grid may exceed memory."""
    axes = {name: text if PARAMETERS[name].choices else _parse(name, text) for name, text in typed.items()}
    check = check_axes_fit if streamed else check_fits
    check(axis.size for axis in axes.values() if isinstance(axis, _Range | np.ndarray))
    return {name: axis.values() if isinstance(axis, _Range) else axis for name, axis in axes.items()}


def without_alpha(command: click.Command) -> click.Command:
    """For a command that takes the parameters, but finds α itself or reads it from a file."""
    command.params = [option for option in command.params if option.name != "alpha"]
    return command


def read_ranges(option: str, texts: Iterable[str]) -> dict[str, tuple[float, float]]:
    """The numbers to search and their ranges, from words such as ridge=0:10."""
    ranges = {}
    for text in texts:
        name, _, ends = text.partition("=")
        check_name("number", name := name.replace("-", "_"), (key for key in PARAMETERS if not PARAMETERS[key].choices))
        if name in ranges:
            raise ValueError(f"{option} names {name} twice")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            raise ValueError(f"{option} {text}: give a name and its range, as in {name}=0:0.5") from None
        ranges[name] = low, high
    return ranges


def one_value_each(parameters: dict[str, Any], reason: str) -> None:
    """Raise `ValueError` if a parameter has several values. The `reason` has a place for its flag."""
    for name, values in parameters.items():
        if np.ndim(values):
            raise ValueError(reason.format(flag(name)))


def parse_values(name: str, text: str, most: int) -> float | np.ndarray:
    """The VALUES of a flag that is no parameter."""
    if isinstance(values := _parse(name, text), _Range) and values.size > most:
        raise ValueError(f"{flag(name)} {text}: give at most {most:,} values")
    return values.values() if isinstance(values, _Range) else values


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
    PARAMETERS.get(name, Parameter(name, "")).check(np.array([start, stop]))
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


def _gather_setting(context: click.Context, option: click.Parameter, value: int) -> None:
    context.params["solver"] = dataclasses.replace(context.params.get("solver", Solver()), **{str(option.name): value})


solver_flags = together(
    *(
        click.option(
            flag(name),
            default=getattr(Solver(), name),
            show_default=True,
            expose_value=False,
            callback=_gather_setting,
            metavar="N",
            help=text,
        )
        for name, text in _SETTINGS.items()
    )
)
"""A flag for each setting that a status advises to raise. The command gets them as `solver`."""


def in_flags(advice: str) -> str:
    """Advice for Python, with --nodes in the place of Solver(nodes=), and without what only Python can do."""
    advice = re.sub(r" In Python, [^.]*\.", "", advice)
    return re.sub(rf"Solver\(({'|'.join(_SETTINGS)})=\)", lambda found: flag(found[1]), advice)


class Source(NamedTuple):
    """What a command's PRESET stands for: a preset's name, or a function that builds a saved potential's models."""

    what: str | Callable[..., Model]
    label: str | None = None

    @staticmethod
    def of(word: str, axes: dict[str, Any]) -> "Source":
        """A word that ends as a file of results does names a saved potential."""
        saved = word.lower().endswith((".nc", ".csv"))
        return Source(_saved_models(word, axes), file_path(word).name) if saved else Source(word)

    def model(self, **parameters: Any) -> Model:
        """The model at one value of each parameter."""
        return preset(self.what, **parameters) if isinstance(self.what, str) else self.what(**parameters)

    @property
    def attributes(self) -> dict[str, Any]:
        """What a dataset says of it."""
        return {"preset": self.what} if self.label is None else {"label": self.label}


def _saved_models(word: str, axes: dict[str, Any]) -> Callable[..., Model]:
    """Check the flags' values, and give the function from them to a model that learns with the file's potential."""
    from jaxreplica.optimization import load_potential

    rule = load_potential(file_path(word))
    allowed = ["alpha", *(name for name in PRESETS[_TEMPLATE].parameters if name != "temperature")]
    for name, values in axes.items():
        if name not in allowed:
            raise ValueError(f"a saved potential has no use for {flag(name)}: it takes {' '.join(map(flag, allowed))}")
        PARAMETERS[name].check(values)
    return lambda **parameters: dataclasses.replace(preset(_TEMPLATE, **parameters), rule=rule)


def check_name(kind: str, name: str, known: Iterable[str]) -> None:
    """Raise `ValueError`, with the nearest names, if `name` is not among those known."""
    known = list(known)
    if name not in known:
        raise unknown_name(kind, name, known)


def file_path(text: str) -> Path:
    """A path with ~ expanded, which a shell leaves alone in --out=~/r.nc."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)
