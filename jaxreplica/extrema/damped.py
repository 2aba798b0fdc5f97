"""Damped Newton steps to a stationary point of any signature, and the checks that it is one.

The equations are the gradient in the order parameters themselves, and the unknowns are their stretched coordinates.
So the stretching makes no root at the edge of a range. Progress is measured by the length of Newton's step, never by
the gradient's norm, which is small on every plateau and changes with the units (Deuflhard's natural monotonicity).

Damped steps cannot cross a surface on which the Hessian is singular, and often run off to an edge instead. After such
a failure the search starts again, and aims at each nearby signature in turn by eigenvector following.

A settled iterate is only a candidate. It is pushed aside, the quadrature is refined, and Newton's method must come
straight back. It does not where the Hessian is singular, the gradient is rounding error, or the quadrature is poor.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import choose, loop
from jaxreplica.extrema.energy import REFINEMENT, Energy, curvatures, expand
from jaxreplica.extrema.ranges import Box
from jaxreplica.numerics.quadrature import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Solver

LAST_LEVEL = 7
PUSH = 100  # in tolerances

_LOOSEST = 1e-5  # a looser tolerance could not tell quadratic convergence from linear
_QUICK = 3  # evaluations within which a regular root is regained
_SHORT = 1e-3
_PATIENCE = 50  # evaluations for one attempt, or a quarter of the limit if that is more
_ADRIFT = 10.0
_SHIFTS = (1, -1, 0, 2, -2)  # the negative modes that later attempts aim at, less those at the start
_FLAT = 1e-13
_RUNNING = -1


class Found(NamedTuple):
    """The end of the iteration, in stretched coordinates, with the level of its last quadrature."""

    place: Array
    status: Array
    residual: Array
    iterations: Array
    level: Array
    negative_modes: Array


class _Iterate(NamedTuple):
    place: Array
    value: Array
    gradient: Array
    hessian: Array
    slopes: Array
    newton: Array

    def correction(self, gradient: Array) -> Array:
        return -jnp.linalg.solve(self.hessian, gradient) / self.slopes

    def towards(self, negative_modes: Array) -> Array:
        """Newton's step with the signs of the eigenvalues replaced: it climbs along that many of the lowest modes."""
        values, vectors = jnp.linalg.eigh(self.hessian * self.slopes * self.slopes[:, None])
        signs = jnp.where(jnp.arange(values.size) < negative_modes, -1.0, 1.0)
        turned = -vectors @ ((self.slopes * self.gradient) @ vectors / (signs * jnp.abs(values)))
        return jnp.where(jnp.all(signs * values > 0), self.newton, turned)


class _State(NamedTuple):
    best: _Iterate
    trial: Array
    radius: Array
    attempt: Array
    first_modes: Array  # the negative modes at the start
    cause: Array  # why the first attempt failed
    candidate: Array  # the place and value at which the level before settled
    level: Array
    age: Array  # evaluations in this attempt, on this level
    iterations: Array
    status: Array


def quadrature_at(level: ArrayLike, solver: Solver) -> Quadrature:
    """Level 0 is the default quadrature."""
    return Quadrature(REFINEMENT ** jnp.asarray(level, jnp.float64), solver.nodes)


def tolerance_of(solver: Solver) -> float:
    """The tolerance in force."""
    return min(solver.tolerance, _LOOSEST)


def askew(size: int) -> np.ndarray:
    """A direction with entries of order 1 that no symmetry singles out."""
    return (0.5 + np.arange(1, size + 1) * 0.6180339887 % 0.5) * (-1) ** np.arange(size)


def _length(vector: Array) -> Array:
    return jnp.max(jnp.abs(vector))


def _negative(modes: Array) -> Array:
    return jnp.sum(modes < 0, dtype=jnp.int32)


def _aim(state: _State) -> tuple[Array, Array]:
    """The negative modes that this attempt aims at, and whether another attempt is left."""
    aims = state.first_modes + jnp.array(_SHIFTS)
    counts = jnp.cumsum((aims >= 0) & (aims <= state.trial.size))
    return aims[jnp.argmax(counts == state.attempt)], state.attempt < counts[-1]


def _try(state: _State, energy: Energy, box: Box, solver: Solver) -> tuple[_Iterate, Array, Array]:
    """The trial, whether it is finite, and whether it shortens the Newton step of the last iterate."""
    point, slopes = box.point(state.trial)
    value, gradient, hessian = expand(lambda point: energy(point, quadrature_at(state.level, solver)), point)
    trial, old = _Iterate(state.trial, value, gradient, hessian, slopes, gradient), state.best
    wanted = (1 - _length(state.trial - old.place) / _length(old.newton) / 4) * jnp.linalg.norm(old.newton)
    return (
        trial._replace(newton=trial.correction(gradient)),
        jnp.isfinite(value + jnp.sum(gradient) + jnp.sum(hessian)),
        jnp.linalg.norm(old.correction(gradient)) <= wanted,
    )


