"""Constraints low ≤ Δ ≤ high on every example: the ground state's limit x → ∞.

α_c = max_R (1 − R²) / Σ_y ∫Dt Z*(y; Rt, 1 − R²) (distance of yt from the interval)²
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.rules import Minimum
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.bracketing import bracketed_root
from jaxreplica.numerics.newton import Vector
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.theory.base import AbstractKnownState, Observables
from jaxreplica.theory.ground import forces, unique_student


def projection(low: ArrayLike, high: ArrayLike, value: ArrayLike = 0.0) -> ProximalMap:
    """The proximal map of a potential that has this value on [low, high] and is infinite outside."""

    def minimise(field: Array) -> tuple[Array, Array]:
        return jnp.where(field < low, low, jnp.where(field > high, high, field)), jnp.full_like(field, value)

    return ProximalMap(minimise, Features(breaks=[low, high]))


class Capacity(NamedTuple):
    """The most examples that fit, and atanh R of the student that is left."""

    alpha: Array
    tilt: Array


def capacity(
    teacher: AbstractTeacher, low: ArrayLike, high: ArrayLike, enough: Array, nodes: int, *, wanted: ArrayLike = True
) -> Capacity:
    """α_c, without derivatives. It may be infinite, so the search ends at any lower bound that exceeds `enough`."""
    quadrature = Quadrature(jnp.where(wanted, 1.5, 0.0), nodes)

    def load_and_descent(tilt: Array) -> tuple[Array, Array]:
        energetic, entropic = forces(teacher, projection(low, high), 1.0, tilt, quadrature)
        load = entropic.mutual / energetic.mutual
        descent = tilt - jnp.arcsinh(load * energetic.teacher / jnp.sqrt(entropic.mutual))
        return load, jnp.where(load > enough, 0.0, descent)

    reach = jnp.log1p(enough)
    tilt = bracketed_root(
        with_slope(lambda tilt: load_and_descent(tilt)[1]),
        -reach - 20,
        reach + 20,
        reach + 1,
        tolerance=1e-11,
        wanted=wanted,
    )
    return Capacity(load_and_descent(tilt)[0], tilt)


class Critical(AbstractKnownState):
    """The one student that is left of the version space at α = α_c."""

    teacher: AbstractTeacher
    least: Minimum
    alpha: Array
    tilt: Array

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        return unique_student(self.teacher, projection(*self.least[:3]), self.alpha, self.tilt, quadrature)
