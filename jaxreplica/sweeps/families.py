"""The three things that can be swept (a preset, a model, a function), reduced to one form."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxreplica.models import PARAMETERS, Model, preset
from jaxreplica.models.model import located
from jaxreplica.sweeps.grid import Grid
from jaxreplica.sweeps.rows import once_for_each_row


@dataclass(frozen=True)
class Family:
    """A model for each point of a grid.

    Attributes:
        prepare: Runs on the host. From the keywords' values at many points to a pytree of arrays over them.
        build: Runs in the compiled program. From one point of that pytree to its model. Equal `build`s share a
            program, so it holds the model's structure and none of its numbers.
        attributes: What the dataset says of the model.
        keywords: Those that `prepare` reads.
    """

    prepare: Callable[[dict[str, np.ndarray]], Any]
    build: Callable[[Any], Model]
    attributes: dict[str, str]
    keywords: tuple[str, ...]


@dataclass(frozen=True)
class FromParameters:
    """Builds a preset from its numbers."""

    name: str
    words: tuple[tuple[str, str], ...]

    def __call__(self, numbers: dict[str, Any]) -> Model:
        return preset(self.name, **numbers, **dict(self.words))


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Fixed:
    """A leaf, as structure."""

    leaf: Any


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
    return Family(lambda values: {key: values[key] for key in keywords}, build, {"preset": name}, tuple(keywords))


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

    def repeat(values: dict[str, np.ndarray]) -> Model:
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, values["alpha"].shape + leaf.shape), on_host)

    return Family(repeat, _already_built, {"label": "custom model"}, ())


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
        return _numbers_alone(located(model))

    return Family(once_for_each_row(jax.vmap(one), keywords), _already_built, {"label": label}, tuple(keywords))


def _numbers_alone(model: Model) -> Model:
    """The model with only arrays and floats as leaves. As for `solve`, an integer or a function is structure."""
    return jax.tree.map(lambda leaf: leaf if eqx.is_array(leaf) or isinstance(leaf, float) else _Fixed(leaf), model)


def _already_built(model: Model) -> Model:
    def is_fixed(part: Any) -> bool:
        return isinstance(part, _Fixed)

    return jax.tree.map(lambda part: part.leaf if is_fixed(part) else part, model, is_leaf=is_fixed)
