"""Safeguarded Newton steps for residuals that fall as their own unknown grows.

A line search on the residual's norm stalls on the plateaus and in the valleys of saddle-point equations. Signs do
not: the second unknown is bracketed at a fixed first one, and the first is bracketed along that curve. Near the
root both rules agree with Newton's step, so convergence is quadratic. Only roots of this falling kind attract.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxreplica._backend.control import choose

Vector = Float[Array, " unknowns"]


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


def solve_linear(matrix: Array, vector: Vector) -> Vector:
    """matrix⁻¹ vector. Up to three unknowns are written out, which spares a library call for each point."""
    if vector.size == 1:
        return vector / matrix[0]
    if vector.size == 3:
        cofactors = jnp.cross(jnp.roll(matrix, -1, 0), jnp.roll(matrix, -2, 0))
        return jnp.sum(vector[:, None] * cofactors, axis=0) / jnp.sum(matrix[0] * cofactors[0])
    if vector.size > 3:
        return jnp.linalg.solve(matrix, vector)
    (a, b), (c, d) = matrix
    return jnp.stack([d * vector[0] - b * vector[1], a * vector[1] - c * vector[0]]) / (a * d - b * c)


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
