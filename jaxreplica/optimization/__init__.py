"""Searches by gradient descent through the solver."""

from jaxreplica.optimization.potential_search import PotentialResult, optimize_potential
from jaxreplica.optimization.potentials import load_potential
from jaxreplica.optimization.schedules import Staircase
from jaxreplica.optimization.teaching import ScheduleResult, evaluate_schedule, optimize_schedule
from jaxreplica.optimization.tuning import tune

__all__ = [
    "PotentialResult",
    "ScheduleResult",
    "Staircase",
    "evaluate_schedule",
    "load_potential",
    "optimize_potential",
    "optimize_schedule",
    "tune",
]
