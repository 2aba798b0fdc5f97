"""Teachers that several test files use."""

import jax.numpy as jnp

from jaxreplica import SignTeacher


class Sorting(SignTeacher):
    """Its likelihood is the usual one, by way of an operation that needs XLA's runtime."""

    def likelihood(self, label, mean, variance):
        chance = SignTeacher.likelihood(self, label, mean, variance)
        return jnp.sort(jnp.stack([chance + 1, chance]), axis=0)[0]
