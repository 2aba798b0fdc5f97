"""Zero temperature, where every example is fitted: the version space, and rules that push its constraint."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.rules import Constraint, Minimum
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.proximal import projection
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractKnownState, AbstractTheory, Observables, Rank, angle, spread_tilts
from jaxreplica.theory.errors import at_angle
from jaxreplica.theory.ground_state import imbalance, rough_tilt, unique_student
from jaxreplica.theory.replica_symmetric import AbstractSymmetric


class VersionSpace(AbstractSymmetric):
    """The limit T → 0 of a loss whose least value every example can have."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    least: Minimum
    alpha: Array

    @property
    def ensemble(self) -> Constraint:
        return Constraint(self.least)

    def report(self, fields: Observables, point: Vector, quadrature: Quadrature) -> Observables:
        # A point holds no volume, and a least value other than 0 adds an infinite −βe to φ.
        no_volume = (self.least.low == self.least.high) & (self.alpha > 0)
        finite = (jnp.abs(self.least.value) < 1e-10) | (self.alpha == 0)
        return fields._replace(
            free_entropy=jnp.where(finite, jnp.where(no_volume, -jnp.inf, fields.free_entropy), jnp.nan),
            entropy=jnp.where(no_volume, -jnp.inf, fields.entropy),
            information_gain=jnp.where(finite & (self.least.low < self.least.high), fields.information_gain, jnp.nan),
        )


class MostStable(AbstractTheory):
    """The κ for which α_c(κ) = α, under Δ ≥ κ. The coordinates are −asinh(κ/√(1 − R²)) and atanh R."""

    teacher: AbstractTeacher
    alpha: Array

    def _margin(self, point: Vector) -> Array:
        return -jnp.sinh(point[0]) * angle(point[1])[1]

    def start(self, quadrature: Quadrature) -> Vector:
        return jnp.stack([-jnp.arcsinh(self.alpha**-0.5), rough_tilt(self.teacher, self.alpha)])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return imbalance(self.teacher, projection(self._margin(point), jnp.inf), self.alpha, point[1], quadrature)

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        margin = self._margin(point)
        fields = unique_student(self.teacher, projection(margin, jnp.inf), self.alpha, point[1], quadrature)
        return fields._replace(achieved_margin=jnp.where(margin < 0, 0.0, margin), training_error=0.0)

    def starts(self, quadrature: Quadrature) -> Array:
        start, tilts = self.start(quadrature), spread_tilts(self.alpha)
        return jnp.concatenate([start[None], jnp.stack([jnp.full_like(tilts, start[0]), tilts], axis=1)])

    def standing(self, point: Vector, quadrature: Quadrature) -> Rank:
        # A student with a negative margin is no local optimum of this convex problem.
        margin = self._margin(point)
        return Rank.of(self.observables(point, quadrature), margin > -1e-8)._replace(score=margin)


class PseudoInverse(AbstractTheory):
    """The largest κ at which every example has Δ = κ, for α < 1. The coordinates are −ln κ and atanh R."""

    teacher: AbstractTeacher
    alpha: Array

    def start(self, quadrature: Quadrature) -> Vector:
        log_margin = (jnp.log1p(-self.alpha) - jnp.log(self.alpha)) / 2
        return jnp.stack([-log_margin, rough_tilt(self.teacher, self.alpha * (1 - self.alpha))])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        margin = jnp.exp(-point[0])
        return imbalance(self.teacher, projection(margin, margin), self.alpha, point[1], quadrature)

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        margin = jnp.exp(-point[0])
        fields = unique_student(self.teacher, projection(margin, margin), self.alpha, point[1], quadrature)
        return fields._replace(achieved_margin=margin)


class Unrelated(AbstractKnownState):
    """A student with R = 0, such as one that has seen no example. `known` holds the fields beside the errors."""

    teacher: AbstractTeacher
    known: dict[str, float]

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        return at_angle(self.teacher, jnp.float64(0.0), jnp.float64(1.0), quadrature)._replace(**self.known)
