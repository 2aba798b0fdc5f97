"""Sums that the threads of a printed kernel share.

A few threads, the *lanes*, run the whole solve of one point and hold the same numbers. Only within `sum_over_lanes`
do they part: each adds its own terms, and then all receive the total. The two calls that say so mean nothing to XLA.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

T = TypeVar("T")

OWN_SHARE = "jaxreplica_own_share"
"""The call that gives a lane its first term and its stride. Within another shared sum these are 0 and 1."""
ADD_SHARES = "jaxreplica_add_shares"
"""The call that adds a number over as many lanes as its second operand says."""


def sum_over_lanes(term: Callable[[jax.Array], T], count: int, zero: T) -> T:
    """The sum of term(i) for i below `count`. It is for the target `GPU_KERNEL` alone, and has no derivatives."""
    index = jax.ShapeDtypeStruct((), jnp.int32)
    first, stride = jax.ffi.ffi_call(OWN_SHARE, (index, index))()

    def add(state: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        return state[0] + stride, jax.tree.map(jnp.add, state[1], term(state[0]))

    def add_shares(share: jax.Array) -> jax.Array:
        like = jax.ShapeDtypeStruct(share.shape, share.dtype)
        return jax.ffi.ffi_call(ADD_SHARES, like, vmap_method="expand_dims")(share, stride)

    return jax.tree.map(add_shares, lax.while_loop(lambda state: state[0] < count, add, (first, zero))[1])
