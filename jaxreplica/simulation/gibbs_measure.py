"""Averages over the Gibbs measure at finite N: by two Markov chains on the sphere, or over all Ising students."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxreplica._backend.control import loop
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.measurement import Measurement, Report, status_of
from jaxreplica.simulation.realizations import Realization, perpendicular, unit

MOST_IN_GRAM = 4096
"""Up to this many patterns their dot products are stored, which makes a collision N times cheaper."""
_LONGEST_ARC = 1.5
_LEAPS = 12
_ACCEPTANCE = 0.85
LONGEST = float(np.log(np.pi / 2))
"""The logarithm of the angle after which a free student has forgotten where it was."""
_MIXED = 1.2
_NOISE_IN_CENTRE = 0.02
MOST_WEIGHTS = 26
IN_A_BLOCK = 10
"""The students that differ in only this many weights are looked at together."""
_TIE = 1e-9


class _Flight(NamedTuple):
    student: Array
    velocity: Array
    stabilities: Array
    rates: Array
    sides: Array  # ±1 for each edge and example. Rounding could not tell them just after a collision.
    time: Array
    events: Array


def gram_of(patterns: Array) -> Array | None:
    """The patterns' dot products, if they are few enough to store."""
    return patterns @ patterns.T if len(patterns) <= MOST_IN_GRAM else None


class Billiard(eqx.Module):
    """A Markov move for an energy that is constant between walls: exact Hamiltonian motion on the sphere.

    The student flies along great circles. At a wall it pays the energy's step out of its speed across the wall, or is
    reflected if it cannot. That keeps the Gibbs measure invariant with no step size and no rejection.

    Attributes:
        edges: The stabilities at which V steps.
        rises: β times the step of V at each, from below the edge to above it.
    """

    edges: Float[Array, " edges"]
    rises: Float[Array, " edges"]

    def _next_wall(self, flight: _Flight, speed: Array) -> tuple[Array, Array]:
        """The angle to the first wall, and its index. In s = tan(angle/2) each wall is a quadratic c + 2bs + as²."""
        edges, sides = self.edges[:, None], flight.sides
        a, b = -sides * (flight.stabilities + edges), sides * flight.rates / speed
        c = jnp.maximum(sides * (flight.stabilities - edges), 0.0)
        root = jnp.sqrt(b**2 - a * c)
        s = jnp.where(b < 0, c, b + root) / jnp.where(b < 0, root - b, -a)
        s = jnp.where(((b < 0) | (a < 0)) & (s >= 0), s, jnp.inf).ravel()
        first = jnp.argmin(s)
        return 2 * jnp.arctan(s[first]), first

    def __call__(
        self, patterns: Array, gram: Array | None, student: Array, noise: Array, length: Array, cooled: Array, _: Array
    ) -> tuple[Array, Array]:
        """Fly for about the angle `length`, at the share `cooled` of β.

        Returns:
            The new student, and the change in ln(length) that would bring the number of collisions nearer to N.
        """
        dimension, most = student.size, 100 * student.size + 1000

        def fly(flight: _Flight) -> _Flight:
            speed = jnp.linalg.norm(flight.velocity)
            to_wall, wall = self._next_wall(flight, speed)
            edge, example = wall // len(patterns), wall % len(patterns)
            free = jnp.minimum(flight.time * speed, _LONGEST_ARC)
            hits, angle = to_wall < free, jnp.minimum(to_wall, free)
            cosine, sine = jnp.cos(angle), jnp.sin(angle)

            def turn(place: Array, rate: Array) -> tuple[Array, Array]:
                return cosine * place + sine / speed * rate, cosine * rate - sine * speed * place

            student, velocity = turn(flight.student, flight.velocity)
            stabilities, rates = turn(flight.stabilities, flight.rates)
            pattern, side = patterns[example], flight.sides[edge, example]
            normal = pattern - stabilities[example] * student
            size = jnp.linalg.norm(normal)
            across = rates[example] / size
            spare = across**2 + 2 * side * cooled * self.rises[edge]
            passes = hits & (spare > 0)
            after = jnp.where(passes, -side * jnp.sqrt(jnp.abs(spare)), side * jnp.abs(across))
            kick = jnp.where(hits, (after - across) / size, 0.0)
            products = patterns @ pattern if gram is None else gram[example]
            crossed = passes & (jnp.arange(flight.sides.size).reshape(flight.sides.shape) == wall)
            return _Flight(
                student,
                velocity + kick * normal,
                stabilities,
                rates + kick * (products - stabilities[example] * stabilities),
                jnp.where(crossed, -flight.sides, flight.sides),
                jnp.where(angle < flight.time * speed, flight.time - angle / speed, 0.0),
                flight.events + 1,
            )

        velocity, stabilities = perpendicular(noise, student), patterns @ student
        sides = jnp.where(stabilities >= self.edges[:, None], 1.0, -1.0)
        end = lax.while_loop(
            lambda flight: (flight.time > 0) & (flight.events < most),
            fly,
            _Flight(student, velocity, stabilities, patterns @ velocity, sides, length / dimension**0.5, jnp.int32(0)),
        )
        # The reversed flight has as many collisions, so dropping the overlong ones keeps detailed balance.
        return jnp.where(end.time > 0, student, unit(end.student)), jnp.log(dimension / end.events) / 2


