"""Show the hardware that sweeps will use."""

import argparse

import jax

from jaxreplica._backend.devices import core_count, default_devices
from jaxreplica._backend.disk_cache import cache_folder
from jaxreplica._backend.kernels import kernel_is_chosen
from jaxreplica._backend.programs import usual_route

_ROUTES = {
    "serial": "point by point on every core",
    "kernel": "a printed kernel for each model, or tiles for one that cannot be printed",
    "tiles": "many points in step",
}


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
    route = usual_route(devices[0], kernel=kernel_is_chosen())
    print(f'Sweeps run on {names} by the route "{route}": {_ROUTES[route]}.')
    if devices[0].platform == "cpu":
        print("JAX sees no GPU. For an NVIDIA card, install jaxreplica with its `cuda` extra.")
    elif not kernel_is_chosen():
        print("Set JAXREPLICA_KERNEL=1 to solve each model in one printed kernel.")
    if folder := cache_folder():
        print(f"Compiled programs are kept in {folder}.")
    else:
        print("Compiled programs are not kept between runs: that needs a cache folder which only you can write to.")
    return 0
