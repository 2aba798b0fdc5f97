"""Polynomials and logarithms in plain arithmetic. XLA's own logarithm keeps its whole loop off a CPU's vector lanes."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_ATANH = tuple(2 / power for power in range(21, 0, -2))


def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Estrin's scheme, whose short chains of dependent operations suit a CPU's pipelines."""
    terms: list = list(coefficients[::-1])
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def log_of_product(scale: ArrayLike, small: ArrayLike) -> Array:
    """ln(scale · (1 + small)), for a positive product."""
    product = jnp.asarray(scale * (1 + small))
    bits = lax.bitcast_convert_type(product, jnp.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (power << 52), jnp.float64)
    excess = jnp.where((scale == 1) & (power == 0), small, mantissa - 1)
    ratio = excess / (2 + excess)  # ln(1 + excess) = 2 atanh(ratio)
    return power * math.log(2) + ratio * polynomial(_ATANH, ratio**2) + 0 * product


def _with_limits(argument: Array, logarithm: Array) -> Array:
    beyond = jnp.where(argument == 0, -jnp.inf, jnp.where(argument > 0, jnp.inf, jnp.nan))
    return jnp.where((argument > 0) & (argument < jnp.inf), logarithm, beyond)


@jax.custom_jvp
@jax.jit
def log(x: Array) -> Array:
    """ln x for 64-bit floats, to two units in the last place."""
    return _with_limits(x, log_of_product(x, 0.0))


@jax.custom_jvp
@jax.jit
def log1p(x: Array) -> Array:
    """ln(1 + x), likewise."""
    return _with_limits(1 + x, log_of_product(1.0, x))


log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))
