"""Derivatives of Gaussian averages with respect to their covariances, by Price's theorem.

Differentiating through t ↦ √q t gives terms of order 1/√q that cancel only once integrated, so they amplify the
quadrature's error and are lost altogether as q → 0. Price's theorem moves the derivative onto the integrand.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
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


def by_heat_equation(function: Callable[..., Array], *parameters: Array) -> Callable[[Array, Array], Array]:
    """(m, v) ↦ function(m, v, *parameters), the logarithm of a Gaussian smoothing, with ∂_v = (∂²_m + (∂_m)²)/2.

    That is its derivative anyway. Taken this way it shares its rounding error with the curvature.
    """

    @eqx.filter_custom_jvp
    def smoothed(mean: Array, variance: Array, parameters: tuple[Array, ...]) -> Array:
        return function(mean, variance, *parameters)

    @smoothed.def_jvp
    def smoothed_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        (mean, variance, parameters), (along, across, moved) = primals, tangents
        first, second = with_slope(slope(lambda m: function(m, variance, *parameters)))(mean)
        terms = [] if along is None else [first * along]
        if across is not None:
            terms.append((second + first**2) / 2 * across)
        if jax.tree.leaves(moved):
            terms.append(eqx.filter_jvp(lambda p: function(mean, variance, *p), (parameters,), (moved,))[1])
        terms = [term for term in terms if term is not None] or [jnp.zeros_like(first)]
        return smoothed(*primals), sum(terms[1:], terms[0])

    return lambda mean, variance: smoothed(mean, variance, parameters)


def gradient_at_zero(function: Callable[[Array | float, Array | float], Array]) -> tuple[Array, Array]:
    """The partial derivatives of a function of two scalars at the origin, each without the other's zeros."""
    zero = jnp.float64(0.0)
    return slope(lambda x: function(x, 0.0))(zero), slope(lambda y: function(0.0, y))(zero)
