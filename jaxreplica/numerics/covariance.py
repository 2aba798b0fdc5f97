"""Correlated Gaussians as sums of independent ones."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array

_ROUNDING = 1e-12  # as a share of the variances


def _check(matrix: np.ndarray) -> None:
    if not np.isfinite(matrix).all():
        raise ValueError("covariance must be finite")
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise ValueError("covariance must be symmetric")
    if (least := np.linalg.eigvalsh(matrix)[0]) < -_ROUNDING * np.abs(matrix).max():
        raise ValueError(f"covariance must have no negative eigenvalue, but has {least:.3g}")


def lower_factor(covariance: Any, most: int) -> list[list[Array]]:
    """The rows of Cholesky's factor, up to the diagonal. The matrix may be singular.

    A traced matrix that is no covariance gives NaN. A single number is the variance of one Gaussian.
    """
    matrix = jnp.atleast_2d(jnp.asarray(covariance, jnp.float64))
    if matrix.ndim != 2 or not 1 <= matrix.shape[0] == matrix.shape[1] <= most:
        raise ValueError(f"covariance must be a square matrix for 1 to {most} Gaussians, got shape {matrix.shape}")
    if not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(covariance)):
        _check(np.atleast_2d(np.asarray(covariance, np.float64)))
    rest, sizes = (matrix + matrix.T) / 2, jnp.sqrt(jnp.diag(matrix))
    valid, columns = jnp.all(jnp.abs(matrix - rest) <= _ROUNDING * jnp.outer(sizes, sizes)), []
    for i in range(len(matrix)):
        pivot = rest[i, i]
        regular = pivot > 4e-16 * matrix[i, i]
        valid &= regular | (pivot >= -_ROUNDING * matrix[i, i]) & jnp.all(jnp.abs(rest[i]) <= 1e-6 * sizes * sizes[i])
        # A root of 0 has an infinite slope. It makes a derivative NaN that would otherwise lack a term.
        root = jnp.sqrt(jnp.where(regular, pivot, pivot - jax.lax.stop_gradient(pivot)))
        columns.append(jnp.where(np.arange(len(matrix)) == i, root, rest[i] / jnp.where(regular, root, jnp.inf)))
        rest = rest - jnp.outer(columns[-1], columns[-1])
    factor = jnp.where(valid, jnp.stack(columns, axis=1), jnp.nan)
    return [[factor[i, j] for j in range(i + 1)] for i in range(len(matrix))]
