"""The exact Gibbs average over all 2^N students with weights ±1."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.status import Status
from jaxreplica.simulation.examples import Lesson
from jaxreplica.simulation.measuring import Examiner, Report

MOST_WEIGHTS = 26
IN_A_BLOCK = 10
"""The students that differ in only this many weights are looked at together."""
_TIE = 1e-9


def _corners(count: int) -> np.ndarray:
    return 1.0 - 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)


def enumerate_students(
    lesson: Lesson, potential: Callable[[Array], Array], temperature: Array, examiner: Examiner
) -> Report:
    """Sum over blocks of students. At T = 0 all those of least energy count equally."""
    dimension = lesson.teacher.size
    split = min(dimension, IN_A_BLOCK)
    heads, tails = (jnp.asarray(_corners(count) / np.sqrt(dimension)) for count in (split, dimension - split))
    head_stabilities, head_overlaps = heads @ lesson.patterns[:, :split].T, heads @ lesson.teacher[:split]

    def weigh(energies: Array) -> tuple[Array, Array]:
        least = jnp.min(energies)
        excess = energies - least
        weights = jnp.where(temperature > 0, jnp.exp(-excess / temperature), excess < _TIE)
        return least, jnp.where(jnp.isfinite(energies), weights, 0.0)

    def block(tail: Array) -> tuple[Array, Array, dict[str, Array]]:
        stabilities = head_stabilities + lesson.patterns[:, split:] @ tail
        # With inputs ±1 a stability can be exactly 0, and must not get a sign from rounding.
        stabilities = jnp.where(jnp.abs(stabilities) < 1e-12, 0.0, stabilities)
        energies, cosine = jnp.sum(potential(stabilities), axis=1), head_overlaps + tail @ lesson.teacher[split:]
        sine = jnp.sqrt(jnp.where(cosine**2 < 1 - 1e-14, 1 - cosine**2, 0.0))
        fields = examiner.each(cosine, sine, stabilities) | {"energy": jnp.where(jnp.isinf(energies), 0.0, energies)}
        least, weights = weigh(energies)
        return least, weights.sum(), {name: weights @ values for name, values in (fields | {"head": heads}).items()}

    floors, totals, sums = lax.map(block, tails)
    least, shares = weigh(floors)
    total = shares @ totals
    means = {name: shares @ values / total for name, values in sums.items()}
    head, tail = means.pop("head"), (shares * totals) @ tails / total
    warm = temperature > 0
    return {
        **means,
        "energy": means["energy"] / dimension,
        "self_overlap": head @ head + tail @ tail,
        "entropy": (jnp.log(total) + jnp.where(warm, (means["energy"] - least) / temperature, 0.0)) / dimension,
        "free_entropy": jnp.where(
            warm | (jnp.abs(least) < _TIE), jnp.log(total) - jnp.where(warm, least / temperature, 0.0), jnp.nan
        )
        / dimension,
        "status": jnp.where(least == jnp.inf, Status.NO_SUCH_STUDENT, Status.CONVERGED),
    }
