"""Safeguarded Newton steps for residuals that fall as their own unknown grows.

A line search on the residual's norm stalls on the plateaus and in the valleys of saddle-point equations. Signs do
not: the second unknown is bracketed at a fixed first one, and the first is bracketed along that curve. Near the
root both rules agree with Newton's step, so convergence is quadratic. Only roots of this falling kind attract.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import barrier, choose
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.linear import Vector, solve_linear
from jaxreplica.saddle.newton import LAST_LEVEL, REFINEMENT, AbstractStep, Iterate, Move, Solver

# Level 0 only brings the iterate near. From level 2 on, the first step of a level measures the error of the one before.
_ROUGH = 2 / 3
_NEAR = 3e-2
_SETTLED = 1.5e-4
_SLOWING, _ARRIVED = 0.1, 3e-3
_CLOSED = 1e-6
_ESCAPED = 30.0
_LIGHT = 1e-2
_PATIENCE = 35  # a root may repel in one order of nesting: after this many steps, the other gets its turn


class Bracket(NamedTuple):
    """What is known about the root of a falling function, and the longest step to take towards it."""

    low: Array
    high: Array
    radius: Array

    @staticmethod
    def unknown() -> "Bracket":
        return Bracket(jnp.float64(-jnp.inf), jnp.float64(jnp.inf), jnp.float64(1.0))

    def step(self, x: Array, value: Array, slope: Array, sure: ArrayLike = True) -> tuple[Array, "Bracket"]:
        """The step from x, and the bracket with this value's sign in it, if that sign is `sure`."""
        low, high = jnp.where(sure & (value > 0), x, self.low), jnp.where(sure & (value < 0), x, self.high)
        newton = jnp.where(slope < 0, jnp.abs(value / slope), jnp.inf)
        length = jnp.minimum(jnp.minimum(newton, self.radius), 0.7 * jnp.where(value > 0, high - x, x - low))
        return jnp.sign(value) * length, Bracket(low, high, jnp.where(length == self.radius, 1.4, 1.0) * self.radius)


class Step(NamedTuple):
    """Newton's own step, whether the Jacobian is of the falling kind, and the safe step with its brackets."""

    newton: Vector
    falling: Array
    safe: Vector
    outer: Bracket
    inner: Bracket


def take_step(
    point: Vector, residual: Vector, jacobian: Array, outer: Bracket, inner: Bracket, *, swapped: Array | bool
) -> Step:
    """The next step. If `swapped`, two unknowns are nested the other way round."""
    if point.size != 2 or swapped is False:
        return _step(point, residual, jacobian, outer, inner)

    def turned(array: Array) -> Array:
        return jnp.where(swapped, jnp.flip(array), array)

    step = _step(turned(point), turned(residual), turned(jacobian), outer, inner)
    return step._replace(newton=turned(step.newton), safe=turned(step.safe))


def _step(point: Vector, residual: Vector, jacobian: Array, outer: Bracket, inner: Bracket) -> Step:
    """More than two unknowns get Newton's step, cut to length 1."""
    newton = -solve_linear(jacobian, residual)
    size = jnp.max(jnp.abs(newton))
    if point.size > 2:
        return Step(newton, jnp.asarray(True), newton / jnp.maximum(size, 1.0), outer, inner)
    if point.size == 1:
        step, outer = outer.step(point[0], residual[0], jacobian[0, 0])
        return Step(newton, jacobian[0, 0] < 0, step[None], outer, inner)

    (a, b), (c, d) = jacobian
    correction = -residual[1] / d
    value, slope = residual[0] + b * correction, a - b * c / d
    falling = (d < 0) & (slope < 0)
    sure = (d < 0) & (jnp.abs(correction) < 0.5) & ((1 + jnp.abs(b)) * correction**2 <= 0.3 * jnp.abs(value))
    first, moved = outer.step(point[0], value, slope, sure)
    reach = 1 + jnp.abs(first)
    along = (jnp.stack([first, jnp.clip(correction - c / d * first, -reach, reach)]), moved, Bracket.unknown())
    second, narrowed = inner.step(point[1], residual[1], d)
    across = (jnp.stack([0.0, second]), outer, narrowed)
    return Step(newton, falling, *choose(sure | (falling & (size < 0.2)), along, across))


class _Memory(NamedTuple):
    refuge: Vector  # the last iterate at which the equations were finite
    outer: Bracket
    inner: Bracket


def _unbounded(point: Vector) -> None:
    return None


