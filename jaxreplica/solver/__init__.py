"""One model at one α."""

from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.solution import Solution
from jaxreplica.solver.solving import optimal_potential, solve

__all__ = ["Solution", "Solver", "Status", "optimal_potential", "solve"]
