"""Averages over the residuals y − h of real labels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.teachers import LinearTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.theory.base import Observables

LEAST_VARIANCE = 1e-36
"""Added to the variance of every residual, so that perfect recovery is a root like any other."""

PERFECT = 1e-26
"""A squared error below this comes from `LEAST_VARIANCE` alone, if some labels have no noise."""


def over_residuals(
    function: Callable[[Array, Array], list[Array]],
    teacher: LinearTeacher,
    error: Array,
    features: Features,
    quadrature: Quadrature,
) -> list[Array]:
    """Averages of function(residual, the variance of its Gaussian), for a student with this mean squared error."""
    shares, noises = teacher.label_rule()

    def component(variance: Array) -> list[Array]:
        width = jnp.sqrt(variance)
        return panel_average(
            lambda t: function(width * t, variance), features=features.scaled(width), quadrature=quadrature
        )

    return [shares @ average for average in jax.vmap(component)(error + noises + LEAST_VARIANCE)]


def is_perfect(teacher: LinearTeacher, error: Array) -> Array:
    """Whether this mean squared error stands for 0."""
    return (error < PERFECT) & (jnp.min(teacher.label_rule()[1]) == 0)


def squared_errors(teacher: LinearTeacher, error: Array) -> Observables:
    """The fields that follow from the mean squared error alone."""
    error = jnp.where(is_perfect(teacher, error), 0.0, error)
    return Observables(
        generalization_error=error, mean_squared_error=error, prediction_error=error + teacher.noise_variance
    )
