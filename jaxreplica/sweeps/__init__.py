"""Grids of parameters to labelled datasets."""

from jaxreplica.sweeps.cluster import connect
from jaxreplica.sweeps.devices import default_devices, default_tile_size
from jaxreplica.sweeps.driver import sweep
from jaxreplica.sweeps.keeping import keep_programs
from jaxreplica.sweeps.options import SweepOptions
from jaxreplica.sweeps.resources import check_axes_fit, check_fits, core_count

__all__ = [
    "SweepOptions",
    "check_axes_fit",
    "check_fits",
    "connect",
    "core_count",
    "default_devices",
    "default_tile_size",
    "keep_programs",
    "sweep",
]
