"""The replica-symmetric theory, for students that are not all alike (q < 1):

φ = extr_{q,R} [ G_S(q, R) + α G_E(q, R) ],
G_E = Σ_y ∫Dt Z*(y; Rt/√q, 1 − R²/q) ln Z(y; √q t, 1 − q).
"""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.models.outputs import wedge_of
from jaxreplica.models.rules import AbstractEnsemble, Thermal
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeights, AbstractWeightSpace, Ising, Overlaps
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import slope, smoothing_gradient, with_slope
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.numerics.search import least_elsewhere
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractTheory, Conjugates, Observables, Rank, spread_tilts
from jaxreplica.theory.entropic import Entropic, FieldMoments, entropic, has_ising_teacher, ising_bound
from jaxreplica.theory.errors import at_angle

# The coordinates are singular at α = 0. Below this α the overlaps are linear in α to 1e-8, so they are scaled down.
_LEAST_ALPHA = 1e-11

# Values of ln((q − R²)/(1 − q)) at which to look for a second minimum in q.
_SCAN = np.concatenate([[-30, -7, -5.5, -4], np.linspace(-3, 4, 21), [5, 6, 7.5, 9, 11, 13]])


class AbstractSymmetric(AbstractTheory):
    """An ensemble of students, in the coordinates of `entropic`."""

    teacher: eqx.AbstractVar[AbstractTeacher]
    weights: eqx.AbstractVar[AbstractWeightSpace]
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

    def _features(self, fields: FieldMoments, student: Features) -> Features:
        return self.teacher.aligned_features(fields.doubt).scaled(fields.cosine).join(student.scaled(fields.scale))

    def _energetic_gradient(self, fields: FieldMoments, thermal: Thermal, t: Array) -> tuple[Array, ...]:
        """The integrands of ∂G_E/∂q and ∂G_E/∂R: q is the mean's variance and takes from 1 − q; R is a covariance."""
        mean = fields.scale * t
        log_partition = thermal.near(mean)
        return smoothing_gradient(
            lambda u: self.teacher.aligned(u, fields.doubt),
            lambda m: log_partition(m, fields.spread),
            fields.cosine * t,
            mean,
            thermal.least_force or 0.0,
        )

    @property
    def _winding(self) -> bool:
        return not self.teacher.monotone or wedge_of(self.ensemble) is not None

    @property
    def _several(self) -> bool:
        return self._winding or self.ensemble.has_basins

    @property
    def by_overlap(self) -> bool:
        """Whether the coordinates are those of `FieldMoments.by_overlap`.

        In them Newton's method minimises in q and climbs in R, which finds every state and keeps to its basin.
        Where there is only one state, the other coordinates need fewer steps.
        """
        return self._several and not isinstance(self.weights, Ising)

    def _entropic(self, point: Vector, quadrature: Quadrature) -> Entropic:
        return entropic(self.teacher, self.weights, point, quadrature, by_overlap=self.by_overlap)

    def bound(self, point: Vector) -> Vector | None:
        if isinstance(self.weights, Ising):
            return ising_bound(point, has_ising_teacher(self.teacher, self.weights))
        # Where no student with this R fits the examples, q runs to 1.
        return jnp.array([40.0, 12.0]) if self.by_overlap else None

    @property
    def mirrored(self) -> bool:
        return isinstance(self.weights, Ising)

    def start(self, quadrature: Quadrature) -> Vector:
        # The force of the examples on a blind student, which needs no average, and the weights' answer to it.
        zero, one = jnp.float64(0.0), jnp.float64(1.0)
        thermal = self.ensemble.thermal(one, quadrature)
        gradient = self._energetic_gradient(FieldMoments(zero, one, zero, one), thermal, zero[None])
        mutual, teacher = (force[0] for force in Conjugates.of(gradient, self.load))
        if thermal.least_force is not None:
            # Without a force, q leaves 0 once the blind state's replicon turns negative.
            curvature = slope(slope(lambda m: thermal.near(zero)(m, one)))(zero)
            mutual = jnp.maximum(mutual, self.load * curvature**2 - 1)
        if isinstance(self.weights, Ising):
            return Conjugates(jnp.minimum(mutual, 4.0), jnp.clip(teacher, -1.0, 1.0)).coordinates()
        if self.by_overlap:
            return jnp.stack([jnp.arcsinh(teacher / jnp.sqrt(1 + mutual)), jnp.minimum(jnp.log(mutual) / 2, 0.0)])
        tangent = teacher * jnp.sqrt((1 + jnp.abs(teacher)) / mutual)
        return jnp.stack([jnp.log(mutual + teacher**2) / 2, jnp.arcsinh(tangent)])

    def starts(self, quadrature: Quadrature) -> Array:
        start = self.start(quadrature)
        if isinstance(self.weights, Ising):
            others = [[1.4, 2.1]]
            if self._several:
                others += [[-1.0, 0.0], [0.3, 1.1], [0.3, -1.1], [1.4, -2.1]]
            return jnp.concatenate([start[None], jnp.array(others)])
        if not self.by_overlap:
            return start[None]
        tilts = spread_tilts(self.alpha)
        # The last two are a nearly blind state, and a glassy one.
        others = jnp.concatenate(
            [jnp.stack([tilts, jnp.zeros_like(tilts)], axis=1), jnp.array([[0.0, -3.0], [0.0, 2.5]])]
        )
        return jnp.concatenate([start[None], others])

    @property
    def other_sheets(self) -> tuple[float, ...]:
        return (2.5, -4.0)  # a glassy state, and a nearly blind one

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        fields, _, conjugates, *_ = self._entropic(point, quadrature)
        thermal = self.ensemble.thermal(fields.spread, quadrature)
        energetic = panel_average(
            lambda t: self._energetic_gradient(fields, thermal, t),
            features=self._features(fields, thermal.features),
            quadrature=quadrature,
        )
        forces = Conjugates.of(energetic, self.load)
        if not self.by_overlap:
            return forces.coordinates() - conjugates
        return jnp.stack([forces.climb(conjugates), forces.coordinates()[0] - conjugates[0]])

    def _averages(self, fields: FieldMoments, quadrature: Quadrature, count: int) -> list[Array]:
        """The first few of: G_E, the energy of an example, its chance of being wrong, and γ_E."""
        thermal = self.ensemble.thermal(fields.spread, quadrature)

        def densities(t: Array) -> list[Array]:
            mean = fields.scale * t
            log_partition, weight = thermal.near(mean), self.teacher.aligned(fields.cosine * t, fields.doubt)
            terms = [log_partition(mean, fields.spread), *(thermal.averages(mean) if count > 1 else ())]
            if count > 3:
                terms.append(slope(slope(lambda m: log_partition(m, fields.spread)))(mean) ** 2)
            return [weight * term for term in terms[:count]]

        everywhere = Features(
            [*thermal.features.steps, *thermal.error_steps], thermal.features.breaks, (-math.inf, thermal.last)
        )
        return panel_average(densities, features=self._features(fields, everywhere), quadrature=quadrature)

    def entropy_balance(self, point: Vector, quadrature: Quadrature) -> Array:
        """For Ising weights: a number of scale 1 that has the sign of φ + βe, once the equation for q holds.

        That equation cancels a large term on each side. The entropy of single weights is left, less α times the
        distortion of an example's field, and this is the difference of their logarithms.
        """
        state, beta = self._entropic(point, quadrature), jnp.nan_to_num(self.ensemble.inverse_temperature)
        fields, thermal = state.fields, self.ensemble.thermal(state.fields.spread, quadrature)

        def distortion(mean: Array) -> Array:
            value, force = with_slope(lambda m: thermal.near(mean)(m, fields.spread))(mean)
            rest = -value - beta * thermal.averages(mean)[0] - fields.spread * force**2 / 2
            return jnp.where(rest > 1e-14 * jnp.abs(value), rest, 0.0)  # where V is flat, all of it is rounding

        def density(t: Array) -> Array:
            weight = self.teacher.aligned(fields.cosine * t, fields.doubt)
            return weight * (thermal.distortion or distortion)(fields.scale * t)

        lost = panel_average(density, features=self._features(fields, thermal.features), quadrature=quadrature)
        return jnp.log(state.single_entropy) - jnp.log(self.alpha * jnp.maximum(lost, 0.0) + 1e-100)

    def value(self, overlaps: Overlaps, quadrature: Quadrature) -> Array:
        """φ at any overlaps, for weights whose G_S is explicit."""
        assert isinstance(self.weights, AbstractWeights)
        return self.weights.entropy(overlaps) + self.alpha * self._averages(FieldMoments.of(overlaps), quadrature, 1)[0]

    def _drawn(self, state: Entropic, quadrature: Quadrature) -> Observables:
        """The fields of a student drawn from the ensemble."""
        overlaps, share = state.fields.overlaps(), self.alpha / self.load
        energetic, energy, error, stiffness = self._averages(state.fields, quadrature, 4)
        cold = jnp.isnan(self.ensemble.inverse_temperature)
        beta = jnp.where(cold, 0.0, self.ensemble.inverse_temperature)
        # G_S leaves its value at α = 0 only in second order.
        free_entropy = (
            state.entropy if isinstance(self.weights, Ising) else share * state.entropy
        ) + self.alpha * energetic
        sine = jnp.sqrt(overlaps.spread + overlaps.bias)
        return at_angle(self.teacher, share * overlaps.teacher, sine, quadrature, wedge_of(self.ensemble))._replace(
            training_error=error,
            self_overlap=share * overlaps.mutual,
            susceptibility=jnp.where(cold, math.nan, beta * overlaps.spread),
            free_entropy=free_entropy,
            energy=self.alpha * energy,
            entropy=free_entropy + beta * self.alpha * energy,
            information_gain=-energetic,
            replicon=1 - self.alpha * stiffness * state.replicon_factor,
        )

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        return self.report(self._drawn(self._entropic(point, quadrature), quadrature), point, quadrature)

    def _is_least_in_q(self, own: Overlaps, free_entropy: Array, quadrature: Quadrature) -> Array:
        room = own.spread + own.bias
        single = None if self._winding else self.ensemble.one_basin

        def value(odds: Array, wanted: Array) -> Array:
            bias, spread = room * jax.nn.sigmoid(odds), room * jax.nn.sigmoid(-odds)
            wanted = wanted if single is None else wanted & jnp.logical_not(single)
            rough = Quadrature(jnp.minimum(quadrature.fineness, 1.0) * wanted, quadrature.nodes)
            return self.value(Overlaps(own.teacher, own.teacher**2 + bias, spread, bias), rough)

        least = least_elsewhere(value, _SCAN, jnp.log(own.bias / own.spread))
        lowest = ~(least < free_entropy - 1e-7 * (1 + jnp.abs(free_entropy)))
        return lowest if single is None else lowest | single

    def standing(self, point: Vector, quadrature: Quadrature) -> Rank:
        """An Ising state needs an entropy that is not negative. Any other must be the least in q at its own R."""
        state = self._entropic(point, quadrature)
        fields = self._drawn(state, quadrature)
        if isinstance(self.weights, Ising):
            valid = jnp.asarray(fields.entropy) > -1e-9
            # A root that is unstable as well is not even the continuation of a state, and gets no rank.
            spoil = jnp.where(valid | (jnp.asarray(fields.replicon) >= 0), 0.0, jnp.nan)
            fields = fields._replace(free_entropy=fields.free_entropy + spoil, energy=fields.energy + spoil)
        else:
            valid = self._is_least_in_q(state.fields.overlaps(), jnp.asarray(fields.free_entropy), quadrature)
        # At T = 0 the energy, which the version space leaves out of φ, sets states of different kinds apart.
        cold = jnp.isnan(self.ensemble.inverse_temperature)
        return Rank.of(fields._replace(free_entropy=jnp.where(cold, jnp.nan, fields.free_entropy)), valid)


class ReplicaSymmetric(AbstractSymmetric):
    """A student drawn from a rule's own ensemble."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    rule: AbstractEnsemble
    alpha: Array

    @property
    def ensemble(self) -> AbstractEnsemble:
        return self.rule

    def report(self, fields: Observables, point: Vector, quadrature: Quadrature) -> Observables:
        return fields
