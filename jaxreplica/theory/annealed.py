"""The annealed theory, φ = max_R [ ½ ln(1 − R²) + α ln(1 − (1 − e^−β) ε_p(R)) ]."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.rules import split_temperature
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.newton import Vector
from jaxreplica.numerics.price import slope
from jaxreplica.theory.base import AbstractTheory, Observables, angle
from jaxreplica.theory.errors import at_angle, miss_rate


class AnnealedTheory(AbstractTheory):
    """Error counting on the sphere, in the coordinate atanh R."""

    teacher: AbstractTeacher
    temperature: Array | None
    alpha: Array

    def _entropic(self, coordinate: Array) -> Array:
        return -jnp.log1p(jnp.sinh(coordinate) ** 2) / 2

    def _energetic(self, coordinate: Array, beta: Array, quadrature: Quadrature) -> Array:
        cold, _ = split_temperature(self.temperature)
        return jnp.log1p(
            jnp.where(cold, -1.0, jnp.expm1(-beta)) * miss_rate(self.teacher, *angle(coordinate), quadrature)
        )

    def _pull(self, coordinate: Array, quadrature: Quadrature) -> Array:
        _, beta = split_temperature(self.temperature)
        return self.alpha * slope(lambda z: self._energetic(z, beta, quadrature))(coordinate)

    def start(self, quadrature: Quadrature) -> Vector:
        return jnp.arcsinh(self._pull(jnp.float64(0.0), quadrature))[None]

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        (z,) = point
        scale = jnp.cosh(z)
        return (jnp.arcsinh(scale * self._pull(z, quadrature)) + jnp.arcsinh(scale * slope(self._entropic)(z)))[None]

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        (z,) = point
        cold, beta = split_temperature(self.temperature)
        energetic, error = jax.jvp(lambda beta: self._energetic(z, beta, quadrature), (beta,), (-1.0,))
        free_entropy = self._entropic(z) + self.alpha * energetic
        return at_angle(self.teacher, *angle(z), quadrature)._replace(
            training_error=error,
            free_entropy=free_entropy,
            energy=self.alpha * error,
            entropy=free_entropy + jnp.where(cold, 0.0, beta) * self.alpha * error,
            information_gain=-energetic,
        )
