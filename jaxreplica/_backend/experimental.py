"""The parts of JAX that may vanish in any version. Each has a slower way round it, so none is needed at import."""

import functools
import importlib
from typing import Any


@functools.cache
def experimental(module: str, name: str) -> Any:
    """`jax.experimental.module.name`, or None if this JAX lacks it."""
    try:
        return getattr(importlib.import_module(f"jax.experimental.{module}"), name, None)
    except ImportError:
        return None
