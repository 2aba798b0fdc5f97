"""Any function of one point over a grid of parameters, as a labelled dataset."""

from jaxreplica.sweeps.cluster import connect
from jaxreplica.sweeps.driver import SweepOptions
from jaxreplica.sweeps.extrema import sweep_extrema
from jaxreplica.sweeps.grid import check_axes_fit, check_fits
from jaxreplica.sweeps.models import sweep

__all__ = ["SweepOptions", "check_axes_fit", "check_fits", "connect", "sweep", "sweep_extrema"]
