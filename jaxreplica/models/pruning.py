"""Data pruning: a probe decides which examples the student gets."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, PRNGKeyArray

from jaxreplica.models.parameters import number


class Pruning(eqx.Module):
    """Of a pool of examples, only those nearest to the boundary of a fixed probe are kept. α counts the kept ones.

    Attributes:
        kept_fraction: The share f of the pool that is kept, by default all.
        probe_angle: The angle between probe and teacher, in radians, by default 0.
    """

    kept_fraction: Array = number("kept_fraction", 1.0)
    probe_angle: Array = number("probe_angle", 0.0)

    @property
    def reach(self) -> Array:
        """γ, the greatest size of the probe's field on a kept example. At f = 1 it lies beyond every average."""
        return -ndtri((1 - self.kept_fraction) / 2 + 1e-18)

    def sample_fields(self, key: PRNGKeyArray, count: int) -> Array:
        """The fields of kept examples along the teacher, and across it in the plane of the probe, in two columns."""
        probe_key, other_key = jax.random.split(key)
        probe = ndtri(0.5 + self.kept_fraction * (jax.random.uniform(probe_key, (count,)) - 0.5))
        other, cosine, sine = (
            jax.random.normal(other_key, (count,)),
            jnp.cos(self.probe_angle),
            jnp.sin(self.probe_angle),
        )
        return jnp.column_stack([cosine * probe - sine * other, sine * probe + cosine * other])
