"""The cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jaxreplica.solver.solution import FIELD_TYPES

_BYTES_A_POINT = 8 * len(FIELD_TYPES)
# An axis is held as given, as converted, as an index and as encoded.
_BYTES_A_VALUE = 32
# Saving or plotting the results takes as much memory again.
_SHARE_OF_MEMORY = 0.5
# Containers and batch schedulers set their limits here (cgroups versions 2 and 1).
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def core_count() -> int:
    """How many CPU cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_fits(shape: Iterable[int]) -> None:
    """Raise `ValueError` if the results of a grid of this shape cannot fit in memory."""
    shape = tuple(shape)
    points, memory = math.prod(shape), _memory()
    most = int(_SHARE_OF_MEMORY * memory / _BYTES_A_POINT)
    if points > most:
        factors = f" ({' x '.join(map(str, shape))})" if len(shape) > 1 else ""
        raise ValueError(
            f"a grid of {points:,} points{factors} needs {points * _BYTES_A_POINT // 10**9:,} GB for its results, "
            f"and this machine's {memory / 1e9:.0f} GB allow {most:,} points; "
            "use fewer values, or stream the sweep to disk with SweepOptions(store='name.zarr') or --out name.zarr"
        )


def check_axes_fit(lengths: Iterable[int]) -> None:
    """Raise `ValueError` if axes of these lengths cannot fit in memory, where even a streamed sweep keeps them."""
    values, most = sum(lengths), int(_SHARE_OF_MEMORY * _memory() / _BYTES_A_VALUE)
    if values > most:
        raise ValueError(
            f"the axes list {values:,} points, and this machine's memory allows {most:,}; "
            "use fewer values, or sweep one slice at a time"
        )


def _memory() -> int:
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _MEMORY_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    # Windows reports neither, but it does refuse an allocation that it cannot back.
    return min(limits, default=2**40)
