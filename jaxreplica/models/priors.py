"""Priors: the distribution of each of the teacher's weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica.models.parameters import PARAMETERS, Parameter, columns
from jaxreplica.numerics.elementwise import is_traced

_SHARES = Parameter("shares", "", 0)
_MEANS = Parameter("means", "")
_VARIANCES = Parameter("variances", "", 0)


class Prior(eqx.Module):
    """Independent weights, each drawn from a mixture of Gaussians. A variance of 0 is a single value.

    The shares are scaled to sum to 1, and the weights to a mean square of 1. `Prior()` is the Gaussian teacher, and
    `Prior(means=[-1, 1], variances=0)` the Ising one.

    Args:
        shares: How likely each component is. A single number stands for all components, here and below.
        means: Their means.
        variances: Their variances.
    """

    shares: Array
    means: Array
    variances: Array

    def __init__(self, *, shares: Any = 1.0, means: Any = 0.0, variances: Any = 1.0) -> None:
        shares, means, variances = columns({_SHARES: shares, _MEANS: means, _VARIANCES: variances})
        power = jnp.sum(shares * (means**2 + variances))
        if not is_traced(power) and power == 0:
            raise ValueError("a prior needs a component with a positive share and weights that are not all 0")
        scale = jnp.sum(shares) / power
        self.shares, self.means, self.variances = shares / jnp.sum(shares), means * jnp.sqrt(scale), variances * scale

    @staticmethod
    def sparse(density: ArrayLike) -> "Prior":
        """This share of the weights is Gaussian, and the rest are 0."""
        density = PARAMETERS["teacher_density"].convert(density)
        if density.ndim:
            raise ValueError(f"teacher_density must be one number, got shape {density.shape}: use sweep or jax.vmap")
        return Prior(shares=jnp.stack([1 - density, density]), variances=[0.0, 1.0])

    def in_range(self) -> Array:
        """Whether this is a distribution."""
        return jnp.all(_SHARES.holds(self.shares) & _MEANS.holds(self.means) & _VARIANCES.holds(self.variances))

    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        """Independent weights."""
        which_key, value_key = jax.random.split(key)
        which = jax.random.choice(which_key, self.shares.size, (dimension,), p=self.shares)
        return self.means[which] + jnp.sqrt(self.variances[which]) * jax.random.normal(value_key, (dimension,))
