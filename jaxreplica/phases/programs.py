"""The few compiled programs that the host's loops call. Each serves every value of a model's numbers."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.models import Ising, SignTeacher
from jaxreplica.models.weights import Overlaps
from jaxreplica.numerics import Quadrature
from jaxreplica.theory.base import AbstractTheory
from jaxreplica.theory.entropic import entropic
from jaxreplica.theory.replica_symmetric import AbstractSymmetric

FINENESS = 1.5  # about 12 digits


def _at(theory: Any, alpha: Array) -> Any:
    return eqx.tree_at(lambda theory: theory.alpha, theory, alpha)


def linearise(theory: AbstractTheory, place: Array, fineness: Array) -> Array:
    """The Jacobian of the residual at a place (the theory's coordinates, then ln α), and the residual beside it."""

    def residual(place: Array) -> tuple[Array, Array]:
        value = _at(theory, jnp.exp(place[-1])).residual(place[:-1], Quadrature(fineness))
        return value, value

    return jnp.column_stack(jax.jacfwd(residual, has_aux=True)(place))


def observe(theory: AbstractTheory, point: Array, alpha: Array) -> Array:
    """The `Observables`, stacked."""
    fields = _at(theory, alpha).observables(point, Quadrature(jnp.float64(FINENESS)))
    return jnp.stack([jnp.asarray(field, jnp.float64) for field in fields])


def scan_self_overlap(theory: AbstractSymmetric, cosine: Array, room: Array, alpha: Array, odds: Array) -> Array:
    """φ at R = `cosine` and 1 − R² = `room`, for each value of ln((q − R²)/(1 − q)) in `odds`."""

    def value(odds: Array) -> Array:
        bias, spread = room * jax.nn.sigmoid(odds), room * jax.nn.sigmoid(-odds)
        return _at(theory, alpha).value(Overlaps(cosine, cosine**2 + bias, spread, bias), Quadrature())

    return lax.map(value, odds)


@functools.partial(jax.jit, static_argnames="binary_teacher")
def ising_overlap(point: Array, *, binary_teacher: bool) -> Array:
    """R of an Ising student, and its slopes in the two coordinates. Of the teacher only its weights matter."""
    teacher = SignTeacher(teacher_weights="ising" if binary_teacher else "spherical")

    def overlap(point: Array) -> tuple[Array, Array]:
        value = entropic(teacher, Ising(), point, Quadrature(FINENESS)).fields.overlaps().teacher
        return value, value

    slopes, value = jax.jacfwd(overlap, has_aux=True)(point)
    return jnp.append(value, slopes)
