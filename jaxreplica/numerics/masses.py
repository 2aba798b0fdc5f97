"""Gaussian masses of intervals and quadrants."""

import jax
import jax.numpy as jnp
from jax.scipy.special import owens_t
from jaxtyping import Array

from jaxreplica.numerics.special import log_ndtr, ndtr, normal_density


def normal_mass(low: Array | None, high: Array | None) -> Array:
    """N(high) − N(low), taken from the nearer tail. One end may be None, for infinite."""
    if low is None or high is None:
        return ndtr(-low if low is not None else high)  # pyright: ignore[reportArgumentType]
    mirror = low + high > 0
    return ndtr(jnp.where(mirror, -low, high)) - ndtr(jnp.where(mirror, -high, low))


def log_mass_with_tail(low: Array, high: Array, tail: Array) -> Array:
    """ln(N(high) − N(low) + N(−tail)), for low ≤ high ≤ tail. The interval may be empty."""
    mirror = low + high > 0
    near, far = log_ndtr(jnp.where(mirror, -low, high)), log_ndtr(jnp.where(mirror, -high, low))
    beyond = log_ndtr(-tail)
    top = jax.lax.stop_gradient(jnp.maximum(near, beyond))
    return top + jnp.log(jnp.exp(near - top) - jnp.exp(far - top) + jnp.exp(beyond - top))


@jax.custom_jvp
def quadrant(first: Array, second: Array, angle: Array) -> Array:
    """P(X < first, Y < second) for standard Gaussians of correlation cos(angle), to 1e-14 absolute (Owen's formula)."""
    h, k = (jnp.where(jnp.abs(x) < 1e-30, 1e-30, x) for x in jnp.broadcast_arrays(first, second))
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    wedges = owens_t(h, (k - cosine * h) / (h * sine)) + owens_t(k, (h - cosine * k) / (k * sine))
    rough = (ndtr(h) + ndtr(k)) / 2 - wedges - jnp.where(h * k < 0, 0.5, 0.0)
    return jnp.clip(rough, 0.0, ndtr(jnp.minimum(h, k)))


def _along_edge(h: Array, k: Array, angle: Array) -> Array:
    return normal_density(h) * ndtr((k - jnp.cos(angle) * h) / jnp.sin(angle))


quadrant.defjvps(
    lambda change, _, h, k, angle: change * _along_edge(h, k, angle),
    lambda change, _, h, k, angle: change * _along_edge(k, h, angle),
    lambda change, _, h, k, angle: (
        -change * normal_density(h) * normal_density((k - jnp.cos(angle) * h) / jnp.sin(angle))
    ),
)
