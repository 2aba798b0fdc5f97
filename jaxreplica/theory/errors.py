"""Errors and losses on fresh examples, for labels ±1 and for real ones."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.outputs import misses, output_edges
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.solution import Observables


def miss_rates(
    teachers: Sequence[AbstractTeacher], cosine: Array, sine: Array, wedge: Array | None, quadrature: Quadrature
) -> list[Array]:
    """Σ_y ∫Dt Z*(y; Rt, 1 − R²) [the output at t is not y]: how often a student misses each teacher's label."""
    closed_forms = [teacher.sign_student_error(cosine, sine) for teacher in teachers]
    if wedge is None and all(form is not None for form in closed_forms):
        return [jnp.asarray(form) for form in closed_forms]
    features = Features(breaks=output_edges(wedge), support=(-jnp.inf, 0.0 if wedge is None else wedge))
    for teacher in teachers:
        features = features.join(teacher.aligned_features(sine**2).scaled(cosine))
    return panel_average(
        lambda t: [teacher.aligned(cosine * t, sine**2) * misses(t, wedge) for teacher in teachers],
        features=features,
        quadrature=quadrature,
    )


def fresh_teachers(teacher: AbstractTeacher) -> list[AbstractTeacher]:
    """The teachers against which the generalization and the prediction error are measured."""
    return [teacher.unselected().noiseless(), teacher.unselected()]


def at_angle(
    teacher: AbstractTeacher, cosine: Array, sine: Array, quadrature: Quadrature, wedge: Array | None = None
) -> Observables:
    """The fields that follow from the angle between student and teacher alone."""
    generalization, prediction = miss_rates(fresh_teachers(teacher), cosine, sine, wedge, quadrature)
    return Observables(generalization_error=generalization, prediction_error=prediction, teacher_overlap=cosine)


def own_averages(
    terms: Sequence[tuple[AbstractTeacher, Callable[[Array], Array]]],
    own: Features,
    quadrature: Quadrature,
) -> list[Array]:
    """For the student J = T and each (teacher, function): the function's average over the examples' stabilities."""
    sharp = jnp.float64(1e-60)
    steps = [step for teacher, _ in terms for step in teacher.aligned_features(sharp).steps]
    features = Features(
        [Step(centre, jnp.where(jnp.asarray(width) < 1e-20, 10.0, width)) for centre, width in steps],
        [centre for step in steps for centre in jnp.atleast_1d(step.centre)],
    )

    def densities(t: Array) -> list[Array]:
        weights = [teacher.aligned(t, sharp) for teacher, _ in terms]
        return [
            weight * jnp.where(weight > 0, function(t), 0.0)
            for weight, (_, function) in zip(weights, terms, strict=True)
        ]

    return panel_average(densities, features=own.join(features), quadrature=quadrature)


def fresh_loss(
    teacher: AbstractTeacher, loss: Callable[[Array], Array], features: Features, cosine: Array, quadrature: Quadrature
) -> Array:
    """Σ_y ∫Dt Z*(y; Rt, 1 − R²) V(yt), on unselected inputs. It is infinite if a wall can be hit."""
    teacher, variance = teacher.unselected(), (1 - cosine) * (1 + cosine) + 1e-18

    def density(t: Array) -> tuple[Array, Array]:
        weight, cost = teacher.aligned(cosine * t, variance), loss(t)
        return weight * jnp.where(cost < jnp.inf, cost, 0.0), jnp.where(cost == jnp.inf, weight, 0.0)

    features = teacher.aligned_features(variance).scaled(cosine).join(features)
    finite, forbidden = panel_average(density, features=features, quadrature=quadrature)
    return jnp.where(forbidden > 0, jnp.inf, finite)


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
