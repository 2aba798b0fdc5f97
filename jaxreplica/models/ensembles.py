"""Ensembles that the solver builds from other parts: the version space of a loss, and a teacher's posterior."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.rules import AbstractEnsemble, Minimum, Thermal
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.special import log_normal_mass

_OPEN_END = 1e3  # stands for an infinite end of an interval


class Constraint(AbstractEnsemble):
    """The students that hold every stability where a loss is least: in an interval, or at one point."""

    least: Minimum

    @property
    def inverse_temperature(self) -> Array:
        return jnp.float64(jnp.nan)

    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        """Z is the Gaussian mass of the interval, or the Gaussian density at the point."""
        low, high = (jnp.where(jnp.isinf(end), jnp.sign(end) * _OPEN_END, end) for end in self.least[:2])
        point = low == high
        high = jnp.where(point, _OPEN_END, high)

        def log_mass(high: Array, mean: Array, variance: Array) -> Array:
            return log_normal_mass((low - mean) / jnp.sqrt(variance), (high - mean) / jnp.sqrt(variance))

        def log_partition(mean: Array, variance: Array) -> Array:
            density = -((low - mean) ** 2 / variance + jnp.log(2 * jnp.pi * variance)) / 2
            return jnp.where(point, density, log_mass(high, mean, variance))

        def averages(mean: Array) -> tuple[Array, Array]:
            straddles = ~point & (low < 0) & (high > 0)
            wrong = jnp.exp(log_mass(jnp.where(straddles, 0.0, high), mean, variance) - log_mass(high, mean, variance))
            return jnp.full_like(mean, self.least.value), jnp.where(straddles, wrong, jnp.where(low < 0, 1.0, 0.0))

        width = jnp.sqrt(variance)
        features = Features([Step(low, width), Step(high, width)])
        return Thermal(features, [Step(0.0, width)], lambda _: log_partition, averages)


class Posterior(AbstractEnsemble):
    """The students weighted by the teacher's own likelihood. They have q = R."""

    teacher: AbstractTeacher

    @property
    def inverse_temperature(self) -> Array:
        return jnp.float64(jnp.nan)

    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        features = Features(self.teacher.evidence_steps(variance))
        return Thermal(features, [], lambda _: self.teacher.evidence, lambda mean: (0 * mean, 0 * mean))
