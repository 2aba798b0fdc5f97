"""The mean cost of a fresh example, for a student of norm 1."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.quadrature import panel_average


def fresh_loss(
    teacher: AbstractTeacher, loss: Callable[[Array], Array], features: Features, cosine: Array, quadrature: Quadrature
) -> Array:
    """Σ_y ∫Dt Z*(y; Rt, 1 − R²) V(yt), on unselected inputs. It is infinite if a wall can be hit."""
    teacher, doubt = teacher.unselected(), (1 - cosine) * (1 + cosine) + 1e-18

    def density(t: Array) -> tuple[Array, Array]:
        weight, cost = teacher.aligned(cosine * t, doubt), loss(t)
        return weight * jnp.where(cost < jnp.inf, cost, 0.0), jnp.where(cost == jnp.inf, weight, 0.0)

    features = teacher.aligned_features(doubt).scaled(cosine).join(features)
    finite, forbidden = panel_average(density, features=features, quadrature=quadrature)
    return jnp.where(forbidden > 0, jnp.inf, finite)