def _advance(state: _State, start: Array, energy: Energy, box: Box, solver: Solver, last_level: Array) -> _State:
    trial, finite, progress = _try(state, energy, box, solver)
    state = state._replace(
        first_modes=jnp.where(state.iterations == 0, _negative(curvatures(trial.hessian)), state.first_modes)
    )
    (aim, spare), searching, fresh = _aim(state), state.level == 0, state.age == 0
    aiming = searching & (state.attempt > 0)
    accepted = finite & (fresh | aiming | progress)
    best, moved = choose(accepted, trial, state.best), state.trial - state.best.place

    aside = askew(start.size) * (-1.0) ** state.level
    step = jnp.where(aiming, best.towards(aim), best.newton)
    step = jnp.where(jnp.isfinite(_length(step)), step, 0.1 * aside)
    # Aimed steps have no measure of progress, so they are shortened when they turn back.
    radius = jnp.where(aiming, jnp.where(step @ moved < 0, 0.7, 1.5), 2.0) * state.radius
    radius = jnp.where(fresh, 1.0, jnp.where(accepted, jnp.minimum(radius, 1.0), _length(moved) / 4))
    step = step * jnp.minimum(1.0, radius / _length(step))

    tolerance, size, root = tolerance_of(solver), _length(best.newton), best.place + best.newton
    settled = accepted & (size <= tolerance)
    stalled = ~settled & ~((aiming | jnp.isfinite(size)) & (radius > _SHORT * jnp.fmin(size, 1.0)))
    change = jnp.append(root - state.candidate[:-1], (best.value - state.candidate[-1]) / (1 + jnp.abs(best.value)))
    converged = settled & (state.age < _QUICK) & jnp.all(jnp.abs(change) <= tolerance)
    # A stall within a short step of the root points to the quadrature's own error.
    refine = (settled | (stalled & ((size < _SHORT) | ~searching))) & ~converged
    restart = searching & ~refine & (stalled | (state.age + 1 >= max(_PATIENCE, solver.max_iterations // 4)))
    onward = jnp.where(size < _SHORT, root, best.place) + PUSH * tolerance * aside

    cause = jnp.where(stalled | (_length(best.place - start) > _ADRIFT), Status.SINGULAR, Status.ITERATION_LIMIT)
    cause = jnp.where(restart & (state.attempt == 0), jnp.where(finite, cause, Status.NOT_FINITE), state.cause)
    blamed = jnp.where((last_level > 1) & (state.age < 2 * _QUICK), Status.INACCURATE_QUADRATURE, Status.SINGULAR)
    status = jnp.int32(_RUNNING)
    for ended, reason in (
        ((state.iterations + 1 >= solver.max_iterations) | (restart & ~spare), cause),
        (refine & (state.level == last_level), blamed),
        (~finite & fresh, jnp.where(searching | (last_level == 1), Status.NOT_FINITE, Status.INACCURATE_QUADRATURE)),
        (converged, Status.CONVERGED),
    ):
        status = jnp.where(ended, jnp.int32(reason), status)
    return _State(
        best=best,
        trial=jnp.where(restart, start, jnp.where(refine, onward, best.place + step)),
        radius=radius,
        attempt=state.attempt + restart,
        first_modes=state.first_modes,
        cause=jnp.int32(cause),
        candidate=jnp.where(refine, jnp.append(root, best.value), state.candidate),
        level=state.level + refine,
        age=jnp.where(refine | restart, 0, state.age + 1),
        iterations=state.iterations + 1,
        status=status,
    )


def find_stationary(energy: Energy, start: Array, box: Box, solver: Solver, *, refinable: ArrayLike) -> Found:
    """Iterate from a flat point. Nothing that `energy` closes over may carry derivatives.

    Args:
        energy: From a flat point and a quadrature to the free energy.
        start: The first point. Outside the box it gives the status of an invalid parameter.
        box: The ranges.
        solver: Tolerance and limits.
        refinable: Whether the quadrature has any effect. If not, the first failed check is final.
    """
    place, unknown, zero = box.place(start), jnp.float64(jnp.nan), jnp.int32(0)
    blank = jnp.full(start.size, unknown)
    state = _State(
        best=_Iterate(place, unknown, blank, jnp.eye(start.size), blank, blank),
        trial=place,
        radius=jnp.float64(1.0),
        attempt=zero,
        first_modes=zero,
        cause=jnp.int32(Status.ITERATION_LIMIT),
        candidate=jnp.full(start.size + 1, unknown),
        level=zero,
        age=zero,
        iterations=zero,
        status=jnp.where(box.holds(start), _RUNNING, Status.INVALID_PARAMETER).astype(jnp.int32),
    )
    state = loop(
        lambda state: state.status == _RUNNING,
        lambda state: _advance(state, place, energy, box, solver, jnp.where(refinable, LAST_LEVEL, 1)),
        state,
    )
    modes = curvatures(state.best.hessian)
    flat = (state.status == Status.CONVERGED) & ~(jnp.min(jnp.abs(modes)) > _FLAT)
    status = jnp.where(flat, jnp.int32(Status.SINGULAR), state.status)
    negative = jnp.where(status == Status.CONVERGED, _negative(modes), -1)
    return Found(state.trial, status, jnp.linalg.norm(state.best.gradient), state.iterations, state.level, negative)
