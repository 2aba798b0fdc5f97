"""Show the hardware that sweeps will use."""

import argparse

import jax

from jaxreplica.cli.cache import cache_folder
from jaxreplica.sweeps import core_count, default_devices, default_tile_size
from jaxreplica.sweeps.one_kernel import is_offered


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments: it has none."""


def execute(arguments: argparse.Namespace) -> int:
    """Print JAX's devices and how a sweep uses them."""
    try:
        devices = default_devices()
    except RuntimeError as error:
        raise OSError(f"JAX cannot start a device: {error}") from error
    print(f"JAX {jax.__version__}")
    for device in devices:
        kind = f"{core_count()} cores" if device.platform == "cpu" else device.device_kind
        print(f"{device.platform}:{device.id}  {kind}")
    names = ", ".join(f"{device.platform}:{device.id}" for device in devices)
    tiles = f"in tiles of up to {default_tile_size(devices):,} points"
    print(f"Sweeps run on {names}, {'point by point on every core' if is_offered(devices[0]) else tiles}.")
    if devices[0].platform == "cpu":
        print("JAX sees no GPU. For an NVIDIA card, install jaxreplica with its `cuda` extra.")
    folder = cache_folder()
    print(f"Compiled programs are kept in {folder}." if folder else "Compiled programs are not kept between runs.")
    return 0
