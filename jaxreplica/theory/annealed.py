"""The annealed theory, φ = max_R [ s₀(R) + α ln(1 − (1 − e^−β) ε_p(R)) ], with ε_p on the training distribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models.outputs import misses, output_edges
from jaxreplica.models.rules import Annealed, split_temperature
from jaxreplica.models.teachers import AbstractTeacher, Mirrored
from jaxreplica.models.weights import AbstractWeights, AbstractWeightSpace, Ising, Overlaps
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.price import slope, with_slope
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.numerics.search import bracketed_root
from jaxreplica.saddle.ansatz import Plan, Point, Regime
from jaxreplica.saddle.bracketed import Bracketed
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.newton import AbstractStep, find_root
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractCoordinates, AbstractFreeEnergy, Chart, Section, Term
from jaxreplica.theory.coordinates import (
    angle,
    centred_axis,
    farthest_overlap,
    has_ising_teacher,
    reach_of_overlap,
    spread_of_overlaps,
)
from jaxreplica.theory.errors import at_angle, fresh_teachers, miss_rates, own_averages
from jaxreplica.theory.ising import AbstractCorner, sides_of

_FARTHEST = 22.0  # in atanh R, where the error is 2e-10


class Shell(NamedTuple):
    """The students at one angle to the teacher: R, √(1 − R²), and their entropy s₀(R), which is G_S at q = R²."""

    cosine: Array
    sine: Array
    entropy: Array


class ByShell(AbstractCoordinates):
    """One coordinate. It is atanh R for like weights, and asinh R̂ for an Ising student of a spherical teacher."""

    weights: AbstractWeightSpace
    binary_teacher: bool = eqx.field(static=True)

    def order(self, point: Vector, quadrature: Quadrature) -> Shell:
        (coordinate,), (cosine, sine) = point, angle(point[0])
        if isinstance(self.weights, AbstractWeights):
            return Shell(cosine, sine, self.weights.entropy(Overlaps(cosine, cosine**2, sine**2, jnp.zeros(()))))
        if self.binary_teacher:
            size = 2 * jnp.where(coordinate < 0, -coordinate, coordinate)
            return Shell(cosine, sine, jnp.log1p(jnp.exp(-size)) + size * jax.nn.sigmoid(-size))
        signal = jnp.sinh(coordinate)

        def moments(t: Array) -> tuple[Array, Array]:
            psi, mean = with_slope(Ising().log_partition)(signal * t)
            return 2 * (psi - signal * t * mean), 2 * t * mean

        features = Features([Step(0.0, 0.5 / jnp.cosh(coordinate))], support=(0.0, jnp.inf))
        entropy, cosine = panel_average(moments, features=features, quadrature=quadrature)
        return Shell(cosine, jnp.sqrt(1 - cosine**2), entropy)

    def gradients(self, terms: tuple[Term, Term], point: Vector, quadrature: Quadrature) -> Sequence[Array]:
        def values(point: Vector) -> list[Array]:
            order = self.order(point, quadrature)
            return [term(order, quadrature) for term in terms]

        return slope(values)(point)  # pyright: ignore

    def balance(self, point: Vector, entropic: Array, energetic: Array) -> Vector:
        scale = jnp.cosh(point) ** 2
        return (jnp.arcsinh(scale * entropic) + jnp.arcsinh(scale * energetic)) / 2

    def bound(self, point: Vector) -> Vector | None:
        return jnp.array([_FARTHEST]) if self.binary_teacher else None

    @property
    def step(self) -> AbstractStep:
        return Bracketed(bound=self.bound, mirrored=True)

    def depth(self, point: np.ndarray) -> float:
        return _FARTHEST - abs(point[0])

    def chart(self, window: tuple[float, float]) -> Chart:
        levels = np.log(np.geomspace(*window, 9))[1:-1]
        return Chart((centred_axis(reach_of_overlap(window) + 2, 0.25), levels), untrained=(0.0,))


def _log_weight(rule: Annealed, miss_rate: Array, beta: Array) -> Array:
    """G_E."""
    cold, _ = split_temperature(rule.temperature)
    return jnp.log1p(jnp.where(cold, -1.0, jnp.expm1(-beta)) * miss_rate)


def _thermodynamics(
    fields: Observables, rule: Annealed, alpha: Array, entropic: Array, miss_rate: Array
) -> Observables:
    cold, beta = split_temperature(rule.temperature)
    energetic, error = jax.jvp(lambda beta: _log_weight(rule, miss_rate, beta), (beta,), (-1.0,))
    free_entropy = entropic + alpha * energetic
    return fields._replace(
        training_error=error,
        free_entropy=free_entropy,
        energy=alpha * error,
        entropy=free_entropy + jnp.where(cold, 0.0, beta) * alpha * error,
        information_gain=-energetic,
    )


class AnnealedTheory(AbstractFreeEnergy):
    """Error counting, with Z averaged in place of ln Z."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    rule: Annealed
    alpha: Array

    @property
    def coordinates(self) -> ByShell:
        return ByShell(self.weights, has_ising_teacher(self.teacher, self.weights))

    def entropic(self, order: Shell, quadrature: Quadrature) -> Array:
        return order.entropy

    def energetic(self, order: Shell, quadrature: Quadrature) -> Array:
        _, beta = split_temperature(self.rule.temperature)
        return self.alpha * _log_weight(self.rule, self._miss_rate(order, quadrature), beta)

    def _miss_rate(self, order: Shell, quadrature: Quadrature) -> Array:
        return miss_rates([self.teacher], order.cosine, order.sine, self.rule.wedge, quadrature)[0]

    def start(self, quadrature: Quadrature) -> Vector:
        return jnp.zeros(1)

    def starts(self, quadrature: Quadrature) -> Array:
        return jnp.append(0.0, spread_of_overlaps(self.alpha))[:, None]

    def observables(self, order: Shell, quadrature: Quadrature) -> Observables:
        fields = at_angle(self.teacher, order.cosine, order.sine, quadrature, self.rule.wedge)
        return _thermodynamics(fields, self.rule, self.alpha, order.entropy, self._miss_rate(order, quadrature))

    def scored(self, order: Shell, quadrature: Quadrature) -> tuple[Observables, Array]:
        return (fields := self.observables(order, quadrature)), jnp.asarray(fields.free_entropy)

    def at_overlap(self, overlap: Array, inner: Array, quadrature: Quadrature) -> tuple[ArrayLike, ...]:
        miss = with_slope(lambda z: self.coordinates.order(z[None], quadrature).cosine - overlap)
        fields = self.observe(bracketed_root(miss, -_FARTHEST, _FARTHEST, jnp.arctanh(overlap))[None], quadrature)
        return jnp.asarray(fields.free_entropy), math.nan, fields.generalization_error

    def section(self) -> Section:
        return Section(None, farthest_overlap(self.teacher, self.weights))


