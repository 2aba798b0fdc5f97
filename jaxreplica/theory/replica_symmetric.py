"""The replica-symmetric theory, for students that are not all alike (q < 1):

φ = extr_{q,R} [ G_S(q, R) + α G_E(q, R) ],
G_E = Σ_y ∫Dt Z*(y; Rt/√q, 1 − R²/q) ln Z(y; √q t, 1 − q).

The students may be a rule's own at its temperature, a loss's version space, or the teacher's posterior.
"""

import abc
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica.models.optimal import OptimalPotential
from jaxreplica.models.outputs import wedge_of
from jaxreplica.models.rules import AbstractEnsemble, Constraint, Minimum, Posterior, Thermal
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import differential, slope, smoothing_gradient, with_slope
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.numerics.search import least_elsewhere
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractFreeEnergy, Rank, Section, score_of
from jaxreplica.theory.coordinates import (
    AbstractSymmetricCoordinates,
    Conjugates,
    FieldMoments,
    Order,
    farthest_overlap,
    symmetric_coordinates,
)
from jaxreplica.theory.errors import at_angle

# The coordinates are singular at α = 0. Below this α the overlaps are linear in α to 1e-8, so they are scaled down.
_LEAST_ALPHA = 1e-11

# Values of ln((q − R²)/(1 − q)) at which to look for a second minimum in q.
_SCAN = np.concatenate([[-30, -7, -5.5, -4], np.linspace(-3, 4, 21), [5, 6, 7.5, 9, 11, 13]])


def _features(teacher: AbstractTeacher, moments: FieldMoments, student: Features) -> Features:
    return teacher.aligned_features(moments.teacher_variance).scaled(moments.cosine).join(student.scaled(moments.scale))


def _price_integrands(teacher: AbstractTeacher, thermal: Thermal, moments: FieldMoments, t: Array) -> tuple[Array, ...]:
    """Those of ∂G_E/∂q and ∂G_E/∂R: q is the mean's variance and takes from 1 − q; R is a covariance."""
    mean = moments.scale * t
    log_partition = thermal.log_partition(mean)
    return smoothing_gradient(
        lambda u: teacher.aligned(u, moments.teacher_variance),
        lambda m: log_partition(m, moments.spread),
        moments.cosine * t,
        mean,
        thermal.least_force or 0.0,
    )


def _averages(
    teacher: AbstractTeacher, thermal: Thermal, moments: FieldMoments, quadrature: Quadrature, *, all_four: bool
) -> list[Array]:
    """G_E and, in the same sum if `all_four`, the energy of an example, its chance of being wrong, and γ_E."""

    def densities(t: Array) -> list[Array]:
        mean = moments.scale * t
        log_partition, averages = thermal.at(mean) if all_four else (thermal.log_partition(mean), ())
        terms = [log_partition(mean, moments.spread)]
        if all_four:
            terms += [*averages, slope(slope(lambda m: log_partition(m, moments.spread)))(mean) ** 2]
        weight = teacher.aligned(moments.cosine * t, moments.teacher_variance)
        return [weight * term for term in terms]

    steps = [*thermal.features.steps, *thermal.error_steps]
    everywhere = Features(steps, thermal.features.breaks, (-math.inf, thermal.last))
    return panel_average(densities, features=_features(teacher, moments, everywhere), quadrature=quadrature)


def field_average(teacher: AbstractTeacher, ensemble: AbstractEnsemble, order: Order, quadrature: Quadrature) -> Array:
    """G_E. Its derivatives in q and R are those of Z* and ln Z, moved there by Price's theorem."""
    moments = order.moments
    thermal = ensemble.thermal(moments.spread, quadrature)
    if order.change is None:
        return _averages(teacher, thermal, moments, quadrature, all_four=False)[0]
    slopes = panel_average(
        lambda t: _price_integrands(teacher, thermal, moments, t),
        features=_features(teacher, moments, thermal.features),
        quadrature=quadrature,
    )
    return differential(slopes, order.change)


