"""The three things that can be swept (a preset, a model, a function), reduced to one form."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxreplica.models import PARAMETERS, Model, preset
from jaxreplica.models.model import located
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.sweeps.grid import Grid
from jaxreplica.sweeps.problem import inputs_alone, repeated, with_structure

Prepare = Callable[[dict[str, Any]], Any]

# Batches hold a power of this many rows. Each size compiles the builder's operations once more.
_GROWTH = 8


@dataclass(frozen=True)
class Family:
    """A model for each point of a grid.

    Attributes:
        prepare: Runs on the host. From the keywords' values at many points to a pytree of arrays over them.
        build: Runs in the compiled program. From one point of that pytree to its model. Equal `build`s share a
            program, so it holds the model's structure and none of its numbers.
        attributes: What the dataset says of the model.
        keywords: Those that `prepare` reads.
        heated: Whether every model is known to have a temperature above 0.
    """

    prepare: Callable[[dict[str, np.ndarray]], Any]
    build: Callable[[Any], Model]
    attributes: dict[str, str]
    keywords: tuple[str, ...]
    heated: bool


@dataclass(frozen=True)
class FromParameters:
    """Builds a preset from its numbers."""

    name: str
    words: tuple[tuple[str, str], ...]

    def __call__(self, numbers: dict[str, Any]) -> Model:
        return preset(self.name, **numbers, **dict(self.words))


def make_family(what: str | Model | Callable[..., Model], grid: Grid) -> Family:
    """Check that `what` takes the grid's keywords and, for a preset, all their values."""
    if isinstance(what, str):
        return _of_preset(what, grid)
    if isinstance(what, Model):
        return _of_model(what, grid)
    if callable(what):
        return _of_function(what, grid)
    raise TypeError(f"sweep takes a preset's name, a model or a function that returns one, not {what!r}")


def _of_preset(name: str, grid: Grid) -> Family:
    keywords = [keyword for keyword in grid.numbers if keyword != "alpha"]
    build = FromParameters(name, tuple(sorted(grid.words.items())))
    _try_building(build, **{keyword: grid.numbers[keyword].values.item(0) for keyword in keywords})
    for keyword in keywords:
        PARAMETERS[keyword].check(grid.numbers[keyword].values)
    heated = "temperature" in keywords and _is_heated(grid.numbers["temperature"].values)
    return Family(
        lambda values: {key: values[key] for key in keywords}, build, {"preset": name}, tuple(keywords), heated
    )


def _is_heated(temperature: Any) -> bool:
    # XLA reads a subnormal number as 0.
    return temperature is not None and not is_traced(temperature) and bool(np.all(np.asarray(temperature) > 1e-300))


@functools.lru_cache(maxsize=64)
def _try_building(build: FromParameters, /, **numbers: float) -> None:
    """Let the preset refuse what it does not take."""
    # A plain number would be converted by a program of its own, which is all that a kept sweep would still compile.
    numeric = {key: np.float64(numbers[key]) for key in numbers if key in PARAMETERS and not PARAMETERS[key].choices}
    build(numbers | jax.device_put(numeric))


def _of_model(model: Model, grid: Grid) -> Family:
    if others := [keyword for keyword in (*grid.numbers, *grid.words) if keyword != "alpha"]:
        raise ValueError(
            f"a model's only axis is alpha; to vary {others[0]}, sweep a preset's name or a function that builds models"
        )
    on_host = jax.tree.map(np.asarray, _numbers_alone(located(model)))
    heated, attributes = _is_heated(getattr(model.rule, "temperature", None)), {"label": "custom model"}
    return Family(lambda values: repeated(on_host, len(values["alpha"])), with_structure, attributes, (), heated)


def _of_function(function: Callable[..., Model], grid: Grid) -> Family:
    # The function stays out of the compiled program, which therefore neither keeps it alive nor freezes the
    # variables that it reads, and serves every function whose models have the same structure.
    name = getattr(function, "__name__", "")
    label = name if name.isidentifier() else "custom model"
    signature = inspect.signature(function)
    keywords = [keyword for keyword in grid.numbers if keyword != "alpha" or "alpha" in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(keywords), **grid.words)
    except TypeError as error:
        raise ValueError(f"the axes do not match the function's arguments {signature}: {error}") from None

    def one(values: dict[str, Any]) -> Model:
        try:
            model = function(**{keyword: values[keyword] for keyword in keywords}, **grid.words)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                "a swept function is given JAX tracers: use jax.numpy and jnp.where in it, not math, NumPy or `if`"
            ) from error
        if not isinstance(model, Model):
            raise TypeError(f"a swept function must return a model, but this one gave a {type(model).__name__}")
        heated.add(_is_heated(getattr(model.rule, "temperature", None)))
        return _numbers_alone(located(model))

    heated: set[bool] = set()
    prepare = once_for_each_row(jax.vmap(one), keywords)
    prepare(grid.take(np.zeros(1, int)))  # a temperature that no keyword changes is then no tracer
    return Family(prepare, with_structure, {"label": label}, tuple(keywords), all(heated))


def _numbers_alone(model: Model) -> Model:
    """As for `solve`, an integer or a function is structure."""
    return inputs_alone(model, lambda leaf: eqx.is_array(leaf) or isinstance(leaf, float))


def once_for_each_row(prepare: Prepare, keywords: Sequence[str]) -> Prepare:
    """`prepare`, called once for each distinct row of the keywords that it reads. A `Teacher` takes ms to build."""

    @functools.lru_cache(maxsize=2)
    def prepare_rows(rows: bytes, size: int) -> Any:
        columns = np.frombuffer(rows).reshape(len(keywords), size)
        return jax.tree.map(np.asarray, prepare({"alpha": np.zeros(size)} | dict(zip(keywords, columns, strict=True))))

    def prepare_points(values: dict[str, Any]) -> Any:
        if is_traced(values):
            return prepare(values)
        columns = np.reshape([values[keyword] for keyword in keywords], (len(keywords), len(values["alpha"])))
        firsts, row = _distinct(columns)
        size = _GROWTH
        while size < firsts.size:
            size = min(size * _GROWTH, row.size)
        rows = columns[:, np.pad(firsts, (0, size - firsts.size), mode="edge")]
        return jax.tree.map(lambda leaf: leaf[row], prepare_rows(rows.tobytes(), size))

    return prepare_points


def _distinct(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point for each distinct combination of bits, in an order that the points do not decide, and each point's."""
    firsts, row = np.zeros(1, int), np.zeros(columns.shape[1], int)
    for column in columns:
        rank = np.unique(column.view(np.int64), return_inverse=True)[1]
        _, firsts, row = np.unique(row * row.size + rank, return_index=True, return_inverse=True)
    return firsts, row
