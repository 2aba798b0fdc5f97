"""The cores and the memory that this process may use."""

import dataclasses
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jaxreplica.solver import Solution

_BYTES_A_POINT = 8 * len(dataclasses.fields(Solution))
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
            "use fewer values, or sweep and save one slice at a time"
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