class AbstractSymmetric(AbstractFreeEnergy):
    """An ensemble of students."""

    teacher: eqx.AbstractVar[AbstractTeacher]
    weights: eqx.AbstractVar[AbstractWeightSpace]
    alpha: eqx.AbstractVar[Array]

    @property
    @abc.abstractmethod
    def ensemble(self) -> AbstractEnsemble:
        """The distribution of students."""

    def entropic(self, order: Order, quadrature: Quadrature) -> Array:
        return self.coordinates.entropy(order)

    def energetic(self, order: Order, quadrature: Quadrature) -> Array:
        return self.load * field_average(self.teacher, self.ensemble, order, quadrature)

    @property
    def load(self) -> Array:
        """The α at which the equations are solved."""
        return self.alpha + lax.stop_gradient(jnp.maximum(_LEAST_ALPHA - self.alpha, 0.0))

    @property
    def _winding(self) -> bool:
        return not self.teacher.monotone or wedge_of(self.ensemble) is not None

    @property
    def has_basins(self) -> bool:
        return self._winding or self.ensemble.has_basins

    @property
    def coordinates(self) -> AbstractSymmetricCoordinates:
        return symmetric_coordinates(self.teacher, self.weights, several=self.has_basins)

    def start(self, quadrature: Quadrature) -> Vector:
        # The force of the examples on a blind student, which needs no average, and the weights' answer to it.
        zero, one = jnp.float64(0.0), jnp.float64(1.0)
        thermal = self.ensemble.thermal(one, quadrature)
        gradient = _price_integrands(self.teacher, thermal, FieldMoments(zero, one, zero, one), zero[None])
        mutual, teacher = (force[0] for force in Conjugates.of(gradient, self.load))
        if thermal.least_force is not None:
            # Without a force, q leaves 0 once the blind state's replicon turns negative.
            curvature = slope(slope(lambda m: thermal.log_partition(zero)(m, one)))(zero)
            mutual = jnp.maximum(mutual, self.load * curvature**2 - 1)
        return self.coordinates.response(Conjugates(mutual, teacher))

    def starts(self, quadrature: Quadrature) -> Array:
        return jnp.concatenate([self.start(quadrature)[None], self.coordinates.other_starts(self.alpha)])

    def _drawn(self, order: Order, quadrature: Quadrature) -> Observables:
        """The fields of a student drawn from the ensemble."""
        overlaps, share, thermal = order.overlaps, self.alpha / self.load, self._thermal(order, quadrature)
        energetic, energy, error, stiffness = _averages(self.teacher, thermal, order.moments, quadrature, all_four=True)
        cold = jnp.isnan(self.ensemble.inverse_temperature)
        beta = jnp.where(cold, 0.0, self.ensemble.inverse_temperature)
        # G_S leaves its value at α = 0, which is 0 unless states are counted, only in second order.
        free_entropy = (1.0 if self.weights.discrete else share) * self.entropic(order, quadrature)
        free_entropy += self.alpha * energetic
        sine = jnp.sqrt(overlaps.spread + overlaps.bias)
        return at_angle(self.teacher, share * overlaps.teacher, sine, quadrature, wedge_of(self.ensemble))._replace(
            training_error=error,
            self_overlap=share * overlaps.mutual,
            susceptibility=jnp.where(cold, math.nan, beta * overlaps.spread),
            free_entropy=free_entropy,
            energy=self.alpha * energy,
            entropy=free_entropy + beta * self.alpha * energy,
            information_gain=-energetic,
            replicon=1 - self.alpha * stiffness * self.coordinates.replicon_factor(order),
        )

    def _thermal(self, order: Order, quadrature: Quadrature) -> Thermal:
        return self.ensemble.thermal(order.moments.spread, quadrature)

    def report(self, drawn: Observables, order: Order, quadrature: Quadrature) -> Observables:
        """The fields to report, given those of a student drawn from the ensemble."""
        return drawn

    def observables(self, order: Order, quadrature: Quadrature) -> Observables:
        return self.report(self._drawn(order, quadrature), order, quadrature)

    def _score(self, drawn: Observables) -> Array:
        # At T = 0 the energy, which the version space leaves out of φ, sets states of different kinds apart.
        cold = jnp.isnan(self.ensemble.inverse_temperature)
        return score_of(drawn._replace(free_entropy=jnp.where(cold, jnp.nan, drawn.free_entropy)))

    def scored(self, order: Order, quadrature: Quadrature) -> tuple[Observables, Array]:
        drawn = self._drawn(order, quadrature)
        return self.report(drawn, order, quadrature), self._score(drawn)

    @property
    def may_be_undercut(self) -> bool:
        return self.has_basins and not self.weights.discrete

    def _is_below_scan(self, order: Order, free_entropy: Array, quadrature: Quadrature) -> Array:
        own, single = order.overlaps, None if self._winding else self.ensemble.one_basin

        def value(odds: Array, wanted: Array) -> Array:
            wanted = wanted if single is None else wanted & jnp.logical_not(single)
            rough = Quadrature(jnp.minimum(quadrature.fineness, 1.0) * wanted, quadrature.nodes)
            return self.value(Order(FieldMoments.between(own.teacher, own.spread + own.bias, odds)), rough)

        least = least_elsewhere(value, _SCAN, jnp.log(own.bias / own.spread))
        lowest = ~(least < free_entropy - 1e-7 * (1 + jnp.abs(free_entropy)))
        return lowest if single is None else lowest | single

    def is_least(self, order: Order, quadrature: Quadrature) -> ArrayLike:
        return not self.may_be_undercut or self._is_below_scan(order, self.value(order, quadrature), quadrature)

    def rank(self, point: Vector, quadrature: Quadrature) -> Rank:
        """An Ising state needs an entropy that is not negative. Any other must be the least in q at its own R."""
        order = self.coordinates.order(point, quadrature)
        drawn = self._drawn(order, quadrature)
        score, error = self._score(drawn), jnp.asarray(drawn.generalization_error)
        if not self.weights.discrete:
            return Rank(score, error, self._is_below_scan(order, jnp.asarray(drawn.free_entropy), quadrature))
        valid = jnp.asarray(drawn.entropy) > -1e-9
        # A root that is unstable as well is not even the continuation of a state, and gets no rank.
        return Rank(jnp.where(valid | (jnp.asarray(drawn.replicon) >= 0), score, jnp.nan), error, valid)

    def at_overlap(self, overlap: Array, inner: Array, quadrature: Quadrature) -> tuple[ArrayLike, ...]:
        order, sine = self.coordinates.at_overlap(overlap, inner, quadrature), jnp.sqrt((1 - overlap) * (1 + overlap))
        fields = at_angle(self.teacher, overlap, sine, quadrature, wedge_of(self.ensemble))
        return self.value(order, quadrature), order.overlaps.mutual, fields.generalization_error

    def section(self) -> Section | None:
        span = (-20.0, 8.0) if self.weights.discrete else (-25.0, 20.0)
        return Section(span, farthest_overlap(self.teacher, self.weights))

    def entropy_balance(self, order: Order, quadrature: Quadrature) -> Array:
        """For Ising weights: a number of scale 1 that has the sign of φ + βe, once the equation for q holds.

        That equation cancels a large term on each side. The entropy of single weights is left, less α times the
        distortion of an example's field, and this is the difference of their logarithms.
        """
        assert order.single is not None
        moments, thermal = order.moments, self._thermal(order, quadrature)
        beta = jnp.nan_to_num(self.ensemble.inverse_temperature)

        def distortion(mean: Array) -> Array:
            value, force = with_slope(lambda m: thermal.log_partition(mean)(m, moments.spread))(mean)
            rest = -value - beta * thermal.averages(mean)[0] - moments.spread * force**2 / 2
            return jnp.where(rest > 1e-14 * jnp.abs(value), rest, 0.0)  # where V is flat, all of it is rounding

        def density(t: Array) -> Array:
            weight = self.teacher.aligned(moments.cosine * t, moments.teacher_variance)
            return weight * (thermal.distortion or distortion)(moments.scale * t)

        lost = panel_average(
            density, features=_features(self.teacher, moments, thermal.features), quadrature=quadrature
        )
        return jnp.log(order.single.entropy) - jnp.log(self.alpha * jnp.maximum(lost, 0.0) + 1e-100)


