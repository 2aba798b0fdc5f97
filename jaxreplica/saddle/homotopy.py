"""Carry a root from a parameter value at which it is easy to one at which it is not."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import choose, loop
from jaxreplica.saddle.linear import Vector, solve_linear

_ON_PATH = 0.03
_MOST_STEPS = 400
_SHORTEST = 1e-3


class _Anchor(NamedTuple):
    parameter: Array
    point: Vector
    tangent: Vector


class _State(NamedTuple):
    anchor: _Anchor  # the last root; its parameter is infinite until there is one
    parameter: Array
    point: Vector
    length: Array
    tries: Array
    spent: Array


def descend_path(
    equations: Callable[[Vector, Array], Vector], guess: Vector, first: Array, last: Array, wanted: ArrayLike
) -> Vector:
    """A point near the root at the parameter `last`, by predicting and correcting from `first` > `last`.

    Args:
        equations: Maps a point and the parameter to the residuals. At `first`, adding them to the point must
            be a contraction.
        guess: Any point.
        first: Where the path starts.
        last: Where it ends.
        wanted: If false, no work is done.

    Returns:
        The point, without derivatives. Where the path folds back or is lost, it is the last one reached.
    """

    def unfinished(state: _State) -> Array:
        return (state.anchor.parameter > last) & (state.spent < _MOST_STEPS) & (state.length > _SHORTEST) & wanted

    def advance(state: _State) -> _State:
        def joint(both: Vector) -> tuple[Vector, Vector]:
            residual = equations(both[:-1], both[-1])
            return residual, residual

        jacobian, residual = jax.jacfwd(joint, has_aux=True)(jnp.append(state.point, state.parameter))
        correction, tangent = (-solve_linear(jacobian[:, :-1], column) for column in (residual, jacobian[:, -1]))
        size = jnp.max(jnp.abs(correction))
        reached = (size < _ON_PATH) & (jnp.max(jnp.abs(residual)) < 0.1) & jnp.isfinite(jnp.sum(tangent))
        starting = jnp.isinf(state.anchor.parameter)
        again = ~reached & (starting | (size < 1.5) & (state.tries < 4))

        anchor = choose(reached, _Anchor(state.parameter, state.point + correction, tangent), state.anchor)
        growth = jnp.where(state.tries == 0, 3.0, jnp.where(state.tries == 1, 1.5, 0.8))
        length = jnp.where(reached, growth * state.length, jnp.where(again, state.length, state.length / 3))
        length = jnp.where(again, length, jnp.minimum(length, jnp.maximum(anchor.parameter - last, 2 * _SHORTEST)))
        parameter = jnp.maximum(anchor.parameter - length, last - _SHORTEST * 1e-6)
        return _State(
            anchor,
            jnp.where(again, state.parameter, parameter),
            jnp.where(
                again,
                state.point + jnp.where(starting, residual, correction),
                anchor.point + anchor.tangent * (parameter - anchor.parameter),
            ),
            length,
            jnp.where(again & ~starting, state.tries + 1, 0),
            state.spent + jnp.where(starting, 10, 1),
        )

    nowhere = _Anchor(jnp.float64(jnp.inf), guess, jnp.zeros_like(guess))
    state = _State(nowhere, first, guess, jnp.float64(2.0), jnp.int32(0), jnp.int32(0))
    return loop(unfinished, advance, state).anchor.point
