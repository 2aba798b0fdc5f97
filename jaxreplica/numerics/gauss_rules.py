"""Gauss rules on fixed nodes."""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike


@functools.cache
def standard_rule(family: str, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points, and weights that sum to 1: "legendre" on [0, 1], or "hermite" for the standard Gaussian."""
    if operator.index(nodes) < 1:
        raise ValueError(f"nodes must be at least 1, got {nodes}")
    if family == "legendre":
        points, weights = np.polynomial.legendre.leggauss(nodes)
        points = (points + 1) / 2
    else:
        from scipy.special import roots_hermitenorm  # NumPy's weights overflow from 371 nodes

        points, weights = roots_hermitenorm(nodes)
    return points, weights / weights.sum()


def gauss_hermite(nodes: int, *, centre: ArrayLike = 0.0, width: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Points t and weights w with Σ w f(t) ≈ ∫Dt f(t), for the standard Gaussian measure Dt.

    The rule suits an integrand that is one smooth bell. `extremize` confirms a sum over it on the nodes of
    another rule. For a sum that is checked anywhere, use `gaussian_average(function, hermite=nodes)`.

    Args:
        nodes: The number of points.
        centre: Where f(t) exp(−t²/2) peaks.
        width: The standard deviation of that peak.
    """
    standard, weights = standard_rule("hermite", nodes)
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights)
    centre, width = jnp.asarray(centre, jnp.float64)[..., None], jnp.asarray(width, jnp.float64)[..., None]
    points = centre + width * standard
    return points, width * jnp.exp(log_weights + (standard - points) * (standard + points) / 2)


def gauss_legendre(nodes: int, low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    """Points t and weights w with Σ w f(t) ≈ ∫ f(t) dt from `low` to `high`, along a new last axis."""
    standard, weights = standard_rule("legendre", nodes)
    low, length = jnp.asarray(low)[..., None], (jnp.asarray(high) - low)[..., None]
    return low + length * standard, length * weights