class AnnealedPerfect(AbstractCorner):
    """An end R = ±1 of an Ising student's range, where s₀ = 0."""

    teacher: AbstractTeacher
    rule: Annealed
    alpha: Array

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        wedge, seen = self.rule.wedge, Mirrored(self.teacher, self.side)
        terms = [(teacher, lambda t: misses(t, wedge)) for teacher in (*fresh_teachers(seen), seen)]
        generalization, prediction, miss_rate = own_averages(terms, Features(breaks=output_edges(wedge)), quadrature)
        fields = Observables(generalization, prediction, teacher_overlap=self.side)
        return _thermodynamics(fields, self.rule, self.alpha, jnp.float64(0.0), miss_rate)


def annealed_plan(point: Point, *, several: bool) -> Plan:
    """The annealed theory has no freezing: for Ising weights its interior maxima compete with J = ±T alone."""
    model, sides = point.model, sides_of(point.model)
    interior, several = (
        Regime(lambda m, a: AnnealedTheory(m.teacher, m.weights, m.rule, a)),
        several or model.weights.discrete,
    )
    if not has_ising_teacher(model.teacher, model.weights):
        return Plan([interior], several=several, continued=several)

    def attracts(side: Array) -> Array:
        """Whether the corner pulls in a student at the interior's edge."""
        theory = AnnealedTheory(Mirrored(model.teacher, side), model.weights, model.rule, point.alpha)
        root = find_root(
            theory.residual, jnp.array([30.0]), point.solver, step=theory.coordinates.step, wanted=point.valid
        )
        return root.point[0] > _FARTHEST - 0.05

    def search(regimes: Sequence[Regime]) -> list[Regime]:
        drawn = jax.lax.map(attracts, jnp.array(sides))
        return [regimes[0], *(corner.but(applies=corner.applies & drawn[i]) for i, corner in enumerate(regimes[1:]))]

    corners = [
        Regime(lambda m, alpha, side=side: AnnealedPerfect(m.teacher, m.rule, alpha, side=side)) for side in sides
    ]
    return Plan([interior, *corners], several=True, continued=True, search=search)
