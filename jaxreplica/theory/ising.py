"""The states of Ising students that no ordinary saddle finds: the teacher itself, and the frozen state."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models.outputs import misses, output_edges, wedge_of
from jaxreplica.models.rules import AbstractHeatedLoss, AbstractLoss, split_temperature
from jaxreplica.models.teachers import AbstractTeacher, Mirrored
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractKnownState, AbstractTheory, Observables, Rank
from jaxreplica.theory.errors import fresh_teachers, own_averages
from jaxreplica.theory.replica_symmetric import ReplicaSymmetric

COLDEST = 1e-4
"""The lowest temperature at which freezing is looked for."""

_LOG_BETA_OF_LIMIT = 11.5


def _is_limit(point: Vector) -> Array:
    return jnp.abs(point[2] - _LOG_BETA_OF_LIMIT) < 1e-3


def _at_zero_entropy(fields: Observables, temperature: Array | None, marginal_energy: ArrayLike) -> Observables:
    """The fields of a state without entropy: φ = −βe, which at T = 0 is defined only if the energy is 0."""
    cold, beta = split_temperature(temperature)
    defined = ~cold | (jnp.abs(marginal_energy) < 1e-14)
    return fields._replace(
        entropy=0.0,
        free_entropy=jnp.where(defined, 0.0 - beta * fields.energy, jnp.nan),
        information_gain=jnp.where(defined, beta * marginal_energy, jnp.nan),
        susceptibility=jnp.where(cold, jnp.nan, beta * (1 - fields.self_overlap)),
    )


class Perfect(AbstractKnownState):
    """J = ±T: R = ±1, q = 1, no entropy, and the teacher's own energy."""

    teacher: AbstractTeacher
    loss: AbstractLoss
    temperature: Array | None
    alpha: Array
    side: float = 1.0

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        wedge, seen = wedge_of(self.loss), Mirrored(self.teacher, self.side)
        wrong = [(teacher, lambda t: misses(t, wedge)) for teacher in (*fresh_teachers(seen), seen)]
        features = self.loss.features().join(Features(breaks=output_edges(wedge)))
        *errors, cost = own_averages([*wrong, (seen, self.loss)], features, quadrature)
        fields = Observables(
            *errors, teacher_overlap=self.side, self_overlap=1.0, energy=self.alpha * cost, replicon=1.0
        )
        return _at_zero_entropy(fields, self.temperature, cost)


class Frozen(AbstractTheory):
    """Below the temperature T_g at which the entropy is zero, the students stay as they were at T_g.

    The coordinates are the replica-symmetric ones, and ln(1/T_g). Weights that are nearly independent freeze only
    at a T_g too low to resolve, and the liquid's limit T → 0 then takes the frozen state's place.
    """

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    loss: AbstractHeatedLoss
    alpha: Array

    def _liquid(self, log_beta: Array) -> ReplicaSymmetric:
        return ReplicaSymmetric(
            self.teacher, self.weights, rule=self.loss.at_temperature(jnp.exp(-log_beta)), alpha=self.alpha
        )

    def start(self, quadrature: Quadrature) -> Vector:
        # A blind student feels q̂ ≈ α (βV′)², and freezes once that is of order 1.
        log_beta = jnp.minimum(1.0 - jnp.log(self.alpha + 1e-100) / 2, 3.0)
        cold, beta = split_temperature(self.loss.temperature)
        log_beta = jnp.where(cold, log_beta, jnp.minimum(log_beta, jnp.log(beta)))
        return jnp.stack([jnp.log(self.alpha + 1e-11) / 2 + jnp.minimum(log_beta, 0.5) - 0.5, 0.0, log_beta])

    def limit(self, point: Vector) -> Vector:
        """A guess of the limit T → 0, from a cold liquid whose √q̂ grows as β. NaN for any other."""
        guess = jnp.stack([point[0] + _LOG_BETA_OF_LIMIT - point[2], point[1], _LOG_BETA_OF_LIMIT])
        return jnp.where((point[0] > 7) & split_temperature(self.loss.temperature)[0], guess, jnp.nan)

    def balance(self, point: Vector, quadrature: Quadrature) -> Vector:
        """The liquid's equations at the temperature of a point, and a number with the sign of its entropy."""
        liquid = self._liquid(point[2])
        return jnp.append(liquid.residual(point[:2], quadrature), liquid.entropy_balance(point[:2], quadrature))

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        pinned = _is_limit(point) & (np.arange(3) == 2)
        return jnp.where(pinned, _LOG_BETA_OF_LIMIT - point[2], self.balance(point, quadrature))

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        fields = self._liquid(point[2]).observables(point[:2], quadrature)
        fields = fields._replace(
            self_overlap=jnp.where(_is_limit(point), 1.0, fields.self_overlap),
            replicon=jnp.where(_is_limit(point), -jnp.inf, fields.replicon),
        )
        return _at_zero_entropy(fields, self.loss.temperature, fields.information_gain * jnp.exp(-point[2]))

    def standing(self, point: Vector, quadrature: Quadrature) -> Rank:
        cold, beta = split_temperature(self.loss.temperature)
        # The limit is off by about 10/q̂.
        valid = jnp.where(_is_limit(point), cold & (point[0] > 9.5), cold | (point[2] <= jnp.log(beta) + 1e-7))
        return Rank.of(self.observables(point, quadrature), valid)
