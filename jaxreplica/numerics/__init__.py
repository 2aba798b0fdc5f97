"""Quadrature and special functions for your own models."""

from jaxreplica.numerics.quadrature import Features, Quadrature, Step, gaussian_average
from jaxreplica.numerics.rules import gauss_hermite
from jaxreplica.numerics.special import erfcx, log_ndtr, ndtr

__all__ = ["Features", "Quadrature", "Step", "erfcx", "gauss_hermite", "gaussian_average", "log_ndtr", "ndtr"]
