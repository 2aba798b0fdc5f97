"""Real learning at finite N. Nothing here reads the theory, so that it is an independent check of it."""

from jaxreplica.simulation.algorithms import ALGORITHMS
from jaxreplica.simulation.classical import is_separable
from jaxreplica.simulation.driver import simulate
from jaxreplica.simulation.measurement import OBSERVABLES, average

__all__ = ["ALGORITHMS", "OBSERVABLES", "average", "is_separable", "simulate"]
