"""The annealed theory, φ = max_R [ s₀(R) + α ln(1 − (1 − e^−β) ε_p(R)) ], with ε_p on the training distribution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.outputs import misses, output_edges
from jaxreplica.models.rules import Annealed, split_temperature
from jaxreplica.models.teachers import AbstractTeacher, Mirrored
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import slope
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractKnownState, AbstractTheory, Observables, spread_tilts
from jaxreplica.theory.entropic import entropy_at_overlap, has_ising_teacher
from jaxreplica.theory.errors import at_angle, fresh_teachers, miss_rates, own_averages

_ISING_BOUND = 22.0  # the error is then 2e-10


def _energetic(rule: Annealed, miss_rate: Array, beta: Array) -> Array:
    cold, _ = split_temperature(rule.temperature)
    return jnp.log1p(jnp.where(cold, -1.0, jnp.expm1(-beta)) * miss_rate)


def _thermodynamics(
    fields: Observables, rule: Annealed, alpha: Array, entropic: Array, miss_rate: Array
) -> Observables:
    cold, beta = split_temperature(rule.temperature)
    energetic, error = jax.jvp(lambda beta: _energetic(rule, miss_rate, beta), (beta,), (-1.0,))
    free_entropy = entropic + alpha * energetic
    return fields._replace(
        training_error=error,
        free_entropy=free_entropy,
        energy=alpha * error,
        entropy=free_entropy + jnp.where(cold, 0.0, beta) * alpha * error,
        information_gain=-energetic,
    )


class AnnealedTheory(AbstractTheory):
    """Error counting, in the coordinate of `entropy_at_overlap`, which is atanh R for like weights."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    rule: Annealed
    alpha: Array

    def bound(self, point: Vector) -> Vector | None:
        return jnp.array([_ISING_BOUND]) if has_ising_teacher(self.teacher, self.weights) else None

    @property
    def mirrored(self) -> bool:
        return True

    def _terms(self, coordinate: Array, quadrature: Quadrature) -> Array:
        cosine, sine, entropic = entropy_at_overlap(self.teacher, self.weights, coordinate, quadrature)
        (miss_rate,) = miss_rates([self.teacher], cosine, sine, self.rule.wedge, quadrature)
        return jnp.stack(
            [entropic, self.alpha * _energetic(self.rule, miss_rate, split_temperature(self.rule.temperature)[1])]
        )

    def start(self, quadrature: Quadrature) -> Vector:
        return jnp.zeros(1)

    def starts(self, quadrature: Quadrature) -> Array:
        return jnp.append(0.0, spread_tilts(self.alpha))[:, None]

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        slopes = slope(lambda z: self._terms(z, quadrature))(point[0])
        return jnp.sum(jnp.arcsinh(jnp.cosh(point[0]) ** 2 * slopes), keepdims=True) / 2

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        cosine, sine, entropic = entropy_at_overlap(self.teacher, self.weights, point[0], quadrature)
        (miss_rate,) = miss_rates([self.teacher], cosine, sine, self.rule.wedge, quadrature)
        fields = at_angle(self.teacher, cosine, sine, quadrature, self.rule.wedge)
        return _thermodynamics(fields, self.rule, self.alpha, entropic, miss_rate)


class AnnealedPerfect(AbstractKnownState):
    """An end R = ±1 of an Ising student's range, where s₀ = 0."""

    teacher: AbstractTeacher
    rule: Annealed
    alpha: Array
    side: float = 1.0

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        wedge, seen = self.rule.wedge, Mirrored(self.teacher, self.side)
        terms = [(teacher, lambda t: misses(t, wedge)) for teacher in (*fresh_teachers(seen), seen)]
        generalization, prediction, miss_rate = own_averages(terms, Features(breaks=output_edges(wedge)), quadrature)
        fields = Observables(
            generalization_error=generalization, prediction_error=prediction, teacher_overlap=self.side
        )
        return _thermodynamics(fields, self.rule, self.alpha, jnp.float64(0.0), miss_rate)
