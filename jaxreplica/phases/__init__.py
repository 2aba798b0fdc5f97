"""Continuation and transitions."""

from jaxreplica.phases.boundaries import phase_boundaries, transitions
from jaxreplica.phases.events import Transition
from jaxreplica.phases.extrema import follow_extremum
from jaxreplica.phases.profiles import entropy_profile
from jaxreplica.phases.tabulation import branches, phase_diagram

__all__ = [
    "Transition",
    "branches",
    "entropy_profile",
    "follow_extremum",
    "phase_boundaries",
    "phase_diagram",
    "transitions",
]
