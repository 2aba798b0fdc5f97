"""How many realizations run at once."""

import jax

from jaxreplica._backend.devices import memory_limit
from jaxreplica.simulation.billiard import MOST_IN_GRAM
from jaxreplica.simulation.enumeration import IN_A_BLOCK, MOST_WEIGHTS

# The bytes and the number of realizations in a batch. A CPU is fastest while a batch stays in its cache.
_ON_CPU = 2**21, 8
_ON_ACCELERATOR = 2**30, 256
_SAMPLING = ("sampler", "bayes-point", "committee", "descent")
_ON_HOST = ("newton", "posterior-mean", "message-passing")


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
    if on_host := algorithm in _ON_HOST:
        numbers += 6 * dimension**2 * (algorithm == "newton")
    check_memory(numbers, "one realization", "dimension, alpha or samples")
    room, most = _ON_CPU if jax.default_backend() == "cpu" else _ON_ACCELERATOR
    return 1 if on_host else max(1, min(most, room // (8 * numbers)))