class Bracketed(AbstractStep):
    """Steps for residuals of natural scale 1 that each fall as their own unknown grows.

    Where the equations are not finite, the iteration retreats towards 0.

    Attributes:
        bound: Gives the unknowns' greatest values, or None. An iteration that settles on one ends as singular.
        mirrored: Whether the last unknown's bound holds for its negative too. Such coordinates, the Ising
            conjugates, follow no order of extremisation, so a slow iteration also tries the other nesting. Elsewhere
            that would leave the start's basin.
        strict: Whether a root is refused if rounding could move it. Not where a limit, such as q = 0, is a root.
    """

    bound: Callable[[Vector], Vector | None] = _unbounded
    mirrored: bool = eqx.field(static=True, default=False)
    strict: bool = eqx.field(static=True, default=False)

    def fineness(self, level: Array) -> Array:
        return jnp.where(level == 0, _ROUGH, jnp.exp((level - 1) * math.log(REFINEMENT)))

    def begin(self, start: Vector, near: ArrayLike) -> tuple[Vector, _Memory, ArrayLike, bool]:
        return self._within(start), _Memory(jnp.zeros_like(start), Bracket.unknown(), Bracket.unknown()), near, False

    def arrives(self, before: Vector, after: Vector, roots: Array) -> Array:
        # With more than two unknowns, roots of any kind attract, and two that bifurcate may be as close as they like.
        slowing = (jnp.max(jnp.abs(after - before)) < _SLOWING) & (after.size <= 2)
        return slowing & jnp.all(jnp.abs(roots - after) < _ARRIVED, axis=1)

    def _limits(self, point: Vector) -> tuple[Vector, Vector] | None:
        if (edge := self.bound(point)) is None:
            return None
        return jnp.where((np.arange(point.size) == point.size - 1) & self.mirrored, -edge, -1e100), edge

    def _within(self, point: Vector) -> Vector:
        return point if (ends := self._limits(point)) is None else jnp.clip(point, *ends)

    def move(self, equations: Callable[[Vector], Vector], state: Iterate, last: Array, solver: Solver) -> Move:
        refuge, outer, inner = state.memory

        def swapped(iterations: Array) -> Array | bool:
            return self.mirrored and iterations // _PATIENCE % 2 == 1

        def bounded(point: Vector) -> tuple[Vector, tuple[Vector, Array]]:
            # An unknown that presses against its bound rests there while the others settle.
            free, ends = equations(point), self._limits(point)
            residual = free if ends is None else jnp.clip(free, 10 * (ends[0] - point), 10 * (ends[1] - point))
            return residual, (residual, jnp.max(jnp.where((residual < free) | (residual > free), jnp.abs(free), 0.0)))

        jacobian, (residual, pressure) = jax.jacfwd(bounded, has_aux=True)(state.point)
        # Behind barriers, what follows is the same for every theory, and is neither repeated nor compiled twice.
        jacobian, residual, pressure = barrier((jacobian, residual, pressure))
        pressing = pressure > 0
        step = take_step(state.point, residual, jacobian, outer, inner, swapped=swapped(state.iterations))
        step = barrier(step)
        norm, size = jnp.sqrt(jnp.sum(residual**2)), jnp.max(jnp.abs(step.newton))

        finite = jnp.isfinite(norm + jnp.sum(jacobian + step.safe))
        close = finite & step.falling & (norm < 100 * size + 1e-4)  # a short step alone may only mean a huge Jacobian
        converged = close & ~pressing & state.fresh & (state.level >= 2) & (size <= solver.tolerance)
        # Where the Jacobian is singular to rounding, the residual can vanish far from the root.
        blur = solve_linear(jacobian, jnp.asarray(1e-16 * np.cos(2.0 * np.arange(residual.size))))
        lost = self.strict and converged & (jnp.max(jnp.abs(blur)) > max(solver.tolerance, 1e-7))
        settled = close & (size <= jnp.where(state.level == 0, _NEAR, min(_SETTLED, 1.5 * math.sqrt(solver.tolerance))))
        # A bracket that closes without a root points to the quadrature's own error, or to a jump.
        stalled = finite & (jnp.minimum(step.outer.high - step.outer.low, step.inner.high - step.inner.low) < _CLOSED)
        # Where the equations are nearly flat, the rough quadrature's error alone can keep the steps long.
        stalled |= (
            finite
            & (state.level == 0)
            & (norm < 1e-4)
            & ((state.iterations >= _PATIENCE) | (inner.radius > 2) | (outer.radius > 2))
        )
        refine = (settled | stalled) & ~converged
        finite, settled, converged, refine = barrier((finite, settled, converged, refine))
        point = jnp.where(finite, state.point + jnp.where(settled, step.newton, step.safe), (state.point + refuge) / 2)
        escaped = jnp.maximum(step.outer.radius, step.inner.radius) > _ESCAPED
        # Beside a capacity, a light pressure turns round once the other unknowns have settled more closely.
        escaped |= pressing & settled & ((pressure > _LIGHT) | (state.level >= 2))
        point = self._within(point)

        blamed = jnp.where(norm < 1e-2, Status.INACCURATE_QUADRATURE, Status.SINGULAR)
        endings = (
            (last, Status.ITERATION_LIMIT),
            (escaped, Status.SINGULAR),
            (refine & (state.level == LAST_LEVEL), blamed),
            (~finite & (last | (jnp.max(jnp.abs(point - refuge)) < 1e-3) | jnp.isnan(point[0])), Status.NOT_FINITE),
            (converged, Status.CONVERGED),
            (lost, Status.SINGULAR),
        )
        brackets = choose(finite, (step.outer, step.inner), (outer, inner))
        anew = refine | (swapped(state.iterations + 1) != swapped(state.iterations))
        brackets = choose(anew, (Bracket.unknown(), Bracket.unknown()), brackets)
        return Move(point, _Memory(jnp.where(finite, state.point, refuge), *brackets), norm, refine, settled, endings)
