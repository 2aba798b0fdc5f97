"""Quadrature and special functions for your own models."""

from jaxreplica.numerics.averages import gaussian_average, log_gaussian_average
from jaxreplica.numerics.gauss_rules import gauss_hermite
from jaxreplica.numerics.quadrature import Features, Quadrature, Step
from jaxreplica.numerics.special import erfcx, log_ndtr, ndtr

__all__ = [
    "Features",
    "Quadrature",
    "Step",
    "erfcx",
    "gauss_hermite",
    "gaussian_average",
    "log_gaussian_average",
    "log_ndtr",
    "ndtr",
]
