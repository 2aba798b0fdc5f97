"""Searches by gradient descent through the solver."""

from jaxreplica.optimization.online import OnlineResult, optimize_learning_rate, optimize_modulation
from jaxreplica.optimization.potential_search import PotentialResult, optimize_potential
from jaxreplica.optimization.potentials import load_potential
from jaxreplica.optimization.schedules import Staircase
from jaxreplica.optimization.teaching import ScheduleResult, evaluate_schedule, optimize_schedule
from jaxreplica.optimization.tuning import tune

__all__ = [
    "OnlineResult",
    "PotentialResult",
    "ScheduleResult",
    "Staircase",
    "evaluate_schedule",
    "load_potential",
    "optimize_learning_rate",
    "optimize_modulation",
    "optimize_potential",
    "optimize_schedule",
    "tune",
]
