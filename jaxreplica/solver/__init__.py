"""One model at one α."""

from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Solver
from jaxreplica.solver.optimal import optimal_potential
from jaxreplica.solver.solution import Solution
from jaxreplica.solver.solving import solve

__all__ = ["Solution", "Solver", "Status", "optimal_potential", "solve"]
