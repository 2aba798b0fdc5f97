"""Having XLA compile a whole program, loops and all, into one function for a CPU.

Left alone, XLA makes a kernel of every few operations and calls each from its runtime. It makes an exception for
tiny loops, which it marks with an attribute. The same mark on a whole solve halves both compiling and running. It is
no documented interface, so it is used only if this XLA still sets it itself, and tiles remain to fall back on.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreplica._backend.compiling import accepted, cpu_options, experimental, try_compiling

_MARK = "xla_cpu_small_call"

_HOISTING = ("while-loop-invariant-code-motion", "simplify-while-loops", "while-loop-constant-sinking")

# Operations that need XLA's runtime. The custom calls that are let through only annotate, or stand for arithmetic.
_NEEDS_RUNTIME = re.compile(
    r"stablehlo\.(sort|scatter|fft)\b|top_?k\b|custom_call @(?!Sharding|SPMD|xla\.sdy\.|mhlo\.(?!topk))"
)


def options(device: Any, *, hoisting: bool) -> dict[str, Any]:
    """What such a program must be compiled with.

    `hoisting` moves constant work out of loops, for a third more compilation. It pays where a user's function
    would otherwise be scanned anew at each point.
    """
    without_libraries = {"xla_cpu_experimental_ynn_fusion_type": ""}
    return accepted((cpu_options() if hoisting else cpu_options(*_HOISTING)) | without_libraries, device)


def is_offered(device: Any) -> bool:
    """Whether this device's compiler can be asked for such a kernel."""
    # This setting turns constants into arguments, which `as_one_function` cannot see in order to read them.
    may_abort = jax.__version_info__ < (0, 12, 1) and jax.config.values["jax_use_simplified_jaxpr_constants"]
    can_mark = experimental("xla_metadata", "set_xla_metadata") is not None
    return device.platform == "cpu" and can_mark and not may_abort and _knows_the_mark(device)


@functools.cache
def _knows_the_mark(device: Any) -> bool:
    def tiny_loop(x: jax.Array) -> jax.Array:
        return jax.lax.while_loop(lambda x: x < 9, lambda x: x * x + 1, x)

    compiled = try_compiling(tiny_loop, options(device, hoisting=True), device)
    return compiled is not None and _MARK in (compiled.as_text() or "")


def is_self_contained(lowered: Any) -> bool:
    """Whether a lowered program can do without XLA's runtime."""
    return not _NEEDS_RUNTIME.search(lowered.as_text())


def as_one_function(function: Callable[..., jax.Array]) -> Callable[..., tuple[jax.Array, jax.Array]]:
    """The function, marked. Its second result means nothing, but must be a result of the compiled program.

    Up to JAX 0.12.0, XLA aborts the process if such a kernel has an argument that it never reads. So empty arguments
    are made anew inside it, and the second result reads each of the others.
    """

    def marked(*arguments: Any) -> tuple[jax.Array, jax.Array]:
        leaves, structure = jax.tree.flatten(arguments)

        def kernel(given: dict[int, jax.Array]) -> tuple[jax.Array, jax.Array]:
            whole = [given[i] if i in given else jnp.zeros(leaf.shape, leaf.dtype) for i, leaf in enumerate(leaves)]
            firsts = [leaf[(0,) * leaf.ndim].astype(jnp.float64) for leaf in given.values()]
            return function(*structure.unflatten(whole)), jnp.stack(firsts)[None]

        result, firsts = jax.jit(kernel)({i: leaf for i, leaf in enumerate(leaves) if leaf.size})
        mark = experimental("xla_metadata", "set_xla_metadata")
        return mark(result, **{_MARK: "true", "inlineable": "false"}), firsts

    return marked
