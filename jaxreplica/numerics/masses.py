"""Gaussian masses of intervals and quadrants."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.numerics.gauss_rules import gauss_legendre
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


@jax.jit
def _owens_t(h: Array, a: Array) -> Array:
    """Owen's T(h, a) by one Gauss rule. JAX's own traces six methods, and takes minutes to compile in a solve."""
    h, size = jnp.abs(h), jnp.abs(a)
    steep = size > 1
    height, slope = jnp.where(steep, size * h, h), jnp.where(steep, 1 / size, size)
    x, weights = gauss_legendre(24, 0.0, jnp.minimum(slope, 8.5 / height))
    near = jnp.sum(weights * jnp.exp(-0.5 * height[..., None] ** 2 * (1 + x**2)) / (1 + x**2), -1) / (2 * jnp.pi)
    both = (ndtr(h) * ndtr(-height) + ndtr(height) * ndtr(-h)) / 2
    return jnp.sign(a) * jnp.where(steep, both - near, near)


@jax.custom_jvp
def quadrant(first: Array, second: Array, angle: Array) -> Array:
    """P(X < first, Y < second) for standard Gaussians of correlation cos(angle), to 1e-12 absolute (Owen's formula)."""
    h, k = (jnp.where(jnp.abs(x) < 1e-30, 1e-30, x) for x in jnp.broadcast_arrays(first, second))
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    wedges = _owens_t(h, (k - cosine * h) / (h * sine)) + _owens_t(k, (h - cosine * k) / (k * sine))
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
