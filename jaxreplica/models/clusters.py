"""Two Gaussian clusters in the place of a teacher."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxreplica.models.parameters import number
from jaxreplica.models.teachers import AbstractTeacher, Examples
from jaxreplica.numerics import Features, Step, ndtr


class Clusters(AbstractTeacher):
    """The label y comes first, and the input is ξ = y μ/√N + s z, with μ² = N and a standard Gaussian vector z.

    The direction of μ takes the place of the teacher's weights. Both errors count wrong labels of clusters. With a
    `Spectrum`, the inputs are these times the root of its covariance, and its teacher is the best direction.

    Attributes:
        cluster_variance: s², by default 1.
        class_balance: The share of the label +1, by default ½.
    """

    cluster_variance: Array = number("cluster_variance", 1.0)
    class_balance: Array = number("class_balance", 0.5)

    @property
    def clustered(self) -> bool:
        return True

    @property
    def selective(self) -> bool:
        return True

    @property
    def monotone(self) -> bool:
        return True

    @property
    def input_deviation(self) -> Array:
        return jnp.sqrt(self.cluster_variance)

    def _share(self, label: Array | int) -> Array:
        return jnp.where(label > 0, self.class_balance, 1 - self.class_balance)

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        """In units of s the field along μ is Gaussian about y/s, which is a standard one with this weight."""
        tilt = label * mean / self.input_deviation + (variance - 1) / (2 * self.cluster_variance)
        return self._share(label) * jnp.exp(tilt)

    def examples(self, label: Array, cosine: Array, sine: Array) -> Examples:
        share, deviation = self._share(label), self.input_deviation

        def weight(t: Array, shift: Array | float) -> Array:
            return share * jnp.exp(shift / deviation) * jnp.ones_like(t)

        return Examples(cosine / deviation, weight, Features(), lambda t: share * ndtr(t))

    def boundary(self) -> Array:
        return self.input_deviation * jnp.log(self._share(-1) / self._share(1)) / 2

    def steps(self, variance: Array) -> list[Step]:
        return []

    def noiseless(self) -> "Clusters":
        return self

    def sample_fields(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        label_key, noise_key = jax.random.split(key)
        labels = jnp.where(jax.random.uniform(label_key, shape) < self.class_balance, 1.0, -1.0)
        return labels / self.input_deviation + jax.random.normal(noise_key, shape)

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        plus = jax.nn.sigmoid(2 * (field - self.boundary()) / self.input_deviation)
        return jnp.where(jax.random.uniform(key, field.shape) < plus, 1.0, -1.0)
