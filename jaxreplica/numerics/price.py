"""Derivatives of Gaussian averages with respect to their covariances, by Price's theorem.

Differentiating through t ↦ √q t gives terms of order 1/√q that cancel only once integrated, so they amplify the
quadrature's error and are lost altogether as q → 0. Price's theorem moves the derivative onto the integrand.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def slope(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of an elementwise function, in forward mode, which a NaN in an unused branch cannot spoil."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def jittered_product(
    first: Callable[[Array], Array],
    second: Callable[[Array], Array],
    u: Array,
    m: Array,
    *,
    covariance: ArrayLike,
    variance: ArrayLike | None = None,
) -> Array:
    """E[first(u + a) second(m + b)], to first order in the given Cov(a, b) and Var(b) of a Gaussian jitter."""
    product = first(u) * second(m) + covariance * slope(first)(u) * slope(second)(m)
    return product if variance is None else product + variance / 2 * first(u) * slope(slope(second))(m)


def gradient_at_zero(function: Callable[..., Array], count: int) -> tuple[Array, ...]:
    """The partial derivatives of a function of `count` scalars, where they all vanish."""
    return tuple(
        jax.jvp(lambda x, i=i: function(*(x if j == i else 0.0 for j in range(count))), (0.0,), (1.0,))[1]
        for i in range(count)
    )