class ReplicaSymmetric(AbstractSymmetric):
    """A student drawn from a rule's own ensemble."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    rule: AbstractEnsemble
    alpha: Array

    @property
    def ensemble(self) -> AbstractEnsemble:
        return self.rule


class VersionSpace(AbstractSymmetric):
    """The limit T → 0 of a loss whose least value every example can have."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    least: Minimum
    alpha: Array

    @property
    def ensemble(self) -> Constraint:
        return Constraint(self.least)

    def report(self, drawn: Observables, order: Order, quadrature: Quadrature) -> Observables:
        # A point holds no volume, and a least value other than 0 adds an infinite −βe to φ.
        no_volume = (self.least.low == self.least.high) & (self.alpha > 0)
        finite = (jnp.abs(self.least.value) < 1e-10) | (self.alpha == 0)
        return drawn._replace(
            free_entropy=jnp.where(finite, jnp.where(no_volume, -jnp.inf, drawn.free_entropy), jnp.nan),
            entropy=jnp.where(no_volume, -jnp.inf, drawn.entropy),
            information_gain=jnp.where(finite & (self.least.low < self.least.high), drawn.information_gain, jnp.nan),
        )

    def section(self) -> Section | None:
        return super().section() if self.least.low < self.least.high else None


class BayesPoint(AbstractSymmetric):
    """The Bayes rule: the posterior's centre of mass, with the overlap R/√q = √q. The replicon is the ensemble's."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    alpha: Array

    @property
    def ensemble(self) -> Posterior:
        return Posterior(self.teacher)

    def report(self, drawn: Observables, order: Order, quadrature: Quadrature) -> Observables:
        cosine = order.moments.cosine * jnp.sqrt(self.alpha / self.load)
        return at_angle(self.teacher, cosine, jnp.sqrt(order.moments.teacher_variance), quadrature)._replace(
            self_overlap=cosine**2, replicon=drawn.replicon + self.teacher.evidence_guard()
        )

    def section(self) -> None:
        return None

    def optimal_potential(self, point: Vector) -> OptimalPotential:
        """The potential whose minimum is as good as this student."""
        moments = self.coordinates.order(point, Quadrature()).moments
        return OptimalPotential(self.teacher, moments.scale + self.teacher.evidence_guard(), moments.spread)
