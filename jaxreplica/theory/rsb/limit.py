"""The continuous limit, from the last few numbers of steps. Every field approaches it as A + B/(k + c)⁴."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.theory.rsb.free_entropy import State

ACCURACY = 1e-4
"""The relative error to which the limit is held."""

_FLOORS = (1e-5, 1e-3, 1e-3, 1e-3, 1e-3, 0.0)  # a smaller entry of a summary is held to the same absolute error


def summary(state: State) -> Array:
    """The numbers from which the fields follow: atanh R, φ, G_E, ⟨V⟩, the training error, and χ_0."""
    tilt, chi = state.order.tilt, state.order.susceptibilities[0]
    return jnp.stack([tilt, state.value, state.energetic, state.cost, state.error, chi])


def _ratio(place: Array) -> Array:
    """The difference of 1/n⁴ before the one that ends at n, over that one."""
    return ((place - 2) ** -4 - (place - 1) ** -4) / ((place - 1) ** -4 - place**-4)


def extrapolate(summaries: Array, steps: Array, known: Array) -> Array:
    """The limit of the summaries of k − 2, k − 1 and k steps, of which the last few are `known`.

    Three fix c. With two it is ½, its value beside the instability.
    """
    before, last = jnp.where(known > 2, summaries[1] - summaries[0], 0.0), summaries[2] - summaries[1]
    steps = jnp.maximum(steps, 3)
    fitted = (known > 2) & (before * last > 0)
    # A sequence with a part that converges at once, such as a jump in q(m), has c near −1.
    ratio = jnp.where(fitted, before, 1.0) / jnp.where(fitted, last, 1.0)
    ratio = jnp.clip(ratio, _ratio(steps + 2.5), _ratio(steps - 0.6))

    def rough_place(ratio: Array) -> Array:
        return 1 / (1 - ratio**-0.2)

    place = 1 + rough_place(ratio)
    for _ in range(6):
        place = place + rough_place(ratio) - rough_place(_ratio(place))
    place = jnp.where(fitted, place, jnp.where(known > 2, steps, steps - (steps == 3)) + 0.5)
    return summaries[2] + jnp.where(known > 1, last, 0.0) / ((place / (place - 1)) ** 4 - 1)


def distance(first: Array, second: Array, load: Array) -> Array:
    """The greatest relative difference of two summaries, and of their entropies φ + `load` ⟨V⟩.

    ε falls as exp(−atanh R), so a difference in that number counts in full.
    """
    first = jnp.where(jnp.isnan(first), second, first)  # a symmetric ground state does not tell its G_E
    sizes = jnp.abs(second) + jnp.asarray(_FLOORS)
    relative = jnp.abs(first - second) / jnp.append(jnp.minimum(sizes[0], 1.0), sizes[1:])
    before, entropy = (own[1] + load * own[3] for own in (first, second))
    return jnp.maximum(jnp.max(relative), jnp.abs(before - entropy) / (jnp.abs(entropy) + _FLOORS[1]))
