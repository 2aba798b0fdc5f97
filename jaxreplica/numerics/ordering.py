"""Sorting and selecting a few entries, without the sorts and scatters that cannot be part of a serial kernel."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike


def ascending(values: Array) -> Array:
    """The indices that sort a vector. Equal entries keep their order, and NaN counts as +∞."""
    keys, own = lax.stop_gradient(jnp.where(jnp.isnan(values), jnp.inf, values)), np.arange(values.size)
    ranks = jnp.sum(jnp.where(own < own[:, None], keys <= keys[:, None], keys < keys[:, None]), axis=1)
    return jnp.sum(jnp.where(ranks == own[:, None], own, 0), axis=1)


def sort(values: Array) -> Array:
    """The entries in ascending order."""
    return values[ascending(values)]


def merge(many: ArrayLike, few: Array) -> Array:
    """Two ascending vectors as one, in a time that grows as the product of their lengths."""
    many = jnp.asarray(many)
    if not few.size:
        return many
    own, places = np.arange(many.size + few.size), np.arange(few.size) + jnp.sum(~(few[:, None] < many), axis=1)
    before = jnp.sum(places < own[:, None], axis=1)
    inserted = jnp.any(places == own[:, None], axis=1)
    return jnp.where(inserted, few.take(before, mode="clip"), many.take(own - before, mode="clip"))


def greatest(values: Array, count: int) -> Array:
    """The indices of the `count` greatest entries, from the greatest on. Of equal ones the first comes first."""
    own, left, found = np.arange(values.size), jnp.ones(values.size, bool), []
    for _ in range(count):
        found.append(jnp.argmax(left & (values == jnp.max(jnp.where(left, values, -jnp.inf)))))
        left &= own != found[-1]
    return jnp.stack(found)


def first_true(flags: Array, count: int) -> Array:
    """The indices of the first `count` entries that are true, padded with −1."""
    index = jnp.searchsorted(jnp.cumsum(flags), np.arange(1, count + 1))
    return jnp.where(index < flags.size, index, -1)
