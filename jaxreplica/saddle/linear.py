"""Linear algebra of a few unknowns, written out so that it needs no library and can be part of a single kernel."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxreplica._backend.control import loop

Vector = Float[Array, " unknowns"]

_MOST_WRITTEN_OUT = 8  # larger matrices go to LAPACK
_MOST_SWEEPS = 30


def solve_linear(matrix: Array, vector: Vector) -> Vector:
    """matrix⁻¹ vector, by Cramer's rule for up to three unknowns."""
    if vector.size == 2:
        (a, b), (c, d) = matrix
        return jnp.stack([d * vector[0] - b * vector[1], a * vector[1] - c * vector[0]]) / (a * d - b * c)
    if vector.size == 3:
        cofactors = jnp.cross(jnp.roll(matrix, -1, 0), jnp.roll(matrix, -2, 0))
        return jnp.sum(vector[:, None] * cofactors, axis=0) / jnp.sum(matrix[0] * cofactors[0])
    return eliminate(matrix, vector)


def _pick(chosen: Array, array: Array) -> Array:
    """The entry or column that a mask marks. It takes the place of a traced index, whose derivative is a scatter."""
    return jnp.sum(jnp.where(chosen, array, 0.0), axis=-1)


def eliminate(matrix: Array, vector: Vector) -> Vector:
    """matrix⁻¹ vector, by Gauss–Jordan elimination with pivoting. It forms no determinant, which could underflow."""
    if (size := vector.size) == 1:
        return vector / matrix[0]
    if size > _MOST_WRITTEN_OUT:
        return jnp.linalg.solve(matrix, vector)

    def clear(state: tuple[Array, Vector, Array], column: Array) -> tuple[tuple[Array, Vector, Array], Array]:
        matrix, vector, unused = state
        entries = _pick(column, matrix)
        pivot = np.arange(size) == jnp.argmax(jnp.where(unused, jnp.abs(entries), -1.0))
        row, value = (_pick(pivot, side) / _pick(pivot, entries) for side in (matrix.T, vector))
        matrix = jnp.where(pivot[:, None], row, matrix - entries[:, None] * row)
        return (matrix, jnp.where(pivot, value, vector - entries * value), unused & ~pivot), pivot

    (_, vector, _), pivots = lax.scan(clear, (matrix, vector, jnp.ones(size, bool)), jnp.eye(size, dtype=bool))
    return _pick(pivots, vector)


def eigensystem(matrix: Array, *, wanted: ArrayLike = True) -> tuple[Vector, Array]:
    """The eigenvalues of a symmetric matrix, in no order, and its eigenvectors as columns, by Jacobi's rotations.

    They have no derivatives, and mean nothing unless they are `wanted`.
    """
    if (size := len(matrix)) == 1:
        return matrix[0], jnp.ones((1, 1))
    if size > _MOST_WRITTEN_OUT:
        return jnp.linalg.eigh(matrix)
    own = np.arange(size)
    diagonal = own[:, None] == own

    def coupled(matrix: Array) -> Array:
        """The entries above the diagonal that are more than rounding error beside their two diagonal ones."""
        scale = jnp.sqrt(jnp.abs(_pick(diagonal, matrix)))
        return jnp.where((own[:, None] < own) & (jnp.abs(matrix) > 1e-16 * scale * scale[:, None]), matrix, 0.0)

    def rotate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, vectors, count = state
        sizes = jnp.abs(coupled(matrix))
        first = own == jnp.argmax(jnp.max(sizes, axis=1))
        second = own == jnp.argmax(_pick(first, sizes.T))
        values = _pick(diagonal, matrix)
        gap, coupling = (_pick(second, values) - _pick(first, values)) / 2, _pick(first, _pick(second, matrix))
        tangent = jnp.where(gap < 0, -coupling, coupling) / (jnp.abs(gap) + jnp.hypot(gap, coupling))
        cosine = lax.rsqrt(1 + tangent**2)

        def turned(array: Array) -> Array:
            left, right = _pick(first, array)[:, None], _pick(second, array)[:, None]
            array = jnp.where(first, cosine * (left - tangent * right), array)
            return jnp.where(second, cosine * (right + tangent * left), array)

        cleared = (first[:, None] & second) | (second[:, None] & first)
        return jnp.where(cleared, 0.0, turned(turned(matrix).T)), turned(vectors), count + 1

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return jnp.any(coupled(state[0]) != 0) & (state[2] < _MOST_SWEEPS * size**2 // 2) & wanted

    matrix, vectors, _ = loop(unfinished, rotate, ((matrix + matrix.T) / 2, jnp.eye(size), jnp.int32(0)))
    return _pick(diagonal, matrix), vectors


def curvatures(hessian: Array, *, wanted: ArrayLike = True) -> Vector:
    """Eigenvalues after rows and columns are scaled alike to size 1. That keeps their signs and removes the units."""

    def balance(state: tuple[Array, Array]) -> tuple[Array, Array]:
        scale = 1 / jnp.sqrt(jnp.maximum(jnp.max(jnp.abs(state[0]), axis=0), 1e-300))
        return state[0] * scale * scale[:, None], state[1] + 1

    finite = jnp.where(jnp.isfinite(hessian), hessian, 0.0)
    balanced, _ = loop(lambda state: (state[1] < 8) & wanted, balance, (finite, jnp.int32(0)))
    return eigensystem(balanced, wanted=wanted)[0]
