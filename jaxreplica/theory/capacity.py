"""Constraints low ≤ Δ ≤ high on every example: the ground state's limit x → ∞.

α_c = max_R (1 − R²) / Σ_y ∫Dt Z*(y; Rt, 1 − R²) (distance of yt from the interval)²
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.outputs import wedge_of
from jaxreplica.models.rules import AbstractLoss
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.search import root_with_findings
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractKnownState, Observables
from jaxreplica.theory.ground_state import forces, unique_student


class Capacity(NamedTuple):
    """The most examples that fit, and atanh R of the student that is left."""

    alpha: Array
    tilt: Array


def capacity(
    teacher: AbstractTeacher,
    projection: ProximalMap,
    enough: Array,
    nodes: int,
    *,
    wanted: ArrayLike = True,
    several: bool = False,
) -> Capacity:
    """α_c, without derivatives. It may be infinite, so the search ends at any lower bound that exceeds `enough`."""
    quadrature = Quadrature(jnp.where(wanted, 1.5, 0.0), nodes)

    def load_and_descent(tilt: Array) -> tuple[Array, Array]:
        energetic, entropic = forces(teacher, projection, 1.0, tilt, quadrature)
        load = entropic.mutual / energetic.mutual
        descent = tilt - jnp.arcsinh(load * energetic.teacher / jnp.sqrt(entropic.mutual))
        return load, jnp.where(load > enough, 0.0, descent)

    reach = jnp.log1p(enough)
    low, start, high = -reach - 20, reach + 1, reach + 20
    if several:
        # α_c(R) may have several maxima: search around the best of a scan.
        tilts = jnp.linspace(-1, 1, 61) * (reach + 3)
        start = tilts[jnp.nanargmax(jax.vmap(lambda tilt: load_and_descent(tilt)[0])(tilts))]
        low, high = (
            jnp.where(start > tilts[0], start - tilts[1] + tilts[0], low),
            jnp.where(start < tilts[-1], start + tilts[1] - tilts[0], high),
        )

    def equation(tilt: Array) -> tuple[Array, Array, Array]:
        (load, descent), (_, steepness) = with_slope(load_and_descent)(tilt)
        return descent, steepness, load

    # The load is stationary at the root, so the last step does not change it.
    tilt, load = root_with_findings(equation, low, high, start, jnp.float64(jnp.inf), 1e-11, wanted)
    return Capacity(jnp.where(jnp.isnan(tilt), jnp.nan, load), tilt)


class Critical(AbstractKnownState):
    """The one student that is left of the version space at α = α_c."""

    teacher: AbstractTeacher
    loss: AbstractLoss
    alpha: Array
    tilt: Array

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        return unique_student(
            self.teacher, self.loss.projection(), self.alpha, self.tilt, quadrature, wedge_of(self.loss)
        )
