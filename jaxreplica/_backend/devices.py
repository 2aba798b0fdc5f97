"""The devices that do the work, and how many points each solves in step."""

from collections.abc import Sequence
from typing import Any

import jax

_LIGHT_CPU_TILE, _HEAVY_CPU_TILE = 128, 16
# With a panel's nodes beside each point, the largest tile gives a million threads, which fill any present GPU.
_LARGEST_TILE = 2**16
# A first guess, ample for a single integral. The compiled program then tells what it really needs.
_BYTES_A_POINT = 2**15
# Two chunks are in flight, and the user's own arrays need room too.
_SHARE_OF_MEMORY = 0.25
_MEMORY_IF_UNKNOWN = 2**31


def default_devices() -> list[Any]:
    """The device chosen with `jax.default_device`, or else all of this process's devices of JAX's default kind."""
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def default_tile_size(devices: Sequence[Any], *, light: bool = True, point_bytes: int = 0) -> int:
    """How many points each device solves in step, unless the model proves too big for that."""
    memory = _memory(devices)
    if memory is None:
        return _LIGHT_CPU_TILE if light else _HEAVY_CPU_TILE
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
