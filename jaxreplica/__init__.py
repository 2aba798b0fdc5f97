"""A differentiable replica solver for the learning curves of teacher-student perceptrons.

Importing the package turns on JAX's 64-bit floats.
"""

import jax

from jaxreplica.models import AbstractTeacher, AbstractWeights, Ising, Model, Potential, SignTeacher, Spherical, preset
from jaxreplica.optimization import PotentialResult, load_potential, optimize_potential
from jaxreplica.solver import Solution, Solver, Status, optimal_potential, solve
from jaxreplica.storage import load, save
from jaxreplica.sweeps import SweepOptions, sweep

jax.config.update("jax_enable_x64", True)

__all__ = [
    "AbstractTeacher",
    "AbstractWeights",
    "Ising",
    "Model",
    "Potential",
    "PotentialResult",
    "SignTeacher",
    "Solution",
    "Solver",
    "Spherical",
    "Status",
    "SweepOptions",
    "load",
    "load_potential",
    "optimal_potential",
    "optimize_potential",
    "preset",
    "save",
    "solve",
    "sweep",
]
