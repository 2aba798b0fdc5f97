"""Sorting and selecting a few entries, without the sorts and scatters that cannot be part of a serial kernel."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica._backend.control import loop


def ascending(values: Array) -> Array:
    """The indices that sort a vector. Equal entries keep their order, and NaN counts as +∞."""
    keys, own = lax.stop_gradient(jnp.where(jnp.isnan(values), jnp.inf, values)), np.arange(values.size)
    ranks = jnp.sum(jnp.where(own < own[:, None], keys <= keys[:, None], keys < keys[:, None]), axis=1)
    return jnp.sum(jnp.where(ranks == own[:, None], own, 0), axis=1)


def sort(values: Array) -> Array:
    """The entries in ascending order."""
    return values[ascending(values)]


def greatest(values: Array, count: int) -> Array:
    """The indices of the `count` greatest entries, from the greatest on. Of equal ones the first comes first."""

    def take(left: Array, _: None) -> tuple[Array, Array]:
        index = jnp.argmax(left & (values == jnp.max(jnp.where(left, values, -jnp.inf))))
        return left & (np.arange(values.size) != index), index

    return lax.scan(take, jnp.ones(values.size, bool), length=count)[1]


def first_true(flags: Array, count: int) -> Array:
    """The indices of the first `count` entries that are true, padded with −1."""
    own = jnp.arange(flags.size)

    def take(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        taken, last, found = state
        index = jnp.min(jnp.where(flags & (own > last), own, flags.size))
        return taken + 1, index, jnp.where((np.arange(count) == taken) & (index < flags.size), index, found)

    state = (jnp.int64(0), jnp.int64(-1), jnp.full(count, -1, jnp.int64))
    return loop(lambda state: (state[0] < count) & (state[1] < flags.size), take, state)[2]
