"""The replica-symmetric capacity of a tree: α_c = max_R (1 − R²)/⟨Z* D²⟩.

D² is the least Σ(λ_k − t_k)² that gives the label, which is the sum of t² over the units that must be reversed. Whether
a unit is among them depends only on the signs of the others, and on which of those are smaller. One integral is left.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.models.machines import Machine
from jaxreplica.numerics import ndtr
from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.special import normal_density, quadrant
from jaxreplica.theory.coordinates import angle

_SCAN = np.linspace(0, 1, 15)
_NARROWINGS = 9


@functools.cache
def _tables(machine: Machine) -> np.ndarray:
    """How often the first unit is reversed, at all and where the teacher's output is +1.

    The first unit's axis says whether its sign is the teacher's, and each other's also whether it is the greater.
    """
    others = machine.units - 1
    tables = np.zeros((2, 2, *[2, 2] * others))
    for signs, greater in itertools.product(machine.patterns, itertools.product((0, 1), repeat=others)):
        if machine.repair(signs, [10, *(9 + 2 * np.array(greater))])[0]:
            for agreement in machine.patterns:
                differs = (agreement < 0) * 1
                place = differs[0], *itertools.chain(*zip(greater, differs[1:], strict=True))
                tables[:, *place] += 1, machine.output(signs * agreement) == 1
    return tables.reshape(2, 2, *[4] * others)


def _load(machine: Machine, flip: Array, atanh_overlap: Array) -> Array:
    """The α at which the version space at this R is used up."""
    cosine, sine = angle(atanh_overlap)
    place, weights = gauss_legendre(56, 0.0, jnp.arcsinh(8.5 / sine))
    size, weights = sine * jnp.sinh(place), sine * jnp.cosh(place) * weights
    opening, tables = jnp.arctan2(sine, cosine), _tables(machine)
    differing = quadrant(-size, jnp.zeros(()), jnp.pi - opening)
    greater = jnp.stack([ndtr(-size) - differing, differing])
    other = jnp.concatenate([jnp.stack([jnp.pi - opening, opening])[:, None] / (2 * jnp.pi) - greater, greater])
    table = (flip * tables[0] + (1 - 2 * flip) * tables[1])[..., None]
    for _ in range(machine.units - 1):
        table = jnp.sum(table * other, axis=-2)
    own = ndtr(np.array([[1.0], [-1.0]]) * size * cosine / sine)
    return sine**2 / (2 * machine.units * jnp.sum(weights * normal_density(size) * size**2 * own * table))


def capacity(machine: Machine, flip: Array) -> tuple[Array, Array]:
    """α_c and atanh R there, for η > 0. A parity machine has rival maxima, so the best of a scan is narrowed down."""

    def narrow(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high = state[:2]
        places = low + (high - low) * _SCAN
        loads = jax.vmap(functools.partial(_load, machine, flip))(places)
        best = jnp.argmax(loads)
        return (
            places[jnp.maximum(best - 1, 0)],
            places[jnp.minimum(best + 1, _SCAN.size - 1)],
            loads[best],
            places[best],
        )

    zero = jnp.float64(0.0)
    return lax.fori_loop(0, _NARROWINGS, narrow, (zero, 2 - jnp.log(flip) / 3, zero, zero))[2:]
