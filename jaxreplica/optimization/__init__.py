"""Searches through the solver: for the best rule or schedule, for the examples needed, and for a fit."""

from jaxreplica.optimization.curve_fitting import fit_curve
from jaxreplica.optimization.export import export_potential
from jaxreplica.optimization.online import OnlineResult, optimize_learning_rate, optimize_modulation
from jaxreplica.optimization.potential_search import PotentialResult, optimize_potential
from jaxreplica.optimization.potentials import load_potential
from jaxreplica.optimization.sample_complexity import examples_needed
from jaxreplica.optimization.schedules import Staircase
from jaxreplica.optimization.teaching import ScheduleResult, evaluate_schedule, optimize_schedule
from jaxreplica.optimization.tuning import tune

__all__ = [
    "OnlineResult",
    "PotentialResult",
    "ScheduleResult",
    "Staircase",
    "evaluate_schedule",
    "examples_needed",
    "export_potential",
    "fit_curve",
    "load_potential",
    "optimize_learning_rate",
    "optimize_modulation",
    "optimize_potential",
    "optimize_schedule",
    "tune",
]
