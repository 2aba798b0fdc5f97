"""Derivatives of Gaussian averages with respect to their covariances, by Price's theorem.

Differentiating through t ↦ √q t gives terms of order 1/√q that cancel only once integrated, so they amplify the
quadrature's error and are lost altogether as q → 0. Price's theorem moves the derivative onto the integrand.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree


def with_slope(function: Callable[[Array], PyTree]) -> Callable[[Array], tuple[PyTree, PyTree]]:
    """An elementwise function that also gives its slope, in forward mode, which an unused NaN cannot spoil."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))


def slope(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of an elementwise function."""
    return lambda x: with_slope(function)(x)[1]


def average_gradient(
    first: Callable[[Array], Array], second: Callable[[Array, Array], Array], u: Array, m: Array, parameter: Array
) -> tuple[Array, Array]:
    """Integrands for the derivatives of E[first(u) second(m, p)], for Gaussian u and m: in p, and in Cov(u, m)."""
    weight, weight_slope = with_slope(first)(u)
    return weight * slope(lambda p: second(m, p))(parameter), weight_slope * slope(lambda m: second(m, parameter))(m)


def smoothing_gradient(
    first: Callable[[Array], Array], log_smoothing: Callable[[Array], Array], u: Array, m: Array, floor: float = 0.0
) -> tuple[Array, Array]:
    """The same for the logarithm L of any Gaussian smoothing: in a variance that m takes from it, and in Cov(u, m).

    Price's theorem gives L″/2 for the variance that m gains, and the heat equation (L″ + L′²)/2 for the one that
    the smoothing loses. Only −L′²/2 is left, which is taken directly, plus a `floor` above its rounding error.
    """
    (weight, weight_slope), along = with_slope(first)(u), slope(log_smoothing)(m)
    return -weight * (along**2 + floor) / 2, weight_slope * along


def gradient_at_zero(function: Callable[[Array | float, Array | float], Array]) -> tuple[Array, Array]:
    """The partial derivatives of a function of two scalars at the origin, each without the other's zeros."""
    zero = jnp.float64(0.0)
    return slope(lambda x: function(x, 0.0))(zero), slope(lambda y: function(0.0, y))(zero)


def differential(slopes: Sequence[Array], change: Sequence[ArrayLike]) -> Array:
    """Stands for an average while only its slopes are wanted, which spares the sum of its value.

    The value is NaN, so that a term which is not linear in the average cannot use it unnoticed.
    """
    return sum((one * step for one, step in zip(slopes, change, strict=True)), jnp.float64(jnp.nan))
