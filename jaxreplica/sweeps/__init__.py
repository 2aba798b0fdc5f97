"""Grids of parameters to labelled datasets."""

from jaxreplica.sweeps.cluster import connect
from jaxreplica.sweeps.driver import sweep
from jaxreplica.sweeps.options import SweepOptions
from jaxreplica.sweeps.resources import check_axes_fit, check_fits

__all__ = [
    "SweepOptions",
    "check_axes_fit",
    "check_fits",
    "connect",
    "sweep",
]
