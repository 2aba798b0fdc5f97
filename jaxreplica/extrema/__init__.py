"""Stationary points of a free energy that the user writes."""

from jaxreplica.extrema.following import follow_extremum
from jaxreplica.extrema.grids import sweep_extrema
from jaxreplica.saddle.extremum import Extremum, extremize

__all__ = ["Extremum", "extremize", "follow_extremum", "sweep_extrema"]
