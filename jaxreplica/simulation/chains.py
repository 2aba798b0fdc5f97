"""Two Markov chains of students, and whether they have mixed."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxreplica._backend.control import loop
from jaxreplica.simulation.billiard import Billiard, gram_of
from jaxreplica.simulation.examples import Lesson, unit
from jaxreplica.simulation.hamiltonian import Leapfrog
from jaxreplica.simulation.measuring import Examiner, Report, verdict

Move = Billiard | Leapfrog
LONGEST = float(np.log(np.pi / 2))
"""The logarithm of the angle after which a free student has forgotten where it was."""
_MIXED = 1.2
_NOISE_IN_CENTRE = 0.02


class Effort(NamedTuple):
    """The students that each chain keeps, and the most that it may draw over all rounds."""

    samples: int
    limit: Array


class _Chains(NamedTuple):
    """Two chains, in a round of `blocks` blocks of which `done` are over."""

    students: Float[Array, "2 N"]
    log_lengths: Float[Array, "2"]
    kept: Float[Array, "2 samples N"]  # evenly spaced over the round
    means: Float[Array, "2 N"]  # of every sample of the round
    blocks: Array
    done: Array
    finished: Array
    mixing: Array
    settled: Array


def _run_block(lesson: Lesson, state: _Chains, move: Move, gram: Array | None) -> tuple[Array, Array]:
    """The samples, after half as many moves of warm-up, and the length of a move at the end.

    The first block of a round tunes that length. In the very first, the second chain is also cooled from β = 0.
    """
    samples, patterns, number = state.kept.shape[1], lesson.patterns, state.blocks - 1 + state.done
    warm_up = samples // 2
    count = np.arange(warm_up + samples)
    tuning = np.where(count < warm_up, np.minimum(1.0, 2 - 1.9 * count / warm_up), 0.0) * (state.done == 0)
    cooling = np.stack([np.ones(count.size), np.minimum(1.0, 2 * (count + 1) / warm_up) ** 2])
    key = jnp.where(number == 0, lesson.key, jax.random.fold_in(lesson.key, number))
    noise = jax.random.normal(key, (2, count.size, patterns.shape[1] + 2))

    def advance(state: tuple[Array, Array], given: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (student, log_length), (noise, cooled, rate) = state, given
        jitter, luck = lax.erfc(noise[:2] / np.sqrt(2)) / 2
        student, advice = move(patterns, gram, student, noise[2:], jnp.exp(log_length) * (0.5 + jitter), cooled, luck)
        return (student, jnp.minimum(log_length + rate * advice, LONGEST)), student

    def chain(start: Array, log_length: Array, noise: Array, cooled: Array) -> tuple[Array, Array]:
        (_, log_length), students = lax.scan(advance, (start, log_length), (noise, cooled, jnp.asarray(tuning)))
        return students[warm_up:], log_length

    return jax.vmap(chain)(state.students, state.log_lengths, noise, jnp.where(number == 0, cooling, 1.0))


def _run_chains(
    lesson: Lesson,
    starts: Float[Array, "2 N"],
    move: Move,
    potential: Callable[[Array], Array],
    effort: Effort,
    enough: Callable[[Array], ArrayLike],
) -> _Chains:
    """Run rounds of 1, 2, 4, … blocks, until the chains have mixed within one and their means are `enough`.

    Earlier rounds count as warm-up. A longer round is thinned, so that it needs no more memory or compilation.
    """
    samples, gram = effort.samples, gram_of(lesson.patterns) if isinstance(move, Billiard) else None

    def advance(state: _Chains) -> _Chains:
        students, log_lengths = _run_block(lesson, state, move, gram)
        block, index = jnp.divmod((np.arange(samples) + 1) * state.blocks - 1, samples)
        kept = jnp.where((block == state.done)[:, None], students[:, index], state.kept)
        means = jnp.where(state.done == 0, 0.0, state.means) + students.mean(axis=1) / state.blocks
        mixing, over = _mixing(lesson, kept, _energies(lesson, kept, potential)), state.done + 1 == state.blocks
        settled = (mixing < _MIXED) & enough(means)
        # More moves cannot help a chain that has made none.
        last = settled | ~jnp.isfinite(mixing) | ((4 * state.blocks - 1) * samples > effort.limit)
        blocks, done = jnp.where(over & ~last, 2 * state.blocks, state.blocks), jnp.where(over, 0, state.done + 1)
        return _Chains(students[:, -1], log_lengths, kept, means, blocks, done, over & last, mixing, settled)

    kept, no = jnp.zeros((2, samples, starts.shape[1])), jnp.asarray(False)
    first = _Chains(starts, jnp.full(2, -1.5), kept, 0 * starts, jnp.int64(1), jnp.int64(0), no, jnp.float64(0), no)
    return loop(lambda state: ~state.finished, advance, first)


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


def _energies(lesson: Lesson, students: Array, potential: Callable[[Array], Array]) -> Array:
    return jnp.sum(potential(students @ lesson.patterns.T), axis=-1) / students.shape[-1]


def _report(chains: _Chains) -> Report:
    """q is taken between the chains, so that no memory within a chain inflates it."""
    return {
        "self_overlap": chains.means[0] @ chains.means[1],
        "mixing": chains.mixing,
        "status": verdict(chains.settled),
        "iterations": (2 * chains.blocks - 1) * chains.kept.shape[1],
    }


def sample(
    lesson: Lesson, starts: Array, move: Move, potential: Callable[[Array], Array], examiner: Examiner, effort: Effort
) -> Report:
    """Thermal averages."""
    chains = _run_chains(lesson, starts, move, potential, effort, lambda _: True)
    return (
        examiner(lesson, chains.kept) | _report(chains) | {"energy": _energies(lesson, chains.kept, potential).mean()}
    )


def centre_of_mass(
    lesson: Lesson, starts: Array, move: Move, potential: Callable[[Array], Array], examiner: Examiner, effort: Effort
) -> Report:
    """The mean of the samples, as one student. It has converged if sampling noise is a small part of its length²."""

    def is_quiet(means: Array) -> Array:
        return jnp.sum((means[0] - means[1]) ** 2) < _NOISE_IN_CENTRE * jnp.sum(means.sum(axis=0) ** 2)

    chains = _run_chains(lesson, starts, move, potential, effort, is_quiet)
    return examiner(lesson, unit(chains.means.sum(axis=0))) | _report(chains)
