"""Whether a sweep fits in the memory that this process may use."""

import math
from collections.abc import Iterable

from jaxreplica._backend.quotas import core_count, memory_limit
from jaxreplica.solver.solution import FIELD_TYPES

__all__ = ["check_axes_fit", "check_fits", "core_count"]

_BYTES_A_POINT = 8 * len(FIELD_TYPES)
# An axis is held as given, as converted, as an index and as encoded.
_BYTES_A_VALUE = 32
# Saving or plotting the results takes as much memory again.
_SHARE_OF_MEMORY = 0.5


def check_fits(shape: Iterable[int]) -> None:
    """Raise `ValueError` if the results of a grid of this shape cannot fit in memory."""
    shape = tuple(shape)
    points, memory = math.prod(shape), memory_limit()
    most = int(_SHARE_OF_MEMORY * memory / _BYTES_A_POINT)
    if points > most:
        factors = f" ({' x '.join(map(str, shape))})" if len(shape) > 1 else ""
        raise ValueError(
            f"a grid of {points:,} points{factors} needs {points * _BYTES_A_POINT // 10**9:,} GB for its results, "
            f"and the {memory / 1e9:.3g} GB that this process may use allow {most:,} points; "
            "use fewer values, or stream the sweep to disk with SweepOptions(store='name.zarr') or --out name.zarr"
        )


def check_axes_fit(lengths: Iterable[int]) -> None:
    """Raise `ValueError` if axes of these lengths cannot fit in memory, where even a streamed sweep keeps them."""
    values, most = sum(lengths), int(_SHARE_OF_MEMORY * memory_limit() / _BYTES_A_VALUE)
    if values > most:
        raise ValueError(
            f"the axes list {values:,} points, and this process's memory allows {most:,}; "
            "use fewer values, or sweep one slice at a time"
        )
