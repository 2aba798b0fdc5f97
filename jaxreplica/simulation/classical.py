"""The classical rules of lecture 3, each for one realization."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.status import Status
from jaxreplica.simulation.examples import Lesson, unit
from jaxreplica.simulation.measuring import Examiner, Report, verdict

_MARGIN_TOLERANCE = 1e-6
_ROUNDING = 1e-9


def hebb(lesson: Lesson, examiner: Examiner) -> Report:
    """The sum of the patterns."""
    student = unit(lesson.patterns.sum(axis=0))
    energy = -jnp.sum(lesson.patterns @ student) / student.size
    return examiner(lesson, student) | {"self_overlap": 1.0, "energy": energy, "status": Status.CONVERGED}


def least_squares(lesson: Lesson, examiner: Examiner) -> Report:
    """The shortest vector whose stabilities are nearest to 1: the pseudo-inverse, and adaline's fixed point."""
    weights = jnp.linalg.lstsq(lesson.patterns, jnp.ones(len(lesson.patterns)))[0]
    return examiner(lesson, unit(weights), slack=_ROUNDING) | {
        "self_overlap": 1.0,
        "achieved_margin": 1 / jnp.linalg.norm(weights),
        "energy": jnp.sum((lesson.patterns @ weights - 1) ** 2) / (2 * weights.size),
        "status": Status.CONVERGED,
    }


def stable_student(lesson: Lesson, student: Array, examiner: Examiner) -> Report:
    """The report of a student that is known to be the most stable."""
    margin = jnp.min(lesson.patterns @ student)
    return examiner(lesson, student) | {"self_overlap": 1.0, "achieved_margin": margin, "status": Status.CONVERGED}


def adatron(lesson: Lesson, wanted: Array, examiner: Examiner, limit: Array) -> Report:
    """Raise each stability in turn to 1, by an embedding strength x that may not fall below 0.

    The greatest margin lies between the student's own and |Σ x ξ|/Σ x, so the run ends when those two meet.
    """
    patterns = lesson.patterns
    lengths = jnp.sum(patterns**2, axis=1)

    def present(weights: Array, example: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        pattern, length, strength = example
        change = jnp.maximum((1 - jnp.sum(pattern * weights)) / length, -strength)
        return weights + change * pattern, strength + change

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        weights, strengths, count, _ = state
        weights, strengths = lax.scan(present, weights, (patterns, lengths, strengths))
        ratio = jnp.min(patterns @ weights) * jnp.sum(strengths) / (weights @ weights)
        return weights, strengths, count + 1, ratio > 1 - _MARGIN_TOLERANCE

    start = (jnp.zeros_like(lesson.teacher), jnp.zeros_like(lengths), jnp.asarray(0), ~wanted)
    weights, _, count, settled = lax.while_loop(lambda state: ~state[3] & (state[2] < limit), sweep, start)
    return stable_student(lesson, unit(weights), examiner) | {"status": verdict(settled), "iterations": count}


def perceptron_rule(lesson: Lesson, wanted: Array, margin: Array, examiner: Examiner, limit: Array) -> Report:
    """From random weights with J² = N, add a random share of ξ/√N for each example whose stability is too low."""
    patterns, (start_key, share_key) = lesson.patterns, jax.random.split(lesson.key)
    scale = jnp.sqrt(lesson.teacher.size)

    def present(weights: Array, example: tuple[Array, Array]) -> tuple[Array, None]:
        pattern, share = example
        low = jnp.sum(pattern * weights) <= margin * jnp.linalg.norm(weights)
        return weights + jnp.where(low, share / scale, 0.0) * pattern, None

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        weights, count, _ = state
        shares = jax.random.uniform(jax.random.fold_in(share_key, count), patterns.shape[:1])
        weights, _ = lax.scan(present, weights, (patterns, shares))
        return weights, count + 1, jnp.min(patterns @ unit(weights)) > margin

    start = (scale * unit(jax.random.normal(start_key, lesson.teacher.shape)), jnp.asarray(0), ~wanted)
    weights, count, settled = lax.while_loop(lambda state: ~state[2] & (state[1] < limit), sweep, start)
    return examiner(lesson, unit(weights)) | {"energy": 0.0, "status": verdict(settled), "iterations": count}
