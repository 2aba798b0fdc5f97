"""Tracing for a CPU kernel that solves one point after another, and whose results are never differentiated.

Such a kernel has a panel's nodes along its vector lanes, where a batch under `vmap` has its points.
"""

from contextlib import AbstractContextManager

import jax

_SERIAL = jax.make_user_context(False)  # part of `jit`'s cache key


def serially() -> AbstractContextManager:
    """Within this block, functions are traced for such a kernel."""
    return _SERIAL(True)


def is_serial() -> bool:
    """Whether the trace under way is for such a kernel."""
    return _SERIAL.value
