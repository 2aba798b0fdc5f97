"""The states of Ising students that no ordinary saddle finds: the teacher itself, and the frozen state."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models import Model, Potential
from jaxreplica.models.model import has_basins
from jaxreplica.models.outputs import misses, output_edges, wedge_of
from jaxreplica.models.rules import AbstractCounting, AbstractHeatedLoss, split_temperature
from jaxreplica.models.teachers import AbstractTeacher, Mirrored
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractCoordinates, AbstractKnownState, AbstractTheory, Rank
from jaxreplica.theory.coordinates import ByConjugates, gradients_at, has_ising_teacher
from jaxreplica.theory.errors import fresh_teachers, own_averages
from jaxreplica.theory.replica_symmetric import ReplicaSymmetric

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


def sides_of(model: Model) -> tuple[float, ...]:
    """The signs of R at which a student may do well. For a loss of the user's it may be either."""
    return (1.0, -1.0) if has_basins(model) or isinstance(model.rule, Potential) else (1.0,)


class AbstractCorner(AbstractKnownState):
    """J = ±T, with R = `side`."""

    side: float = eqx.field(static=True, default=1.0, kw_only=True)

    @property
    def phase(self) -> str:
        return "perfect" if self.side > 0 else "opposite"


class Perfect(AbstractCorner):
    """It has q = 1, no entropy, and the teacher's own energy."""

    teacher: AbstractTeacher
    loss: AbstractHeatedLoss
    alpha: Array

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        wedge, seen = wedge_of(self.loss), Mirrored(self.teacher, self.side)
        wrong = [(teacher, lambda t: misses(t, wedge)) for teacher in (*fresh_teachers(seen), seen)]
        features = self.loss.features().join(Features(breaks=output_edges(wedge)))
        *errors, cost = own_averages([*wrong, (seen, self.loss)], features, quadrature)
        fields = Observables(
            *errors, teacher_overlap=self.side, self_overlap=1.0, energy=self.alpha * cost, replicon=1.0
        )
        return _at_zero_entropy(fields, self.loss.temperature, cost)

    def has_cusp(self) -> bool:
        """Whether the loss falls by a jump just where the teacher's label sets in by one.

        The energy then grows as √(1 − R), which outweighs any entropy, although the barrier may be too near to trace.
        """
        if not len(breaks := self.loss.breaks()):
            return False
        places = jnp.concatenate([jnp.ravel(place) for place in breaks])
        sides = jnp.concatenate([places - 1e-9, places + 1e-9])
        before, after = self.loss(sides).reshape(2, -1)
        below, above = Mirrored(self.teacher, self.side).aligned(sides, jnp.float64(1e-24)).reshape(2, -1)
        terms = (before - after) * (above - below) * jnp.exp(-(places**2) / 2)
        return bool(jnp.sum(jnp.where(jnp.isfinite(terms), terms, 0.0)) > 1e-6)


class _WithGlassTemperature(AbstractCoordinates):
    liquid: ByConjugates

    def depth(self, point: np.ndarray) -> float:
        return self.liquid.depth(point)

    def has_right_signature(self, point: np.ndarray, jacobian: np.ndarray) -> bool:
        return self.liquid.has_right_signature(point, jacobian)


class Frozen(AbstractTheory):
    """Below the temperature T_g at which the entropy is zero, the students stay as they were at T_g.

    It is the extremum of φ(q, R; β′)/β′. The coordinates are the liquid's and ln(1/T_g), and the equations are the
    liquid's and that for β′, in a form that keeps its digits where φ + β′e does not. Weights that are nearly
    independent freeze only at a T_g too low to resolve, and the liquid's limit T → 0 then stands in for it.
    """

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    loss: AbstractHeatedLoss
    alpha: Array

    def _liquid(self, temperature: Array) -> ReplicaSymmetric:
        return ReplicaSymmetric(
            self.teacher, self.weights, rule=self.loss.at_temperature(temperature), alpha=self.alpha
        )

    @property
    def coordinates(self) -> _WithGlassTemperature:
        return _WithGlassTemperature(ByConjugates(has_ising_teacher(self.teacher, self.weights)))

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
        liquid = self._liquid(jnp.exp(-point[2]))
        order = liquid.coordinates.order(point[:2], quadrature)
        gradients = gradients_at((liquid.entropic, liquid.energetic), order, quadrature)
        return jnp.append(liquid.coordinates.balance(point[:2], *gradients), liquid.entropy_balance(order, quadrature))

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        pinned = _is_limit(point) & (np.arange(3) == 2)
        return jnp.where(pinned, _LOG_BETA_OF_LIMIT - point[2], self.balance(point, quadrature))

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        glass_temperature = jnp.exp(-order[2])
        fields = self._liquid(glass_temperature).observe(order[:2], quadrature)
        fields = fields._replace(
            self_overlap=jnp.where(_is_limit(order), 1.0, fields.self_overlap),
            replicon=jnp.where(_is_limit(order), -jnp.inf, fields.replicon),
        )
        return _at_zero_entropy(fields, self.loss.temperature, fields.information_gain * glass_temperature)

    def rank(self, point: Vector, quadrature: Quadrature) -> Rank:
        cold, beta = split_temperature(self.loss.temperature)
        # The limit is off by about 10/q̂.
        valid = jnp.where(_is_limit(point), cold & (point[0] > 9.5), cold | (point[2] <= jnp.log(beta) + 1e-7))
        return super().rank(point, quadrature)._replace(valid=valid)

    @property
    def phase(self) -> str:
        return "frozen"

    @property
    def _temperature(self) -> float:
        return 0.0 if self.loss.temperature is None else float(self.loss.temperature)

    def melting(self, point: np.ndarray) -> float:
        return -math.log(max(self._temperature, 1e-14)) - point[2]

    def origins(self) -> list[tuple[AbstractTheory, float]]:
        """The liquids at T or warmer. Counting is exponentially close to its limit T = 0 below 0.1."""
        ladder = (0.1, 0.2, 0.4, 1.0) if isinstance(self.loss, AbstractCounting) else (0.003, 0.03, 0.3, 3.0)
        rungs: list[Any] = sorted({np.float64(max(rung, self._temperature)) for rung in ladder})
        return [(self._liquid(rung), -math.log(rung)) for rung in rungs]

    @property
    def has_basins(self) -> bool:
        return not self.teacher.monotone or wedge_of(self.loss) is not None or self.loss.has_basins
