"""Noticing that a user's code has changed under the programs compiled from it.

JAX knows a function by its identity and a module by its class, so their programs would keep the first value of every
variable that they read. Such code is therefore traced again whenever it is handed in.
"""

from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.core import Tracer

from jaxreplica._backend.digests import Hasher

_MOST_KNOWN = 4096

_known: dict[Hashable, list[bytes]] = {}
_generation = 0
_HASHING = jax.make_user_context(False)


def generation() -> int:
    """A number that changes whenever JAX's programs are dropped. Any other cache of programs needs it in its key."""
    return _generation


def is_hashing() -> bool:
    """Whether the trace under way is only hashed. Our own part of it may then be any sketch that shows its inputs."""
    return _HASHING.value


def drop_if_stale(use: Callable[..., Any], *arguments: Any) -> None:
    """Drop JAX's compiled programs if `use(*arguments)` computes something other than it last did.

    `use` calls the user's code among the arguments, and must be the same object each time. The values of their arrays
    and floats do not count, as programs take those as inputs.
    """
    global _generation
    if (found := _trace(use, arguments)) is None:
        return
    key, computes = found
    if _known.get(key, computes) != computes or len(_known) >= _MOST_KNOWN:
        jax.clear_caches()
        _generation += 1
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
    _known[key] = computes


def _trace(use: Callable[..., Any], arguments: tuple) -> tuple[Hashable, list[bytes]] | None:
    """What a program would be found by, and a hash of what it should compute.

    None if the code fails, and so is in no program, or if it closes over a tracer, and so serves one trace alone.
    """
    # Code that gives a plain float to `math` or to `if` can be compiled for only that value.
    for is_input in (lambda leaf: eqx.is_array(leaf) or isinstance(leaf, float), eqx.is_array):
        inputs, rest = eqx.partition(arguments, is_input)
        types = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)), inputs)
        leaves, structure = jax.tree.flatten((types, rest))
        key = (use, structure, *leaves, jax.config.values.get("eager_constant_folding"))
        try:
            hash(key)
            with _HASHING(True):
                program = jax.make_jaxpr(lambda inputs, rest=rest: use(*eqx.combine(inputs, rest)))(types)
        except Exception:
            continue
        if not any(isinstance(constant, Tracer) for constant in program.consts):
            return key, Hasher().program(program, [], 0)
        break
    return None
