"""Teachers and training sets. Weight vectors have length 1 here, so that a field is a plain dot product."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxreplica.models import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace


class Lesson(NamedTuple):
    """One realization, or a batch of them along a leading axis.

    Attributes:
        teacher: The teacher's weights.
        patterns: Each input times its label, so that the stabilities are `patterns @ student`.
        key: The randomness that is left for the student.
    """

    teacher: Float[Array, "*batch N"]
    patterns: Float[Array, "*batch p N"]
    key: PRNGKeyArray


def unit(vector: Array) -> Array:
    """The vectors along the last axis, scaled to length 1."""
    return vector / jnp.linalg.norm(vector, axis=-1, keepdims=True)


def perpendicular(vector: Array, direction: Array) -> Array:
    """The part of a vector that is perpendicular to a direction of length 1."""
    return vector - (vector @ direction) * direction


def draw_examples(
    teacher: AbstractTeacher,
    space: AbstractWeightSpace,
    key: PRNGKeyArray,
    number: Array,
    shape: tuple[int, int],
    binary: bool,
) -> tuple[Array, Array, Array, PRNGKeyArray]:
    """One realization: the teacher's weights as drawn, the inputs, their labels, and a key for the student."""
    weight_key, input_key, field_key, label_key, student_key = jax.random.split(jax.random.fold_in(key, number), 5)
    weights = unit(drawn := space.sample(weight_key, shape[1]))
    inputs = jax.random.rademacher(input_key, shape, jnp.float64) if binary else jax.random.normal(input_key, shape)
    fields = inputs @ weights
    if teacher.selective:
        # A Gaussian input's component along the teacher is independent of the rest, so it can be replaced.
        chosen = teacher.sample_fields(field_key, shape[:1])
        inputs, fields = inputs + jnp.outer(chosen - fields, weights), chosen
    return drawn, inputs, teacher.sample(label_key, fields), student_key


@eqx.filter_jit
def draw_lessons(
    teacher: AbstractTeacher,
    space: AbstractWeightSpace,
    key: PRNGKeyArray,
    numbers: Array,
    shape: tuple[int, int],
    binary: bool,
) -> Lesson:
    """The realizations with these numbers. Each depends on the key, its number and the shape (p, N) alone."""

    def draw(number: Array) -> Lesson:
        weights, inputs, labels, student_key = draw_examples(teacher, space, key, number, shape, binary)
        return Lesson(unit(weights), labels[:, None] * inputs, student_key)

    return jax.vmap(draw)(numbers)
