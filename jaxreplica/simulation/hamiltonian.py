"""Hamiltonian Monte Carlo along great circles, for any potential."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.price import with_slope
from jaxreplica.simulation.examples import perpendicular, unit

_LEAPS = 12
_ACCEPTANCE = 0.85


class Leapfrog(eqx.Module):
    """A Markov move for the weight exp(−β Σ V). Metropolis's test makes it exact, at kinks and walls too."""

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
        luck: Array,
    ) -> tuple[Array, Array]:
        """Fly for about the angle `length`, at the share `cooled` of β. `luck` is uniform on (0, 1).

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
        return jnp.where(luck < chance, places[-1], student), chance - _ACCEPTANCE
