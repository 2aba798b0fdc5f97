"""Rules that choose their own margin κ: maximal stability, the pseudo-inverse and adaline.

None is the extremum of one free energy in its unknowns. Each asks for the κ at which the ground state's two equations
hold, and takes those from the gradients of its terms.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.losses import Square
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.proximal import projection
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractTheory, Rank
from jaxreplica.theory.coordinates import angle, spread_of_overlaps
from jaxreplica.theory.ground_state import Unique, conjugates, hebbian_start, unique_student


def _ground_equations(teacher: AbstractTeacher, order: Unique, alpha: Array, quadrature: Quadrature) -> Vector:
    held, forces = conjugates(teacher, order, alpha, quadrature)
    return forces.coordinates() - held.coordinates()


class MostStable(AbstractTheory):
    """The κ for which α_c(κ) = α, under Δ ≥ κ. The coordinates are −asinh(κ/√(1 − R²)) and atanh R."""

    teacher: AbstractTeacher
    alpha: Array

    def _margin(self, point: Vector) -> Array:
        return -jnp.sinh(point[0]) * angle(point[1])[1]

    def _student(self, point: Vector) -> Unique:
        return Unique(*angle(point[1]), projection(self._margin(point), jnp.inf))

    def start(self, quadrature: Quadrature) -> Vector:
        return jnp.stack([-jnp.arcsinh(self.alpha**-0.5), hebbian_start(self.teacher, self.alpha)])

    def starts(self, quadrature: Quadrature) -> Array:
        start, spread = self.start(quadrature), spread_of_overlaps(self.alpha)
        return jnp.concatenate([start[None], jnp.stack([jnp.full_like(spread, start[0]), spread], axis=1)])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return _ground_equations(self.teacher, self._student(point), self.alpha, quadrature)

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        margin, fields = self._margin(order), unique_student(self.teacher, self._student(order), self.alpha, quadrature)
        return fields._replace(achieved_margin=jnp.where(margin < 0, 0.0, margin), training_error=0.0)

    def rank(self, point: Vector, quadrature: Quadrature) -> Rank:
        # A student with a negative margin is no local optimum of this convex problem.
        margin = self._margin(point)
        return Rank(margin, jnp.asarray(self.observables(point, quadrature).generalization_error), margin > -1e-8)


class PseudoInverse(AbstractTheory):
    """The largest κ at which every example has Δ = κ, for α < 1. The coordinates are −ln κ and atanh R."""

    teacher: AbstractTeacher
    alpha: Array

    def _student(self, point: Vector) -> Unique:
        margin = jnp.exp(-point[0])
        return Unique(*angle(point[1]), projection(margin, margin))

    def start(self, quadrature: Quadrature) -> Vector:
        log_margin = (jnp.log1p(-self.alpha) - jnp.log(self.alpha)) / 2
        return jnp.stack([-log_margin, hebbian_start(self.teacher, self.alpha * (1 - self.alpha))])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return _ground_equations(self.teacher, self._student(point), self.alpha, quadrature)

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        fields = unique_student(self.teacher, self._student(order), self.alpha, quadrature)
        return fields._replace(achieved_margin=jnp.exp(-order[0]))


class LeastSquares(AbstractTheory):
    """Adaline for α > 1: the ground state of V = (Δ − κ)²/2κ², whose energy is made least in κ as well.

    The coordinates are ln(x/κ²), atanh R and ln κ. V is the square loss over κ², so x/κ² is that loss's x.
    """

    teacher: AbstractTeacher
    alpha: Array

    def _student(self, point: Vector) -> Unique:
        loss = eqx.tree_at(lambda loss: loss.margin, Square(), jnp.exp(point[2]))
        return Unique(*angle(point[1]), loss.proximal(point[0]), point[0])

    def start(self, quadrature: Quadrature) -> Vector:
        # A linear fit of the labels to u, with what it leaves as noise on the other weights. From a rougher start
        # the iteration can run off to κ = ∞, which is Hebb's rule.
        cosine, variance, spare = 0.8, jnp.float64(0.36), self.alpha - 1
        first, second = panel_average(
            lambda t: [self.teacher.aligned(cosine * t, variance) * power for power in (t, t**2 - variance)],
            features=self.teacher.aligned_features(variance).scaled(cosine),
            quadrature=quadrature,
        )
        along = cosine * first / second
        across = jnp.sqrt((1 - first**2 / second) / spare)
        return jnp.stack([-jnp.log(spare), jnp.arcsinh(along / across), -jnp.log(jnp.hypot(along, across))])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        student = self._student(point)

        def densities(t: Array) -> tuple[Array, Array]:
            stability = student.proximal.minimise(t)[0]
            weight = self.teacher.aligned(student.cosine * t, student.sine**2)
            return with_slope(lambda log_margin: weight * (stability * jnp.exp(-log_margin) - 1) ** 2 / 2)(point[2])

        energy, change = panel_average(densities, features=student.features(self.teacher), quadrature=quadrature)
        return jnp.append(_ground_equations(self.teacher, student, self.alpha, quadrature), change / energy)

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        margin, fields = jnp.exp(order[2]), unique_student(self.teacher, self._student(order), self.alpha, quadrature)
        return fields._replace(
            achieved_margin=margin, energy=fields.energy / margin**2, susceptibility=jnp.exp(order[0]) * margin**2
        )
