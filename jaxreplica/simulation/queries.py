"""Students that choose their questions (section 4.5). Of a realization they use only the teacher and the size."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.gibbs_measure import LONGEST, Billiard, gram_of
from jaxreplica.simulation.measurement import Measurement, Report
from jaxreplica.simulation.realizations import Realization, unit

_FLIGHTS = 3  # of each member of the committee, between two questions


def hebb_queries(realization: Realization, teacher: AbstractTeacher, measure: Measurement) -> Report:
    """Add each answered question to the weights. It is a random input, less its component along them."""
    input_key, label_key = jax.random.split(realization.key)

    def ask(weights: Array, given: tuple[Array, Array]) -> tuple[Array, None]:
        noise, key = given
        question = noise - weights * (noise @ weights) / jnp.maximum(weights @ weights, 1e-300)
        return weights + teacher.sample(key, (question @ realization.teacher)[None]) * question, None

    given = (
        jax.random.normal(input_key, realization.patterns.shape),
        jax.random.split(label_key, len(realization.patterns)),
    )
    student = unit(lax.scan(ask, jnp.zeros_like(realization.teacher), given)[0])
    return measure(realization, student) | {"training_error": jnp.nan, "self_overlap": 1.0, "status": Status.CONVERGED}


def _disputed_input(first: Array, second: Array, noise: Array) -> Array:
    """A Gaussian input, given that two students disagree on it.

    Within their plane its direction is uniform between their boundaries, and all else is as it was. So the
    direction of `noise` in that plane is squeezed into that wedge, which spares a search that grows as 1/ε.
    """
    along, across = unit(first + second), unit(first - second)
    x, y = noise @ along, noise @ across
    half_angle = jnp.arctan2(jnp.linalg.norm(first - second), jnp.linalg.norm(first + second))
    radius, angle = jnp.hypot(x, y), half_angle * jnp.arctan2(x, y) / jnp.pi
    return noise + (radius * jnp.sin(angle) - x) * along + (radius * jnp.cos(angle) - y) * across


def committee_questions(realization: Realization, move: Billiard) -> tuple[Realization, Array]:
    """The questions that two students of the version space dispute, and a student that answers them all."""
    (count, dimension), (start_key, question_key, rest_key) = (
        realization.patterns.shape,
        jax.random.split(realization.key, 3),
    )

    def ask(state: tuple, index: Array) -> tuple[tuple, None]:
        patterns, gram, student, log_length = state
        noise = jax.random.normal(jax.random.fold_in(question_key, index), (2 * _FLIGHTS + 1, dimension))

        def fly(pair: Array, noise: Array) -> tuple[Array, Array]:
            one, length = jnp.float64(1.0), jnp.exp(log_length)
            return jax.vmap(lambda member, push: move(patterns, gram, member, push, length, one, one))(pair, noise)

        (first, second), adaptation = lax.scan(fly, jnp.stack([student, student]), noise[1:].reshape(_FLIGHTS, 2, -1))
        question = _disputed_input(first, second, noise[0])
        pattern = jnp.where(question @ realization.teacher > 0, question, -question)
        patterns = patterns.at[index].set(pattern)
        if gram is not None:
            products = patterns @ pattern
            gram = gram.at[index].set(products).at[:, index].set(products)
        student = jnp.where(pattern @ first > 0, first, second)
        return (patterns, gram, student, jnp.minimum(log_length + adaptation.mean(), LONGEST)), None

    # A question that is not yet asked is a row of zeros, which is no wall.
    blank = jnp.zeros_like(realization.patterns)
    start = blank, gram_of(blank), unit(jax.random.normal(start_key, (dimension,))), jnp.float64(LONGEST)
    (patterns, _, student, _), _ = lax.scan(ask, start, jnp.arange(count))
    return Realization(realization.teacher, patterns, rest_key), student
