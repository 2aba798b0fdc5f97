"""How many realizations run at once, and on how many threads."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from threadpoolctl import ThreadpoolController

from jaxreplica._backend.devices import core_count, memory_limit
from jaxreplica.simulation.gibbs_measure import IN_A_BLOCK, MOST_IN_GRAM, MOST_WEIGHTS

# The bytes and the number of realizations in a batch. A CPU is fastest while a batch stays in its cache.
_ON_CPU = 2**21, 8
_ON_ACCELERATOR = 2**30, 256
_SAMPLING = ("sampler", "bayes-point", "committee", "descent")
ON_HOST = ("newton", "nearest-points", "posterior-mean", "message-passing")
_LARGEST_SMALL = 1000


def check_memory(numbers: int, what: str, remedy: str) -> None:
    """Raise `ValueError` if this many floats would take more than half of the memory that this process may use."""
    if 8 * numbers > (memory := memory_limit()) / 2:
        raise ValueError(
            f"{what} needs {8 * numbers / 1e9:,.1f} GB, which is over half of the {memory / 1e9:.3g} GB that this "
            f"process may use: lower {remedy}"
        )


def batch_size(algorithm: str, examples: int, dimension: int, samples: int) -> int:
    """The size of a batch. It does not depend on the number of realizations, so neither does their rounding.

    Raises:
        ValueError: If even one realization is too large.
    """
    numbers = 4 * examples * dimension
    if algorithm == "enumeration":
        if dimension > MOST_WEIGHTS:
            raise ValueError(
                f"Ising students are enumerated, all 2^N of them, so dimension must be at most {MOST_WEIGHTS}, "
                f"got {dimension}"
            )
        numbers += 3 * 2**IN_A_BLOCK * examples + 2 * dimension * 2 ** max(dimension - IN_A_BLOCK, 0)
    if algorithm in _SAMPLING:
        numbers += examples**2 * (examples <= MOST_IN_GRAM) + samples * (8 * dimension + 4 * examples)
    if on_host := algorithm in ON_HOST:
        numbers += 6 * dimension**2 * (algorithm == "newton")
    check_memory(numbers, "one realization", "dimension, alpha or samples")
    room, most = _ON_CPU if jax.default_backend() == "cpu" else _ON_ACCELERATOR
    return 1 if on_host else max(1, min(most, room // (8 * numbers)))


@functools.cache
def _blas() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # only a loaded library can be limited, and JAX uses this one too
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads_for(dimension: int) -> Iterator[None]:
    """A context in which BLAS has the threads that suit students of this size.

    NumPy and SciPy each bring a BLAS whose idle threads spin. Between small products those take the cores from each
    other and from XLA: on two cores, Newton's method at N = 200 is six times slower with them.
    """
    most = 1 if dimension <= _LARGEST_SMALL else core_count()  # BLAS itself knows nothing of a container's quota
    libraries = _blas()
    # A simulation on another thread may hold the limit already, and must be the one to lift it.
    crowded = [library["filepath"] for library in libraries.info() if library["num_threads"] > most]
    with libraries.select(filepath=crowded).limit(limits=most):
        yield
