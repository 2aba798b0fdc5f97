"""The learning tasks that one potential must serve: some models, each at some α."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica.models import PARAMETERS, Model, Potential
from jaxreplica.models.model import validate
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.solver import Solution, Solver, solve
from jaxreplica.solver.solution import FIELD_TYPES

Objective = Callable[[Solution], Array]


def typical_error(solution: Solution) -> Array:
    """The geometric mean of ε, in which a gain of 1% counts the same at every point."""
    return jnp.exp(jnp.mean(jnp.log(solution.generalization_error)))


class Tasks(NamedTuple):
    """Models and α. Unless a `single` model was given, solutions have a leading axis for the models."""

    models: list[Model]
    alpha: Array
    single: bool

    @staticmethod
    def of(model: Model | Sequence[Model], alpha: ArrayLike | Sequence[float]) -> "Tasks":
        """Check what a user gave."""
        models = list(model) if isinstance(model, list | tuple) else [model]
        if not models or not all(isinstance(entry, Model) for entry in models):
            raise TypeError(f"model must be a Model, such as preset('logistic'), or a list of them, got {model!r:.60}")
        for entry in models:
            validate(entry)
        if is_traced((models, alpha)):
            raise TypeError("a search cannot run under jit, vmap or grad: give it concrete numbers")
        if not all(eqx.tree_equal(entry.rule, models[0].rule) for entry in models):  # pyright: ignore
            raise ValueError("the models must share one rule, from which the search starts: let only the rest differ")
        alphas = PARAMETERS["alpha"].convert(alpha)
        if alphas.size == 0 or not np.all(alphas > 0):
            raise ValueError(f"alpha must be one or more numbers above 0, got {alpha!r:.60}")
        return Tasks(models, alphas, isinstance(model, Model))  # pyright: ignore

    @property
    def shape(self) -> tuple[int, ...]:
        """That of each field of a solution."""
        return self.alpha.shape if self.single else (len(self.models), *self.alpha.shape)

    def with_rule(self, rule: Potential) -> "Tasks":
        """The same tasks, learnt by this rule."""
        return self._replace(models=[eqx.tree_at(lambda model: model.rule, model, rule) for model in self.models])

    def solve(self, solver: Solver) -> Solution:
        """Every point, one after another. Models of one structure share a program."""
        groups: dict[Any, list[int]] = {}
        for index, model in enumerate(self.models):
            leaves, structure = jax.tree.flatten(model)
            kinds = tuple(leaf.shape if eqx.is_array(leaf) else leaf for leaf in leaves)
            groups.setdefault((structure, kinds), []).append(index)
        parts = [_solve_alike([self.models[i] for i in group], self.alpha.ravel(), solver) for group in groups.values()]
        order = np.argsort(np.concatenate(list(groups.values())))
        return jax.tree.map(lambda *fields: jnp.concatenate(fields)[order].reshape(self.shape), *parts)


def _solve_alike(models: list[Model], alphas: Array, solver: Solver) -> Solution:
    if len(models) == alphas.size == 1:
        return jax.tree.map(lambda field: field[None, None], solve(models[0], alphas[0], solver=solver))
    arrays, rest = eqx.partition(models, eqx.is_array)
    repeated = jax.tree.map(lambda *leaves: jnp.repeat(jnp.stack(leaves), alphas.size, axis=0), *arrays)
    flat = jax.lax.map(
        lambda point: solve(eqx.combine(point[0], rest[0]), point[1], solver=solver),
        (repeated, jnp.tile(alphas, len(models))),
    )
    return jax.tree.map(lambda field: field.reshape(len(models), alphas.size), flat)


def drop_stale_scores(objective: Objective, shape: tuple[int, ...]) -> None:
    """Drop programs that hold an earlier state of an objective of solutions in this shape."""
    solution = Solution(**{name: np.zeros(shape, kind) for name, kind in FIELD_TYPES.items()})  # pyright: ignore
    drop_if_stale(operator.call, objective, solution)


def score(solution: Solution, objective: Objective) -> Array:
    """The objective, or NaN if any point failed, even one that the objective passes over."""
    value = jnp.asarray(objective(solution), jnp.float64)
    if value.shape:
        raise ValueError(f"objective must return one number, but gave shape {value.shape}: take a mean or a maximum")
    return jnp.where(jnp.all(solution.converged), value, jnp.nan)
