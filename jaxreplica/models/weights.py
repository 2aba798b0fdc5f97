"""Weight spaces: the volume of students that have given overlaps."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica.numerics.special import log1p_deficit, log_two_cosh


class Overlaps(NamedTuple):
    """The replica-symmetric order parameters. The differences are held apart, as subtraction would lose them.

    Attributes:
        teacher: R, the overlap of student and teacher.
        mutual: q, the overlap of two students.
        spread: 1 − q.
        bias: q − R².
    """

    teacher: Array
    mutual: Array
    spread: Array
    bias: Array

    def shifted(self, mutual: ArrayLike, teacher: ArrayLike) -> "Overlaps":
        """The overlaps with these amounts added to q and R."""
        bias = self.bias + mutual - teacher * (2 * self.teacher + teacher)
        return Overlaps(self.teacher + teacher, self.mutual + mutual, self.spread - mutual, bias)


class AbstractWeightSpace(eqx.Module):
    """A set of weight vectors."""

    @property
    def discrete(self) -> bool:
        """Whether its states are counted, so that their entropy cannot be negative."""
        return False

    @property
    def free(self) -> bool:
        """Whether the norm is free."""
        return False

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        """A weight vector drawn uniformly."""


class AbstractWeights(AbstractWeightSpace):
    """A weight space whose G_S is explicit. Subclass it for one of your own, which works wherever q < 1."""

    @abc.abstractmethod
    def entropy(self, overlaps: Overlaps) -> Array:
        """G_S(q, R)."""

    @abc.abstractmethod
    def replicon_factor(self, overlaps: Overlaps) -> Array:
        """γ_S."""


class Spherical(AbstractWeights):
    """Real weights on the sphere J² = N, which has volume 1."""

    def entropy(self, overlaps: Overlaps) -> Array:
        """½ ln(1 − q) + (q − R²)/2(1 − q), with ½ ln(1 − R²) split off so that its slope in q does not cancel."""
        teacher, _, spread, bias = overlaps
        near = teacher**2 < 0.5
        shell = jnp.where(near, jnp.log1p(-jnp.where(near, teacher**2, 0.0)), jnp.log(spread + bias))
        return (shell + log1p_deficit(bias / spread)) / 2

    def replicon_factor(self, overlaps: Overlaps) -> Array:
        """(1 − q)²."""
        return overlaps.spread**2

    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        vector = jax.random.normal(key, (dimension,))
        return vector / jnp.sqrt(jnp.mean(vector**2))


class Ising(AbstractWeightSpace):
    """Weights ±1. Their states are counted, so the entropy starts at ln 2 and cannot be negative (section 5.1)."""

    @property
    def discrete(self) -> bool:
        return True

    def log_partition(self, field: Array) -> Array:
        """ln Σ_J exp(hJ) for one weight, from which G_S and γ_S follow."""
        return log_two_cosh(field)

    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        return jax.random.rademacher(key, (dimension,), jnp.float64)
