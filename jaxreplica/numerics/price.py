"""Derivatives of Gaussian averages with respect to their covariances, by Price's theorem.

Differentiating through t ↦ √q t gives terms of order 1/√q that cancel only once integrated, so they amplify the
quadrature's error and are lost altogether as q → 0. Price's theorem moves the derivative onto the integrand.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def with_slope(function: Callable[[Array], PyTree]) -> Callable[[Array], tuple[PyTree, PyTree]]:
    """An elementwise function that also gives its slope, in forward mode, which an unused NaN cannot spoil."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))


def slope(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of an elementwise function."""
    return lambda x: with_slope(function)(x)[1]


class Gradient(NamedTuple):
    """Integrands whose averages are the derivatives of E[first(u) second(m, p)], for jointly Gaussian u and m."""

    covariance: Array
    variance: Array  # of m
    parameter: Array


def average_gradient(
    first: Callable[[Array], Array], second: Callable[[Array, Array], Array], u: Array, m: Array, parameter: Array
) -> Gradient:
    """Price's theorem, ∂/∂C_ij E[f] = ½ E[∂_i ∂_j f], for a product of two elementwise functions."""
    weight, weight_slope = with_slope(first)(u)
    along, curvature = with_slope(slope(lambda m: second(m, parameter)))(m)
    return Gradient(weight_slope * along, weight * curvature / 2, weight * slope(lambda p: second(m, p))(parameter))


def gradient_at_zero(function: Callable[[Array | float, Array | float], Array]) -> tuple[Array, Array]:
    """The partial derivatives of a function of two scalars at the origin, each without the other's zeros."""
    zero = jnp.float64(0.0)
    return slope(lambda x: function(x, 0.0))(zero), slope(lambda y: function(0.0, y))(zero)
