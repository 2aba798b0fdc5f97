"""Adaline for α > 1: the ground state of V = (Δ − κ)²/2κ², whose energy is made least in κ as well."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.losses import Square
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractTheory, Observables, angle
from jaxreplica.theory.ground_state import imbalance, unique_student


class LeastSquares(AbstractTheory):
    """In the coordinates ln(x/κ²), atanh R and ln κ. V is the square loss over κ², so x/κ² is that loss's x."""

    teacher: AbstractTeacher
    alpha: Array

    def _proximal(self, point: Vector) -> ProximalMap:
        return eqx.tree_at(lambda loss: loss.margin, Square(), jnp.exp(point[2])).proximal(point[0])

    def start(self, quadrature: Quadrature) -> Vector:
        # A linear fit of the labels to u, with what it leaves as noise on the other weights. From a rougher start
        # the iteration can run off to κ = ∞, which is Hebb's rule.
        cosine, doubt, spare = 0.8, jnp.float64(0.36), self.alpha - 1
        first, second = panel_average(
            lambda t: [self.teacher.aligned(cosine * t, doubt) * power for power in (t, t**2 - doubt)],
            features=self.teacher.aligned_features(doubt).scaled(cosine),
            quadrature=quadrature,
        )
        along = cosine * first / second
        across = jnp.sqrt((1 - first**2 / second) / spare)
        return jnp.stack([-jnp.log(spare), jnp.arcsinh(along / across), -jnp.log(jnp.hypot(along, across))])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        proximal, (cosine, sine) = self._proximal(point), angle(point[1])

        def densities(t: Array) -> tuple[Array, Array]:
            stability, weight = proximal.minimise(t)[0], self.teacher.aligned(cosine * t, sine**2)
            return with_slope(lambda log_margin: weight * (stability * jnp.exp(-log_margin) - 1) ** 2 / 2)(point[2])

        features = self.teacher.aligned_features(sine**2).scaled(cosine)
        energy, change = panel_average(densities, features=features, quadrature=quadrature)
        return jnp.append(imbalance(self.teacher, proximal, self.alpha, point[1], quadrature), change / energy)

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        fields, margin = (
            unique_student(self.teacher, self._proximal(point), self.alpha, point[1], quadrature),
            jnp.exp(point[2]),
        )
        return fields._replace(
            achieved_margin=margin, energy=fields.energy / margin**2, susceptibility=jnp.exp(point[0]) * margin**2
        )
