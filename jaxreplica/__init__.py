"""A differentiable replica solver for the learning curves of teacher-student perceptrons.

Importing the package turns on JAX's 64-bit floats.
"""

import jax

from jaxreplica.extrema import Extremum, extremize, follow_extremum, sweep_extrema
from jaxreplica.models import (
    AbstractTeacher,
    AbstractWeights,
    FreeWeights,
    Ising,
    LinearTeacher,
    Model,
    Potential,
    Prior,
    SignTeacher,
    Spectrum,
    Spherical,
    Teacher,
    preset,
)
from jaxreplica.optimization import (
    PotentialResult,
    ScheduleResult,
    Staircase,
    evaluate_schedule,
    load_potential,
    optimize_potential,
    optimize_schedule,
    tune,
)
from jaxreplica.phases import Transition, branches, entropy_profile, phase_diagram, transitions
from jaxreplica.simulation import is_separable, simulate
from jaxreplica.solver import Solution, Solver, Status, optimal_potential, solve
from jaxreplica.storage import load, save
from jaxreplica.sweeps import SweepOptions, sweep

jax.config.update("jax_enable_x64", True)

__all__ = [
    "AbstractTeacher",
    "AbstractWeights",
    "Extremum",
    "FreeWeights",
    "Ising",
    "LinearTeacher",
    "Model",
    "Potential",
    "PotentialResult",
    "Prior",
    "ScheduleResult",
    "SignTeacher",
    "Solution",
    "Solver",
    "Spectrum",
    "Spherical",
    "Staircase",
    "Status",
    "SweepOptions",
    "Teacher",
    "Transition",
    "branches",
    "entropy_profile",
    "evaluate_schedule",
    "extremize",
    "follow_extremum",
    "is_separable",
    "load",
    "load_potential",
    "optimal_potential",
    "optimize_potential",
    "optimize_schedule",
    "phase_diagram",
    "preset",
    "save",
    "simulate",
    "solve",
    "sweep",
    "sweep_extrema",
    "transitions",
    "tune",
]
