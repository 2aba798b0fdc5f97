"""Printing a traced function of one point as the C++ text of one kernel, for CUDA and for the host alike.

The input is StableHLO, which changes far less between versions of JAX than a jaxpr does. Nothing here knows physics.
"""

from jaxreplica._backend.printing.dataflow import UnprintableError
from jaxreplica._backend.printing.printer import print_kernel

__all__ = ["UnprintableError", "print_kernel"]
