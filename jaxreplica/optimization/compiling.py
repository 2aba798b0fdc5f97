"""Compile a program ahead of its calls, as thoroughly as their number deserves."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from jaxreplica._backend.xla_options import accepted

_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@functools.cache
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
    return _jitted(function, quickly and jax.default_backend() == "cpu").lower(*arguments).compile()
