"""The devices, cores and memory that this process may use, and how many points a device solves in step.

A container or a batch scheduler may allow less than the machine has.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import jax

_LIGHT_CPU_TILE, _HEAVY_CPU_TILE = 128, 16
_BYTES_A_CPU_TILE = 2**26  # of the points' own inputs
# With a panel's nodes beside each point, the largest tile gives a million threads, which fill any present GPU.
_LARGEST_TILE = 2**16
# A first guess, ample for a single integral. The compiled program then tells what it really needs.
_BYTES_A_POINT = 2**15
# Two chunks are in flight, and the user's own arrays need room too.
_SHARE_OF_MEMORY = 0.25
_MEMORY_IF_UNKNOWN = 2**31

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# By the controller that a membership names: none in version 2 of cgroups.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def default_devices() -> list[Any]:
    """The device chosen with `jax.default_device`, or else all of this process's devices of JAX's default kind."""
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def default_tile_size(devices: Sequence[Any], *, light: bool = True, point_bytes: int = 0) -> int:
    """How many points each device solves in step, unless the model proves too big for that."""
    memory = _memory(devices)
    if memory is None:
        usual = _LIGHT_CPU_TILE if light else _HEAVY_CPU_TILE
        return min(usual, _power_of_two(_BYTES_A_CPU_TILE / max(1, point_bytes)))
    return min(_LARGEST_TILE, _power_of_two(memory / max(_BYTES_A_POINT, point_bytes)))


def shrunk_tile_size(tile: int, program: Any, devices: Sequence[Any]) -> int:
    """`tile` if the program compiled for it fits the devices' memory, or else a size that should."""
    if (memory := _memory(devices)) is None or (use := program.memory_analysis()) is None:
        return tile
    needed = use.temp_size_in_bytes + use.output_size_in_bytes
    return min(tile, _power_of_two(tile * memory / needed))


def _memory(devices: Sequence[Any]) -> float | None:
    """The bytes that one chunk may take on each device, or None for CPUs, whose tiles are sized for the cache."""
    if devices[0].platform == "cpu":
        return None
    limits = [(device.memory_stats() or {}).get("bytes_limit") or _MEMORY_IF_UNKNOWN for device in devices]
    return _SHARE_OF_MEMORY * min(limits)


def _power_of_two(most: float) -> int:
    return 1 << (max(1, int(most)).bit_length() - 1)


def core_count() -> int:
    """How many CPU cores this process may use, by its affinity and by a container's quota."""
    import joblib  # slow to import

    return joblib.cpu_count()


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's cgroup and of all above it. SLURM sets its limit on the job, a few levels up."""
    for line in _MEMBERSHIPS.read_text("utf-8").splitlines() if _MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # a container sees only some levels, and "max" is no limit
                yield int((_CGROUPS / controller / group / _LIMIT_FILES[controller]).read_text("ascii"))


def memory_limit() -> int:
    """How many bytes this process may use."""
    import psutil

    return min(psutil.virtual_memory().total, *_cgroup_limits(), 2**63)
