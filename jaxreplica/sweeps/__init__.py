"""Grids of parameters to labelled datasets."""

from jaxreplica.sweeps.driver import sweep
from jaxreplica.sweeps.executor import default_tile_size
from jaxreplica.sweeps.options import SweepOptions
from jaxreplica.sweeps.resources import check_fits, core_count

__all__ = ["SweepOptions", "check_fits", "core_count", "default_tile_size", "sweep"]
