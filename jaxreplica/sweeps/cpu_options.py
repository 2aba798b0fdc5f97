"""Options for XLA's CPU compiler. They change between its versions, so each set is first tried on a small program."""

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
