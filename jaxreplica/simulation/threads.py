"""Holding the linear algebra of small students to one thread, and that of large ones to the cores that are ours.

NumPy and SciPy each bring a BLAS whose idle threads spin. Between small products those take the cores from each other
and from XLA: on two cores, Newton's method at N = 200 is six times slower with them.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

from jaxreplica._backend.devices import core_count

_LARGEST_SMALL = 1000


@contextmanager
def blas_threads_for(dimension: int) -> Iterator[None]:
    """A context in which BLAS has the threads that suit students of this size."""
    most = 1 if dimension <= _LARGEST_SMALL else core_count()  # BLAS itself knows nothing of a container's quota
    importlib.import_module("scipy.linalg")  # only a loaded library can be limited, and JAX uses this one too
    libraries = ThreadpoolController().select(user_api="blas")
    # A simulation on another thread may hold the limit already, and must be the one to lift it.
    crowded = [library["filepath"] for library in libraries.info() if library["num_threads"] > most]
    with libraries.select(filepath=crowded).limit(limits=most):
        yield
