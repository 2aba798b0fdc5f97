"""Holding the linear algebra of small students to one thread.

NumPy and SciPy each bring a BLAS whose idle threads spin. Between small products those take the cores from each other
and from XLA: on two cores, Newton's method at N = 200 is six times slower with them.
"""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_LARGEST_SMALL = 1000


@contextmanager
def blas_threads_for(dimension: int) -> Iterator[None]:
    """A context in which BLAS has the threads that suit students of this size."""
    with ExitStack() as stack:
        if dimension <= _LARGEST_SMALL:
            importlib.import_module("scipy.linalg")  # only a loaded library can be limited, and JAX uses this one too
            libraries = ThreadpoolController().select(user_api="blas")
            # A simulation on another thread may hold the limit already, and must be the one to lift it.
            if any(library["num_threads"] != 1 for library in libraries.info()):
                stack.enter_context(libraries.limit(limits=1))
        yield