class Leapfrog(eqx.Module):
    """Hamiltonian Monte Carlo along great circles, for the weight exp(−β Σ V). It is exact at kinks and walls too."""

    potential: Callable[[Array], Array]
    beta: Array

    def __call__(
        self,
        patterns: Array,
        _gram: Array | None,
        student: Array,
        noise: Array,
        length: Array,
        cooled: Array,
        uniform: Array,
    ) -> tuple[Array, Array]:
        """Fly for about the angle `length`, at the share `cooled` of β. `uniform` is for Metropolis's test.

        Returns:
            The new student, and the change in ln(length) that would bring the acceptance nearer to its aim.
        """
        beta, step = cooled * self.beta, length / (_LEAPS * student.size**0.5)

        def leap(state: tuple[Array, Array], share: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            place, velocity = state
            values, slopes = with_slope(self.potential)(patterns @ place)
            velocity = perpendicular(velocity - share * step * beta * (slopes @ patterns), place)
            speed = jnp.linalg.norm(velocity)
            cosine, sine = jnp.cos(step * speed), jnp.sin(step * speed)
            moved = unit(cosine * place + sine / speed * velocity), cosine * velocity - sine * speed * place
            return moved, (place, jnp.stack([beta * jnp.sum(values), speed**2 / 2]))

        # The first and last kicks are halves, and the flight after the last is not used.
        velocity = perpendicular(noise, student)
        _, (places, energies) = lax.scan(leap, (student, velocity), jnp.array([0.5, *[1.0] * (_LEAPS - 1), 0.5]))
        gain = energies[0, 0] + velocity @ velocity / 2 - jnp.sum(energies[-1])
        chance = jnp.where(jnp.isnan(gain), 0.0, jnp.exp(jnp.minimum(gain, 0.0)))
        return jnp.where(uniform < chance, places[-1], student), chance - _ACCEPTANCE


Move = Billiard | Leapfrog


class Sampler(NamedTuple):
    """How students are drawn and measured. Each chain keeps so many `samples`, and may draw up to the `limit`."""

    move: Move
    potential: Callable[[Array], Array]
    measure: Measurement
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


def _run_block(realization: Realization, state: _Chains, move: Move, gram: Array | None) -> tuple[Array, Array]:
    """The samples, after half as many moves of warm-up, and the length of a move at the end.

    The first block of a round tunes that length. In the very first, the second chain is also cooled from β = 0.
    """
    samples, patterns, number = state.kept.shape[1], realization.patterns, state.blocks - 1 + state.done
    warm_up = samples // 2
    count = np.arange(warm_up + samples)
    tuning = np.where(count < warm_up, np.minimum(1.0, 2 - 1.9 * count / warm_up), 0.0) * (state.done == 0)
    cooling = np.stack([np.ones(count.size), np.minimum(1.0, 2 * (count + 1) / warm_up) ** 2])
    key = jnp.where(number == 0, realization.key, jax.random.fold_in(realization.key, number))
    noise = jax.random.normal(key, (2, count.size, patterns.shape[1] + 2))

    def advance(state: tuple[Array, Array], given: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (student, log_length), (noise, cooled, rate) = state, given
        jitter, uniform = lax.erfc(noise[:2] / np.sqrt(2)) / 2
        length = jnp.exp(log_length) * (0.5 + jitter)
        student, adaptation = move(patterns, gram, student, noise[2:], length, cooled, uniform)
        return (student, jnp.minimum(log_length + rate * adaptation, LONGEST)), student

    def chain(start: Array, log_length: Array, noise: Array, cooled: Array) -> tuple[Array, Array]:
        (_, log_length), students = lax.scan(advance, (start, log_length), (noise, cooled, jnp.asarray(tuning)))
        return students[warm_up:], log_length

    return jax.vmap(chain)(state.students, state.log_lengths, noise, jnp.where(number == 0, cooling, 1.0))


def _run_chains(realization: Realization, starts: Array, sampler: Sampler, enough: Callable[[Array], Any]) -> _Chains:
    """Run rounds of 1, 2, 4, … blocks, until the chains have mixed within one and their means are `enough`.

    Earlier rounds count as warm-up. A longer round is thinned, so that it needs no more memory or compilation.
    """
    move, potential, _, samples, limit = sampler
    gram = gram_of(realization.patterns) if isinstance(move, Billiard) else None

    def advance(state: _Chains) -> _Chains:
        students, log_lengths = _run_block(realization, state, move, gram)
        block, index = jnp.divmod((np.arange(samples) + 1) * state.blocks - 1, samples)
        kept = jnp.where((block == state.done)[:, None], students[:, index], state.kept)
        means = jnp.where(state.done == 0, 0.0, state.means) + students.mean(axis=1) / state.blocks
        mixing = _mixing(realization, kept, _energies(realization, kept, potential))
        over = state.done + 1 == state.blocks
        settled = (mixing < _MIXED) & enough(means)
        # More moves cannot help a chain that has made none.
        last = settled | ~jnp.isfinite(mixing) | ((4 * state.blocks - 1) * samples > limit)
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


def _mixing(realization: Realization, students: Array, energies: Array) -> Array:
    worst = jnp.max(jnp.stack([split_r_hat(values) for values in (students, students @ realization.teacher, energies)]))
    # Two chains that never left a common start agree perfectly.
    return jnp.where(jnp.all(students[:, 0] == students[:, -1], axis=1).any(), jnp.inf, worst)


def _energies(realization: Realization, students: Array, potential: Callable[[Array], Array]) -> Array:
    return jnp.sum(potential(students @ realization.patterns.T), axis=-1) / students.shape[-1]


def _report(chains: _Chains) -> Report:
    """q is taken between the chains, so that no memory within a chain inflates it."""
    return {
        "self_overlap": chains.means[0] @ chains.means[1],
        "mixing": chains.mixing,
        "status": status_of(chains.settled),
        "iterations": (2 * chains.blocks - 1) * chains.kept.shape[1],
    }


def sample(realization: Realization, starts: Array, sampler: Sampler) -> Report:
    """Thermal averages, from two starts."""
    chains = _run_chains(realization, starts, sampler, lambda _: True)
    energy = _energies(realization, chains.kept, sampler.potential).mean()
    return sampler.measure(realization, chains.kept) | _report(chains) | {"energy": energy}


def centre_of_mass(realization: Realization, starts: Array, sampler: Sampler) -> Report:
    """The mean of the samples, as one student. It has converged if sampling noise is a small part of its length²."""

    def is_quiet(means: Array) -> Array:
        return jnp.sum((means[0] - means[1]) ** 2) < _NOISE_IN_CENTRE * jnp.sum(means.sum(axis=0) ** 2)

    chains = _run_chains(realization, starts, sampler, is_quiet)
    return sampler.measure(realization, unit(chains.means.sum(axis=0))) | _report(chains)


def _corners(count: int) -> np.ndarray:
    return 1.0 - 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)


def enumerate_students(
    realization: Realization, potential: Callable[[Array], Array], temperature: Array, measure: Measurement
) -> Report:
    """The exact sum over all 2^N students with weights ±1. At T = 0 all those of least energy count equally."""
    dimension = realization.teacher.size
    split = min(dimension, IN_A_BLOCK)
    heads, tails = (jnp.asarray(_corners(count) / np.sqrt(dimension)) for count in (split, dimension - split))
    head_stabilities, head_overlaps = heads @ realization.patterns[:, :split].T, heads @ realization.teacher[:split]

    def weigh(energies: Array) -> tuple[Array, Array]:
        least = jnp.min(energies)
        excess = energies - least
        weights = jnp.where(temperature > 0, jnp.exp(-excess / temperature), excess < _TIE)
        return least, jnp.where(jnp.isfinite(energies), weights, 0.0)

    def block(tail: Array) -> tuple[Array, Array, dict[str, Array]]:
        stabilities = head_stabilities + realization.patterns[:, split:] @ tail
        # With inputs ±1 a stability can be exactly 0, and must not get a sign from rounding.
        stabilities = jnp.where(jnp.abs(stabilities) < 1e-12, 0.0, stabilities)
        energies, cosine = jnp.sum(potential(stabilities), axis=1), head_overlaps + tail @ realization.teacher[split:]
        sine = jnp.sqrt(jnp.where(cosine**2 < 1 - 1e-14, 1 - cosine**2, 0.0))
        fields = measure.each(cosine, sine, stabilities) | {"energy": jnp.where(jnp.isinf(energies), 0.0, energies)}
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
