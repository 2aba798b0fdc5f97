"""Searches by gradient descent through the solver."""

from jaxreplica.optimization.potential_files import load_potential
from jaxreplica.optimization.potential_result import PotentialResult
from jaxreplica.optimization.potential_search import optimize_potential

__all__ = ["PotentialResult", "load_potential", "optimize_potential"]
