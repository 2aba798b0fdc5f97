"""Whether a sweep fits in the memory that this process may use."""

import math
from collections.abc import Iterable

from jaxreplica._backend.devices import memory_limit
from jaxreplica.solver.solution import FIELD_TYPES

# Asking for the limit takes longer than solving a hundred points, and any process has room for this many.
_ALWAYS_FITS = 2**12
# An axis is held as given, as converted, as an index and as encoded.
_BYTES_A_VALUE = 32
# Saving or plotting the results takes as much memory again.
_SHARE_OF_MEMORY = 0.5


def check_fits(shape: Iterable[int], fields: int = len(FIELD_TYPES)) -> None:
    """Raise `ValueError` if so many fields over a grid of this shape cannot fit in memory."""
    if (points := math.prod(shape := tuple(shape))) <= _ALWAYS_FITS:
        return
    memory, point_bytes = memory_limit(), 8 * fields
    most = int(_SHARE_OF_MEMORY * memory / point_bytes)
    if points > most:
        factors = f" ({' x '.join(map(str, shape))})" if len(shape) > 1 else ""
        raise ValueError(
            f"a grid of {points:,} points{factors} needs {points * point_bytes // 10**9:,} GB for its results, "
            f"and the {memory / 1e9:.3g} GB that this process may use allow {most:,} points; "
            "use fewer values, or stream the sweep to disk with SweepOptions(store='name.zarr') or --out name.zarr"
        )


def check_axes_fit(lengths: Iterable[int]) -> None:
    """Raise `ValueError` if axes of these lengths cannot fit in memory, where even a streamed sweep keeps them."""
    if (values := sum(lengths)) <= _ALWAYS_FITS:
        return
    if values > (most := int(_SHARE_OF_MEMORY * memory_limit() / _BYTES_A_VALUE)):
        raise ValueError(
            f"the axes list {values:,} points, and this process's memory allows {most:,}; "
            "use fewer values, or sweep one slice at a time"
        )
