"""A teacher whose threshold changes from one example to the next (lecture 5)."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxreplica.models.parameters import PARAMETERS
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Step
from jaxreplica.numerics.elementwise import is_traced

THRESHOLD = PARAMETERS["selection_threshold"]


def check_schedulable(teacher: AbstractTeacher) -> None:
    """Raise ValueError unless this teacher has a selection threshold that is still free to be set."""
    if not isinstance(teacher, SignTeacher):
        raise ValueError(f"a schedule sets the selection_threshold of a SignTeacher, not of a {type(teacher).__name__}")
    if teacher.selective:
        raise ValueError("the schedule sets selection_threshold: leave it out of the model")


def _as_floats(values: Any) -> Array:
    return jnp.asarray(values, jnp.float64)


class ThresholdMixture(AbstractTeacher):
    """A teacher who draws shares of the examples with different thresholds u_min.

    G_E is linear in Z*, so ∫₀^α dτ G_E(u_min(τ)) is α times the G_E of this teacher, with each threshold's share of
    the time up to α. The annealed free energy is not linear in Z*: there each example's threshold is a random draw.

    Attributes:
        teacher: The source of labels, without a threshold of its own.
        thresholds: A vector of values of u_min.
        shares: The weight of each. Only their ratios matter.
    """

    teacher: SignTeacher
    thresholds: Array = eqx.field(converter=THRESHOLD.convert)
    shares: Array = eqx.field(converter=_as_floats)

    def __check_init__(self) -> None:
        check_schedulable(self.teacher)
        if self.thresholds.ndim != 1 or self.shares.shape != self.thresholds.shape:
            raise ValueError(
                f"thresholds and shares must be vectors of one length, got shapes {self.thresholds.shape} "
                f"and {self.shares.shape}"
            )
        if not is_traced(self.shares) and not _are_weights(np.asarray(self.shares)):
            raise ValueError(f"shares must be finite, not negative and not all 0, got {self.shares!s:.60}")

    def _each(self, function: Callable[[SignTeacher], Any]) -> Any:
        def at(threshold: Array) -> Any:
            return function(
                eqx.tree_at(lambda own: own.selection_threshold, self.teacher, threshold, is_leaf=lambda x: x is None)
            )

        return jax.vmap(at)(self.thresholds)

    @property
    def _probabilities(self) -> Array:
        """NaN for traced numbers that are out of range, so that the solve fails."""
        valid = _are_weights(self.shares) & THRESHOLD.holds(self.thresholds).all()
        return self.shares / jnp.where(valid, self.shares.sum(), jnp.nan)

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        return jnp.tensordot(self._probabilities, self._each(lambda one: one.likelihood(label, mean, variance)), 1)

    def steps(self, variance: Array) -> list[Step]:
        return self._each(lambda one: one.steps(variance))

    @property
    def symmetric(self) -> bool:
        return self.teacher.symmetric

    @property
    def monotone(self) -> bool | None:
        return self.teacher.monotone

    @property
    def selective(self) -> bool:
        return True

    @property
    def weight_kind(self) -> str | None:
        return self.teacher.weight_kind

    def unselected(self) -> SignTeacher:
        return self.teacher

    def noiseless(self) -> "ThresholdMixture":
        return eqx.tree_at(lambda own: own.teacher, self, self.teacher.noiseless())

    def sample_fields(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        choice_key, field_key = jax.random.split(key)
        chosen = jax.random.choice(choice_key, self.shares.size, (1, *shape), p=self._probabilities)
        return jnp.take_along_axis(self._each(lambda one: one.sample_fields(field_key, shape)), chosen, axis=0)[0]

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return self.teacher.sample(key, field)


def _are_weights(shares: Any) -> Any:
    return (shares >= 0).all() & (shares.sum() > 0) & (shares.sum() < np.inf)
