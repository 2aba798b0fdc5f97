"""Searches by gradient descent through the solver."""

from jaxreplica.optimization.potential_files import load_potential
from jaxreplica.optimization.potential_result import PotentialResult
from jaxreplica.optimization.potential_search import optimize_potential
from jaxreplica.optimization.schedule_curve import evaluate_schedule
from jaxreplica.optimization.schedule_search import ScheduleResult, optimize_schedule
from jaxreplica.optimization.schedule_shapes import Staircase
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
