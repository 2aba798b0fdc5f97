"""What a solve is being traced for. The numbers are the same for every target, but the quickest program is not."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import jax


class Target(NamedTuple):
    """A kind of program.

    Attributes:
        one_point: It holds the solve of one point, with true branches and loops, and is never differentiated. A
            panel's nodes then lie along the lanes of the hardware, where a batch under `vmap` has its points.
        fused: XLA compiles it, and so may repeat work that no barrier protects.
    """

    one_point: bool
    fused: bool


TILES = Target(one_point=False, fused=True)
"""Any JAX program, which `vmap` may turn into a batch of points that move in step."""

CPU_KERNEL = Target(one_point=True, fused=True)
"""One function for a CPU, which solves one point after another."""

GPU_KERNEL = Target(one_point=True, fused=False)
"""One kernel that we print for a GPU, in which a few threads solve each point."""

_TARGET = jax.make_user_context(TILES)  # part of `jit`'s cache key


def tracing_for(wanted: Target) -> AbstractContextManager:
    """Within this block, functions are traced for this target."""
    return _TARGET(wanted)


def target() -> Target:
    """The target of the trace under way."""
    return _TARGET.value
