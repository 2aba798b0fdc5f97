"""A teacher of real labels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica.models.parameters import number
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Step
from jaxreplica.numerics.special import normal_density


class LinearTeacher(AbstractTeacher):
    """Real labels y = u + noise. Errors are mean squares, and a potential is a cost of the residual y − λ.

    Attributes:
        output_noise: The standard deviation of Gaussian noise on every label.
        outlier_share: The probability that a label is an outlier.
        outlier_noise: The standard deviation of the further Gaussian noise on an outlier.
    """

    output_noise: Array | None = number("output_noise")
    outlier_share: Array | None = number("outlier_share")
    outlier_noise: Array | None = number("outlier_noise")

    def __check_init__(self) -> None:
        if (self.outlier_share is None) != (self.outlier_noise is None):
            raise ValueError("outliers need both outlier_share and outlier_noise")

    def label_rule(self) -> tuple[Array, Array]:
        """The quadrature over the labels: the noise is a mixture of Gaussians with these shares and variances."""
        variance = jnp.float64(0.0) if self.output_noise is None else self.output_noise**2
        if self.outlier_share is None or self.outlier_noise is None:
            return jnp.ones(1), variance[None]
        shares = jnp.stack([1 - self.outlier_share, self.outlier_share])
        return shares, jnp.stack([variance, variance + self.outlier_noise**2])

    @property
    def noise_variance(self) -> Array:
        """E (y − u)²."""
        return jnp.dot(*self.label_rule())

    @property
    def monotone(self) -> bool:
        return True

    def likelihood(self, label: ArrayLike, mean: Array, variance: Array) -> Array:
        """The density of a real label."""
        shares, variances = self.label_rule()
        widths = jnp.sqrt(variance + variances)
        return jnp.sum(shares * normal_density((label - mean)[..., None] / widths) / widths, axis=-1)

    def steps(self, variance: Array) -> list[Step]:
        return []

    def noiseless(self) -> "LinearTeacher":
        return LinearTeacher()

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        which_key, noise_key = jax.random.split(key)
        shares, variances = self.label_rule()
        which = jax.random.choice(which_key, shares.size, field.shape, p=shares)
        return field + jnp.sqrt(variances[which]) * jax.random.normal(noise_key, field.shape)
