"""Loops and conditions that stay cheap under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.experimental import experimental
from jaxreplica._backend.targets import target

T = TypeVar("T")


def choose(condition: ArrayLike, first: T, second: T) -> T:
    """`where`, for two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def barrier(tree: T) -> T:
    """The same pytree. XLA computes it once and stores it, where it might have repeated the work for each use."""
    if not target().fused:
        return tree
    if target().one_point:
        # A serial kernel drops barriers, but not a call that is kept out of line.
        return experimental("xla_metadata", "set_xla_metadata")(
            jax.jit(lax.optimization_barrier)(tree), inlineable="false"
        )
    return lax.optimization_barrier(tree)


def loop(unfinished: Callable[[T], Array], advance: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, arranged so that `vmap` traces the body once.

    Left alone it traces the body again until the set of batched carries settles, which multiplies in nested loops.
    """
    if target().one_point:
        return lax.while_loop(unfinished, advance, state)
    return lax.while_loop(unfinished, jax.jit(advance), choose(unfinished(state), state, state))


def only_if(wanted: ArrayLike, compute: Callable[[], T]) -> T:
    """compute() where `wanted`, else zeros. Unlike `cond`, it skips the work under `vmap` if no point wants it.

    The result has no reverse-mode derivative.
    """
    compiled = jax.jit(compute)
    blank = jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), compiled.eval_shape())
    if target().one_point:
        return lax.cond(wanted, compiled, lambda: blank)
    return loop(lambda state: state[0], lambda _: (jnp.asarray(False), compiled()), (jnp.asarray(wanted), blank))[1]
