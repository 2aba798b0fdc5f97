"""Options for XLA's compiler. They come and go between its versions, so each is tried before it is used."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp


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
