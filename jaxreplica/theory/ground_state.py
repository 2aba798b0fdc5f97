"""The ground state, where the student is unique (q → 1 with x = β(1 − q) finite):

e = extr_{x,R} [ −(1 − R²)/2x + α Σ_y ∫Dt Z*(y; Rt, 1 − R²) M(y, t) ],
M(h) = min_Δ [ V(Δ) + (Δ − h)²/2x ].
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.outputs import misses, wedge_of
from jaxreplica.models.rules import AbstractLoss
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import average_gradient, gradient_at_zero, with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractTheory, Conjugates, Observables, angle, spread_tilts
from jaxreplica.theory.errors import at_angle


def _features(teacher: AbstractTeacher, proximal: ProximalMap, cosine: Array, sine: Array) -> Features:
    return teacher.aligned_features(sine**2).scaled(cosine).join(proximal.features)


def forces(
    teacher: AbstractTeacher, proximal: ProximalMap, alpha: ArrayLike, tilt: Array, quadrature: Quadrature
) -> tuple[Conjugates, Conjugates]:
    """The derivatives of the energetic and the entropic term of x·e, in ln x and R = tanh(tilt).

    At a minimum the minimiser's own change drops out, and V(Δ) with it, so x itself may be huge or infinite.
    """
    cosine, sine = angle(tilt)

    def gradient(t: Array) -> tuple[Array, ...]:
        stability, _ = proximal.minimise(t)

        return average_gradient(
            lambda u: teacher.aligned(u, sine**2),
            lambda h, x: (stability - h) ** 2 / (2 * x),
            cosine * t,
            t,
            jnp.ones(()),
        )

    dx, dr = panel_average(gradient, features=_features(teacher, proximal, cosine, sine), quadrature=quadrature)
    entropic = gradient_at_zero(lambda dx, dr: -(sine**2 - dr * (2 * cosine + dr)) / (2 * (1 + dx)))
    # e is −φ/β, and x grows as q falls: the two signs cancel in the first derivative only.
    return Conjugates.of((dx, -dr), alpha), Conjugates.of((entropic[0], -entropic[1]), -1.0)


def imbalance(
    teacher: AbstractTeacher, proximal: ProximalMap, alpha: ArrayLike, tilt: Array, quadrature: Quadrature
) -> Vector:
    """The residuals of the equations for x and R."""
    energetic, entropic = forces(teacher, proximal, alpha, tilt, quadrature)
    return energetic.coordinates() - entropic.coordinates()


def unique_student(
    teacher: AbstractTeacher,
    proximal: ProximalMap,
    alpha: Array,
    tilt: Array,
    quadrature: Quadrature,
    wedge: Array | None = None,
) -> Observables:
    """The fields of the student whose stabilities are the proximal map's values."""
    cosine, sine = angle(tilt)

    def densities(t: Array) -> tuple[Array, ...]:
        (stability, cost), (response, _) = with_slope(proximal.minimise)(t)
        weight = teacher.aligned(cosine * t, sine**2)
        return weight * cost, jnp.where(misses(stability, wedge), weight, 0.0), weight * (response - 1) ** 2

    features = _features(teacher, proximal, cosine, sine).join(Features(breaks=[proximal.zero]))
    energy, error, stiffness = panel_average(densities, features=features, quadrature=quadrature)
    return at_angle(teacher, cosine, sine, quadrature, wedge)._replace(
        training_error=error,
        self_overlap=1.0,
        energy=alpha * energy,
        replicon=jnp.where(proximal.jumps, -jnp.inf, 1 - alpha * stiffness),
    )


def rough_tilt(teacher: AbstractTeacher, alpha: Array) -> Array:
    """atanh R of Hebb's student, a start for every other."""
    weight, signal = with_slope(lambda u: teacher.aligned(u, jnp.float64(1.0)))(jnp.zeros(1))
    return jnp.arcsinh(jnp.sqrt(alpha / weight) * signal)[0]


def log_step_at(stiffness: Array) -> Array:
    """ln x from its coordinate, which is close to −ln x but stays small where ln x grows as 1/√α."""
    return -4 * jnp.sinh(stiffness / 4)


class GroundState(AbstractTheory):
    """The minimum of a loss, in the coordinate atanh R and that of `log_step_at`.

    In this order Newton's method settles x at each R, and so descends the energy e(R) within one basin.
    """

    teacher: AbstractTeacher
    loss: AbstractLoss
    alpha: Array
    guess: Vector | None = None

    def _at_tilt(self, tilt: Array) -> Array:
        # With slopes of order 1, α x² is about 1 − R².
        return jnp.stack([tilt, 4 * jnp.arcsinh(jnp.log(self.alpha * jnp.cosh(tilt) ** 2) / 8)], axis=-1)

    def start(self, quadrature: Quadrature) -> Vector:
        return self._at_tilt(rough_tilt(self.teacher, self.alpha)) if self.guess is None else self.guess

    def starts(self, quadrature: Quadrature) -> Array:
        return self._at_tilt(jnp.append(rough_tilt(self.teacher, self.alpha), spread_tilts(self.alpha)))

    def bound(self, point: Vector) -> Vector | None:
        # Where the walls alone push the student further than its R allows, x runs to 0.
        return jnp.array([40.0, 11.0]) if self.loss.may_have_walls else None

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        proximal = self.loss.proximal(log_step_at(point[1]))
        energetic, entropic = forces(self.teacher, proximal, self.alpha, point[0], quadrature)
        for_step, for_tilt = energetic.coordinates() - entropic.coordinates()
        if self.loss.may_have_walls:
            # Conjugates over 1 − R² give this equation the same scale at every tilt.
            room = entropic.mutual
            scaled = Conjugates(energetic.mutual / room, energetic.teacher / jnp.sqrt(room))
            for_tilt = scaled.climb(jnp.stack([0.0, point[0]]))
        return jnp.stack([for_tilt, for_step])

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        log_step = log_step_at(point[1])
        proximal = self.loss.proximal(log_step)
        fields = unique_student(self.teacher, proximal, self.alpha, point[0], quadrature, wedge_of(self.loss))
        overflows = log_step > 700
        return fields._replace(susceptibility=jnp.where(overflows, jnp.inf, jnp.exp(jnp.where(overflows, 0, log_step))))
