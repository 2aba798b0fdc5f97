"""A differentiable replica solver for the learning curves of teacher-student perceptrons.

Importing the package turns on JAX's 64-bit floats.
"""

import jax

from jaxreplica.models import Model, preset
from jaxreplica.solver import Solution, Solver, Status, solve
from jaxreplica.storage import load, save
from jaxreplica.sweeps import SweepOptions, sweep

jax.config.update("jax_enable_x64", True)

__all__ = ["Model", "Solution", "Solver", "Status", "SweepOptions", "load", "preset", "save", "solve", "sweep"]
