"""The states of Ising students that no ordinary saddle finds: the teacher itself, and the frozen state."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import choose, loop
from jaxreplica.models.outputs import misses, output_edges, wedge_of
from jaxreplica.models.rules import AbstractHeatedLoss, AbstractLoss, split_temperature
from jaxreplica.models.teachers import AbstractTeacher, Mirrored
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.newton import Solver, Vector, find_root
from jaxreplica.numerics.status import Status
from jaxreplica.theory.base import AbstractKnownState, AbstractTheory, Observables, Standing
from jaxreplica.theory.errors import fresh_teachers, own_averages
from jaxreplica.theory.symmetric import ReplicaSymmetric

_COLDEST = 1e-4  # the lowest temperature at which freezing is looked for
_LOG_BETA_OF_LIMIT = 11.5
_BRACKET = 0.02  # the width in ln β at which Newton's method takes over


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
        breaks = [*self.loss.breaks(), *output_edges(wedge)]
        *errors, cost = own_averages([*wrong, (seen, self.loss)], breaks, quadrature)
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

    def _cool(self, index: Array, quadrature: Quadrature) -> Vector:
        """Halve a bracket on ln β, solving each time from one of the liquid's starts. NaN if it never freezes."""
        solver = Solver(tolerance=1e-4, nodes=quadrature.nodes, max_iterations=70)
        temperature = _COLDEST if self.loss.temperature is None else jnp.maximum(self.loss.temperature, _COLDEST)

        def unfinished(state: tuple) -> Array:
            return (state[1] - state[0] > _BRACKET) & (jnp.asarray(quadrature.fineness) > 0)

        def halve(state: tuple) -> tuple:
            hot, cold, found, crossed = state
            middle, running = (hot + cold) / 2, unfinished(state)
            liquid = self._liquid(middle)
            root = find_root(
                liquid.residual,
                liquid.starts(quadrature)[index],
                solver,
                wanted=running,
                bound=liquid.bound,
                mirrored=liquid.mirrored,
            )
            exists = root.status == Status.CONVERGED
            entropy = liquid.entropy(root.point, eqx.tree_at(lambda rule: rule.fineness, quadrature, exists * 1.0))
            return choose(exists & (entropy > 0), (middle, cold, root.point, crossed), (hot, middle, found, exists))

        # The cold end lies past T, so that a T_g just above T is bracketed too.
        state = (
            -jnp.log1p(self.alpha) - 6,
            4 * _BRACKET - jnp.log(temperature),
            jnp.full(2, jnp.nan),
            jnp.asarray(False),
        )
        hot, _, found, crossed = loop(unfinished, halve, state)
        # At T = 0, a liquid whose √q̂ grows as β, and is still alive at the cold end, stands for its own limit.
        alive = (hot > -math.log(_COLDEST)) & (found[0] > 7) & split_temperature(self.loss.temperature)[0]
        limit = jnp.stack([found[0] + _LOG_BETA_OF_LIMIT - hot, found[1], _LOG_BETA_OF_LIMIT])
        return jnp.where(crossed, jnp.append(found, hot), jnp.where(alive, limit, jnp.nan))

    def start(self, quadrature: Quadrature) -> Vector:
        return self._cool(jnp.int32(0), quadrature)

    def starts(self, quadrature: Quadrature) -> Array:
        count = jax.eval_shape(lambda: self._liquid(jnp.float64(0.0)).starts(quadrature)).shape[0]
        return jax.lax.map(lambda index: self._cool(index, quadrature), jnp.arange(count))

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        liquid = self._liquid(point[2])
        last = jnp.where(_is_limit(point), _LOG_BETA_OF_LIMIT - point[2], liquid.entropy(point[:2], quadrature))
        return jnp.append(liquid.residual(point[:2], quadrature), last)

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        fields = self._liquid(point[2]).observables(point[:2], quadrature)
        fields = fields._replace(
            self_overlap=jnp.where(_is_limit(point), 1.0, fields.self_overlap),
            replicon=jnp.where(_is_limit(point), -jnp.inf, fields.replicon),
        )
        return _at_zero_entropy(fields, self.loss.temperature, fields.information_gain * jnp.exp(-point[2]))

    def standing(self, point: Vector, quadrature: Quadrature) -> Standing:
        cold, beta = split_temperature(self.loss.temperature)
        # The limit is off by about 10/q̂.
        valid = jnp.where(_is_limit(point), cold & (point[0] > 9.5), cold | (point[2] <= jnp.log(beta) + 1e-7))
        return Standing.of(self.observables(point, quadrature), valid)
