"""Compiling a function, and the one cache in memory of what has been compiled.

XLA's options and JAX's experimental parts come and go between versions, so each is tried before it is used.
"""

import functools
import importlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

T = TypeVar("T")

_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


# Bounded, because an entry holds machine code, and its key may hold a user's functions.
@functools.lru_cache(maxsize=64)
def _remembered(make: Callable[..., Any], *arguments: Hashable) -> Any:
    return make(*arguments)


def remembered(make: Callable[..., T], *arguments: Hashable) -> T:
    """make(*arguments), which equal arguments share. Those that hold a user's code must hold its `generation`."""
    return _remembered(make, *arguments)


def cpu_options(*skipped_passes: str) -> dict[str, Any]:
    """Each core has points of its own, so the pass that splits a kernel between threads is always skipped."""
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": ",".join(("cpu-parallel-task-assigner", *skipped_passes)),
    }


def try_compiling(function: Callable[[jax.Array], jax.Array], options: dict[str, Any], device: Any) -> Any | None:
    """A function of one number, compiled for the device, or None if XLA refuses the options."""
    with suppress(jax.errors.JaxRuntimeError), jax.default_device(device):
        return jax.jit(function).lower(jax.ShapeDtypeStruct((), jnp.float64)).compile(options)
    return None


def accepted(options: dict[str, Any], device: Any) -> dict[str, Any]:
    """Those of the options that this XLA takes. One that it refuses costs no other its place."""
    return dict(_accepted(tuple(options.items()), device))


@functools.cache
def _accepted(options: tuple[tuple[str, Any], ...], device: Any) -> tuple[tuple[str, Any], ...]:
    if try_compiling(lambda x: jax.lax.optimization_barrier(x + 1) * 2, dict(options), device) is not None:
        return options
    return tuple(option for option in options if len(options) > 1 and _accepted((option,), device))


@functools.cache
def experimental(module: str, name: str) -> Any:
    """`jax.experimental.module.name`, or None if this JAX lacks it. Each such part has a slower way round it."""
    try:
        return getattr(importlib.import_module(f"jax.experimental.{module}"), name, None)
    except ImportError:
        return None


def _jitted(function: Callable[..., Any], quickly: bool) -> Any:
    options: dict[str, Any] = {"compiler_options": accepted(_UNOPTIMISED, jax.local_devices()[0])} if quickly else {}
    return eqx.filter_jit(function, **options)


def compile_ahead(function: Callable[..., Any], *arguments: Any, quickly: bool) -> Callable[..., Any]:
    """The function, compiled for arguments like these. Equal requests share one program.

    A plain `jit` would compile again when it is called from inside a line search's own derivative.

    Args:
        function: A function of pytrees.
        *arguments: Examples of its arguments.
        quickly: Whether to skip optimisation on a CPU. That compiles three times faster, and runs slower.
    """
    return remembered(_jitted, function, quickly and jax.default_backend() == "cpu").lower(*arguments).compile()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(function: Callable[..., Any], structure: Any, leaves: list[Array], *arguments: Any) -> Any:
    return function(jax.tree.unflatten(structure, leaves), *arguments)


def bind(function: Callable[..., Any], subject: PyTree) -> Callable[..., Any]:
    """`function` compiled, with its first argument fixed. It is flattened once, which halves the cost of a call."""
    leaves, structure = jax.tree.flatten(subject)
    leaves = [jax.device_put(np.asarray(leaf)) for leaf in leaves]
    return functools.partial(_run, function, structure, leaves)
