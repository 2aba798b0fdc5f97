"""Exact Hamiltonian motion on the sphere, for an energy that is constant between walls.

The student flies along great circles. At a wall it pays the energy's step out of its speed across the wall, or is
reflected if it cannot. That keeps the Gibbs measure invariant with no step size and no rejection.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxreplica.simulation.examples import perpendicular, unit

MOST_IN_GRAM = 4096
"""Up to this many patterns their dot products are stored, which makes a collision N times cheaper."""
_LONGEST_ARC = 1.5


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
    """A Markov move for an energy with steps.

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
