"""Gradient descent on the sphere, for any potential that has no jump."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.examples import Lesson, perpendicular, unit
from jaxreplica.simulation.measuring import Examiner, Report, verdict
from jaxreplica.simulation.shapes import Shape

_ROUNDED = 1e-3  # the half-width over which a corner of V is rounded
_TOLERANCE = 1e-7  # of the net force, against the size that the examples' forces would have if they did not cancel
_AT_MINIMUM = 1e-7


class _State(NamedTuple):
    student: Array
    previous: Array
    step: Array
    streak: Array  # the number of steps since the momentum was dropped
    taken: Array
    settled: Array
    flat: Array


def descend(
    lesson: Lesson, start: Array, potential: Callable[[Array], Array], shape: Shape, examiner: Examiner, limit: Array
) -> Report:
    """Nesterov's method with restarts, to a stationary point of Σ V(Δ).

    The step follows the change of the gradient, not of the energy, which is flat to rounding long before the end.
    The status is `SINGULAR` if every example comes to rest where V is least, since many students then tie.
    """
    patterns = lesson.patterns
    # No gradient leads out of the patterns' span, so with p < N a start inside it could end on a saddle.
    shake = 0.01 * jnp.min(patterns @ start) if shape.walled else 0.1
    start = unit(start + shake * unit(jax.random.normal(lesson.key, start.shape)))

    def gradient(student: Array) -> tuple[Array, Array, Array]:
        stabilities = patterns @ student
        if shape.cornered:
            slopes = (potential(stabilities + _ROUNDED) - potential(stabilities - _ROUNDED)) / (2 * _ROUNDED)
        else:
            values, slopes = with_slope(potential)(stabilities)
            slopes = jnp.where(jnp.isfinite(values), slopes, jnp.nan)
        flat = jnp.all((stabilities > shape.least[0] - _AT_MINIMUM) & (stabilities < shape.least[1] + _AT_MINIMUM))
        size = jnp.sqrt(student.size * jnp.sum(slopes**2))
        return perpendicular(slopes @ patterns, student), size, flat | (size == 0)

    def advance(state: _State) -> _State:
        ahead = unit(state.student + state.streak / (state.streak + 3) * (state.student - state.previous))
        before, _, _ = gradient(ahead)
        step = jnp.minimum(state.step, 0.3 / jnp.maximum(jnp.linalg.norm(before), 1e-300))
        trial = unit(ahead - step * before)
        after, size, flat = gradient(trial)
        accepted = after @ before >= 0  # false past the valley's floor, and for NaN behind a wall
        uphill = before @ (trial - state.student) > 0
        return _State(
            jnp.where(accepted, trial, state.student),
            jnp.where(accepted, state.student, state.previous),
            jnp.where(jnp.isfinite(step), step * jnp.where(accepted, 1.05, 0.5), state.step),
            jnp.where(uphill | ~jnp.isfinite(size), 0, state.streak + accepted),
            state.taken + 1,
            accepted & (jnp.linalg.norm(after) <= _TOLERANCE * size),
            accepted & flat,
        )

    zero, no = jnp.asarray(0), jnp.asarray(False)
    possible = jnp.all(jnp.isfinite(potential(patterns @ start)))
    end = lax.while_loop(
        lambda state: possible & ~state.settled & ~state.flat & (state.taken < limit),
        advance,
        _State(start, start, jnp.float64(1.0), zero, zero, no, no),
    )
    status = jnp.where(end.flat, Status.SINGULAR, verdict(end.settled))
    return examiner(lesson, end.student, slack=_ROUNDED * shape.holds_at_zero) | {
        "self_overlap": 1.0,
        "energy": jnp.sum(potential(patterns @ end.student)) / start.size,
        "status": jnp.where(possible, status, Status.NOT_FINITE),
        "iterations": end.taken,
    }
