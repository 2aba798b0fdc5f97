"""Control which derivatives pass, so that one point's failure stays out of the others' without being hidden."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

T = TypeVar("T")


def _map_floats(function: Callable[[Array], Array], tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: function(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)


def freeze(tree: T) -> T:
    """The same pytree, without derivatives."""
    return _map_floats(lax.stop_gradient, tree)


def freeze_unless(used: Array, tree: T) -> T:
    """The same pytree. Where `used` is false no derivative passes, not even a NaN."""
    return _map_floats(lambda leaf: jnp.where(used, leaf, lax.stop_gradient(leaf)), tree)


class Variation:
    """The leaves of a pytree that have tangents, by their numbers, for a custom rule that takes a Jacobian in them."""

    def __init__(self, tree: PyTree, tangents: PyTree) -> None:
        self._leaves, self._structure = jax.tree.flatten(tree)
        changes = enumerate(self._structure.flatten_up_to(tangents))
        self.changes = {i: change for i, change in changes if change is not None}
        self.leaves: dict[int, Array] = {i: self._leaves[i] for i in self.changes}

    def at(self, moved: dict[int, Array]) -> PyTree:
        """The pytree with other values of those leaves."""
        return self._structure.unflatten([moved.get(i, leaf) for i, leaf in enumerate(self._leaves)])

    def tangent(self, value: Array, jacobian: dict[int, Array]) -> Array:
        """That of a value with this Jacobian."""
        terms = ((jacobian[i] * change).sum(range(value.ndim, jacobian[i].ndim)) for i, change in self.changes.items())
        return sum(terms, jnp.zeros_like(value))


def _zeros_along(x: Array) -> Array:
    """Zeros that are batched whenever x is. A custom rule's value and tangent must be batched alike."""
    return jnp.where(x > 0, 0.0, 0.0)


def spoil_change(change: Array, undefined: Array) -> Array:
    """For a custom rule: NaN where a tangent is not 0 and the slope is `undefined`, and 0 elsewhere."""

    def spoil(_: object, change: Array) -> Array:
        return jnp.where(change != 0, jnp.nan, 0.0)

    # Multiplying by NaN would also spoil a tangent of 0, and the zero cotangent of an entry that nobody asked for. A
    # linear solve is the one public operation whose transpose may be any function.
    return lax.custom_linear_solve(lambda y: y, jnp.where(undefined, change, 0.0), spoil, symmetric=True)


@jax.custom_jvp
def _spoil_slope(x: Array, undefined: Array) -> Array:
    return _zeros_along(x) * undefined


@_spoil_slope.defjvp
def _spoil_slope_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _spoil_slope(*primals), spoil_change(tangents[0], primals[1])


@jax.custom_jvp
def _displacement(x: Array) -> Array:
    """x − stop_gradient(x), which is 0 even where x is not finite."""
    return _zeros_along(x)


_displacement.defjvps(lambda change, _, x: change)


@jax.custom_jvp
def first_order(x: Array, only: Array) -> Array:
    """x. Where `only`, a result's second derivative through it is NaN."""
    return x


@first_order.defjvp
def _first_order_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x, only = primals
    return first_order(x, only), tangents[0] * (1 + undefined_slope(only, x, 1)[0])


def undefined_slope(undefined: Array, inputs: PyTree, count: int) -> Array:
    """`count` zeros to add to results. Where `undefined`, their derivatives in `inputs` are NaN; elsewhere 0."""
    leaves = [leaf for leaf in jax.tree.leaves(inputs) if eqx.is_inexact_array(leaf)]
    moved = sum((jnp.sum(_displacement(leaf)) for leaf in leaves), jnp.float64(0))
    # exp makes every higher derivative depend on the inputs as well.
    return _spoil_slope(jnp.full(count, jnp.exp(moved)), undefined)
