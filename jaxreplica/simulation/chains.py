"""Two Markov chains of students, and whether they have mixed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxreplica.simulation.billiard import Billiard, gram_of
from jaxreplica.simulation.examples import Lesson, unit
from jaxreplica.simulation.hamiltonian import Leapfrog
from jaxreplica.simulation.measuring import Examiner, Report, verdict

Move = Billiard | Leapfrog
LONGEST = float(np.log(np.pi / 2))
"""The logarithm of the angle after which a free student has forgotten where it was."""
_MIXED = 1.2
_NOISE_IN_CENTRE = 0.02


def run_chains(lesson: Lesson, starts: Float[Array, "2 N"], move: Move, samples: int) -> Float[Array, "2 samples N"]:
    """Warm up for half as many moves as are kept, tuning their length. The second chain is cooled from β = 0."""
    warm_up, patterns = samples // 2, lesson.patterns
    gram = gram_of(patterns) if isinstance(move, Billiard) else None
    count = np.arange(warm_up + samples)
    tuning = np.where(count < warm_up, np.minimum(1.0, 2 - 1.9 * count / warm_up), 0.0)
    cooling = np.stack([np.ones(count.size), np.minimum(1.0, 2 * (count + 1) / warm_up) ** 2])
    noise = jax.random.normal(lesson.key, (2, count.size, starts.shape[1] + 2))

    def advance(state: tuple[Array, Array], given: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (student, log_length), (noise, cooled, rate) = state, given
        jitter, luck = lax.erfc(noise[:2] / np.sqrt(2)) / 2
        student, advice = move(patterns, gram, student, noise[2:], jnp.exp(log_length) * (0.5 + jitter), cooled, luck)
        return (student, jnp.minimum(log_length + rate * advice, LONGEST)), student

    def chain(start: Array, noise: Array, cooled: Array) -> Array:
        return lax.scan(advance, (start, jnp.float64(-1.5)), (noise, cooled, jnp.asarray(tuning)))[1][warm_up:]

    return jax.vmap(chain)(starts, noise, jnp.asarray(cooling))


def split_r_hat(values: Float[Array, "2 samples *components"]) -> Array:
    """Gelman and Rubin's R̂ over the four halves of two chains, with the variances summed over components."""
    half = values.shape[1] // 2
    halves = values[:, -2 * half :].reshape(4, half, -1)
    within, between = jnp.var(halves, axis=1).mean(axis=0).sum(), jnp.var(halves.mean(axis=1), axis=0, ddof=1).sum()
    return jnp.sqrt(1 + jnp.where(between == 0, 0.0, between / within))


def _mixing(lesson: Lesson, students: Array, energies: Array) -> Array:
    worst = jnp.max(jnp.stack([split_r_hat(values) for values in (students, students @ lesson.teacher, energies)]))
    # Two chains that never left a common start agree perfectly.
    return jnp.where(jnp.all(students[:, 0] == students[:, -1], axis=1).any(), jnp.inf, worst)


def sample(
    lesson: Lesson, starts: Array, move: Move, potential: Callable[[Array], Array], examiner: Examiner, samples: int
) -> Report:
    """Thermal averages. q is taken between the chains, so that no memory within a chain inflates it."""
    students = run_chains(lesson, starts, move, samples)
    energies = jnp.sum(potential(students @ lesson.patterns.T), axis=-1) / starts.shape[1]
    first, second = students.mean(axis=1)
    mixing = _mixing(lesson, students, energies)
    return examiner(lesson, students) | {
        "self_overlap": first @ second,
        "energy": energies.mean(),
        "mixing": mixing,
        "status": verdict(mixing < _MIXED),
        "iterations": samples,
    }


def centre_of_mass(
    lesson: Lesson, starts: Array, move: Move, potential: Callable[[Array], Array], examiner: Examiner, samples: int
) -> Report:
    """The mean of the samples, as one student. It has converged if sampling noise is a small part of its length²."""
    students = run_chains(lesson, starts, move, samples)
    mixing = _mixing(lesson, students, jnp.sum(potential(students @ lesson.patterns.T), axis=-1))
    first, second = students.mean(axis=1)
    noise = jnp.sum((first - second) ** 2) / jnp.sum((first + second) ** 2)
    return examiner(lesson, unit(first + second)) | {
        "self_overlap": first @ second,
        "mixing": mixing,
        "status": verdict((mixing < _MIXED) & (noise < _NOISE_IN_CENTRE)),
        "iterations": samples,
    }
