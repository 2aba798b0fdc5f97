"""The replica-symmetric theory, for students that are not all alike (q < 1):

φ = extr_{q,R} [ G_S(q, R) + α G_E(q, R) ],
G_E = Σ_y ∫Dt Z*(y; Rt/√q, 1 − R²/q) ln Z(y; √q t, 1 − q).
"""

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.models.rules import AbstractEnsemble, Thermal
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeights, Overlaps
from jaxreplica.numerics import Features, Quadrature, gaussian_average
from jaxreplica.numerics.newton import Vector
from jaxreplica.numerics.price import average_gradient, gradient_at_zero, slope
from jaxreplica.theory.base import AbstractTheory, Conjugates, Observables, angle
from jaxreplica.theory.errors import at_angle

# The coordinates are singular at α = 0. Below this α the overlaps are linear in α to 1e-8, so they are scaled down.
_LEAST_ALPHA = 1e-11


class Fields(NamedTuple):
    """The teacher's field is `cosine` · t with variance `doubt`; the student's, `scale` · t with `spread`."""

    cosine: Array
    doubt: Array
    scale: Array
    spread: Array

    @staticmethod
    def at(point: Vector) -> "Fields":
        cosine, sine = angle(point[1])
        return Fields(cosine, sine**2, jnp.sqrt(jax.nn.sigmoid(2 * point[0])), jax.nn.sigmoid(-2 * point[0]))

    def overlaps(self) -> Overlaps:
        return Overlaps(self.cosine * self.scale, self.scale**2, self.spread, self.scale**2 * self.doubt)


class AbstractSymmetric(AbstractTheory):
    """An ensemble of students, in the coordinates ½ ln(q/(1 − q)) and asinh(R/√(q − R²))."""

    teacher: eqx.AbstractVar[AbstractTeacher]
    weights: eqx.AbstractVar[AbstractWeights]
    alpha: eqx.AbstractVar[Array]

    @property
    @abc.abstractmethod
    def ensemble(self) -> AbstractEnsemble:
        """The distribution of students."""

    @abc.abstractmethod
    def report(self, fields: Observables, point: Vector, quadrature: Quadrature) -> Observables:
        """The fields to report, given those of a student drawn from the ensemble."""

    @property
    def load(self) -> Array:
        """The α at which the equations are solved."""
        return self.alpha + lax.stop_gradient(jnp.maximum(_LEAST_ALPHA - self.alpha, 0.0))

    def _features(self, fields: Fields, student: Features) -> Features:
        return self.teacher.aligned_features(fields.doubt).scaled(fields.cosine).join(student.scaled(fields.scale))

    def _energetic_gradient(self, fields: Fields, thermal: Thermal, t: Array) -> tuple[Array, ...]:
        """The integrands of ∂G_E/∂q and ∂G_E/∂R: q is the mean's variance and takes from 1 − q; R is a covariance."""
        mean = fields.scale * t
        found = average_gradient(
            lambda u: self.teacher.aligned(u, fields.doubt), thermal.near(mean), fields.cosine * t, mean, fields.spread
        )
        return found.variance - found.parameter, found.covariance

    def start(self, quadrature: Quadrature) -> Vector:
        # The force of the examples on a blind student, which needs no average, and the sphere's answer to it.
        zero, one = jnp.float64(0.0), jnp.float64(1.0)
        gradient = self._energetic_gradient(
            Fields(zero, one, zero, one), self.ensemble.thermal(one, quadrature), zero[None]
        )
        mutual, teacher = (force[0] for force in Conjugates.of(gradient, self.load))
        tangent = teacher * jnp.sqrt((1 + jnp.abs(teacher)) / mutual)
        return jnp.stack([jnp.log(mutual + teacher**2) / 2, jnp.arcsinh(tangent)])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        fields = Fields.at(point)
        thermal = self.ensemble.thermal(fields.spread, quadrature)
        energetic = gaussian_average(
            lambda t: self._energetic_gradient(fields, thermal, t),
            features=self._features(fields, thermal.features),
            quadrature=quadrature,
        )
        entropic = gradient_at_zero(lambda dq, dr: self.weights.entropy(fields.overlaps().shifted(dq, dr)))
        return Conjugates.of(energetic, self.load).coordinates() - Conjugates.of(entropic, -1.0).coordinates()

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        fields = Fields.at(point)
        overlaps, thermal = fields.overlaps(), self.ensemble.thermal(fields.spread, quadrature)

        def densities(t: Array) -> tuple[Array, ...]:
            mean = fields.scale * t
            log_partition, weight = thermal.near(mean), self.teacher.aligned(fields.cosine * t, fields.doubt)
            curvature = slope(slope(lambda m: log_partition(m, fields.spread)))(mean)
            terms = (log_partition(mean, fields.spread), *thermal.averages(mean), curvature**2)
            return tuple(weight * term for term in terms)

        everywhere = Features([*thermal.features.steps, *thermal.error_steps], thermal.features.breaks)
        energetic, energy, error, stiffness = gaussian_average(
            densities, features=self._features(fields, everywhere), quadrature=quadrature
        )
        share, beta = self.alpha / self.load, self.ensemble.inverse_temperature
        cold = jnp.isnan(beta)
        beta = jnp.where(cold, 0.0, beta)
        free_entropy = share * self.weights.entropy(overlaps) + self.alpha * energetic
        sine = jnp.sqrt(overlaps.spread + overlaps.bias)
        drawn = at_angle(self.teacher, share * overlaps.teacher, sine, quadrature)._replace(
            training_error=error,
            self_overlap=share * overlaps.mutual,
            susceptibility=jnp.where(cold, math.nan, beta * overlaps.spread),
            free_entropy=free_entropy,
            energy=self.alpha * energy,
            entropy=free_entropy + beta * self.alpha * energy,
            information_gain=-energetic,
            replicon=1 - self.alpha * stiffness * self.weights.replicon_factor(overlaps),
        )
        return self.report(drawn, point, quadrature)


class ReplicaSymmetric(AbstractSymmetric):
    """A student drawn from a rule's own ensemble."""

    teacher: AbstractTeacher
    weights: AbstractWeights
    rule: AbstractEnsemble
    alpha: Array

    @property
    def ensemble(self) -> AbstractEnsemble:
        return self.rule

    def report(self, fields: Observables, point: Vector, quadrature: Quadrature) -> Observables:
        return fields
