"""Correlated Gaussian inputs."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models.parameters import Parameter, columns
from jaxreplica.numerics.elementwise import is_traced

_EIGENVALUES = Parameter("eigenvalues", "", 0)
_TEACHER = Parameter("teacher", "", 0)
_SHARES = Parameter("shares", "", 0)
_HIDDEN = Parameter("hidden", "", 0, 1)
_ROUNDING = 1e-10  # eigenvalues below this share of the greatest are 0
_MOST_ROUNDING = 1e-5  # single precision stays below this share
_GAP = 1e-4


def _without_rounding(eigenvalues: Any) -> Any:
    """The eigenvalues, with 0 for those that a diagonalisation cannot tell from 0.

    Tiny ones are taken for rounding error if a wide gap parts them from the rest, or if a negative one is about as
    large. So a spectrum that falls smoothly to tiny values is kept.
    """
    xp: Any = jnp if is_traced(eigenvalues) else np
    values = xp.asarray(eigenvalues)
    if values.ndim != 1 or not values.size or not jnp.issubdtype(values.dtype, jnp.floating):
        return eigenvalues
    share = min(max(values.size, 16) * float(jnp.finfo(values.dtype).eps), _MOST_ROUNDING)
    sizes = xp.abs(values)
    tiny = sizes < share * xp.max(xp.where(sizes < xp.inf, values, 0.0))
    parted = xp.max(xp.where(tiny, sizes, 0.0)) < _GAP * xp.min(xp.where(tiny, xp.inf, sizes))
    noise = 4 * xp.max(xp.where(tiny, -values, 0.0))
    error = xp.where(tiny & (parted | (sizes <= noise)), values, 0.0)
    return values - (error if xp is np else jax.lax.stop_gradient(error))


class Spectrum(eqx.Module):
    """The covariance of the student's inputs, and how the teacher lies in it.

    The teacher is scaled so that its field u has variance 1.

    Args:
        eigenvalues: Those of the covariance. One that is the rounding error of 0, of either sign, counts as 0.
        teacher: The teacher's mean square weight along the eigenvectors of each. By default all are equal.
        shares: The share of the dimensions that each eigenvalue has. By default all are equal.
        hidden: The share of the variance of u that comes from features which the student does not see.
    """

    eigenvalues: Array
    teacher: Array
    shares: Array
    hidden: Array

    def __init__(self, eigenvalues: Any, *, teacher: Any = 1.0, shares: Any = 1.0, hidden: ArrayLike = 0.0) -> None:
        eigenvalues = _without_rounding(eigenvalues)
        self.eigenvalues, teacher, shares = columns({_EIGENVALUES: eigenvalues, _TEACHER: teacher, _SHARES: shares})
        self.hidden, self.shares = _HIDDEN.convert(hidden), shares / jnp.sum(shares)
        if self.hidden.ndim:
            raise ValueError(f"hidden must be one number, got shape {self.hidden.shape}")
        signal = jnp.sum(self.shares * self.eigenvalues * teacher)
        if not is_traced(signal) and not signal > 0:
            raise ValueError("the teacher's field is 0: give it weight on a positive eigenvalue with a positive share")
        self.teacher = teacher * (1 - self.hidden) / signal

    @staticmethod
    def from_covariances(*, student: Any, teacher: Any, cross: Any, weights: Any) -> "Spectrum":
        """The Gaussian covariate model: the teacher reads p features a, and the student N other features b.

        α counts examples per student feature, and the student's field is J·b/√N. The arrays must be concrete.

        Args:
            student: E[b bᵀ], N × N.
            teacher: E[a aᵀ], p × p.
            cross: E[a bᵀ], p × N.
            weights: The teacher's p weights. Their scale does not matter.

        Raises:
            ValueError: If the shapes do not fit, or no Gaussian has these covariances.
        """
        given = {"student": student, "teacher": teacher, "cross": cross, "weights": weights}
        if is_traced(given):
            raise ValueError("from_covariances needs concrete arrays: to differentiate, build a Spectrum directly")
        for name, values in given.items():
            Parameter(name, "").check(values)
        student, teacher, cross, weights = (np.asarray(values, np.float64) for values in given.values())
        theirs, ours = cross.shape if cross.ndim == 2 else (0, 0)
        if not cross.size or (student.shape, teacher.shape, weights.shape) != ((ours,) * 2, (theirs,) * 2, (theirs,)):
            shapes = ", ".join(f"{name} {np.shape(values)}" for name, values in given.items())
            raise ValueError(
                f"the shapes must be student (N, N), teacher (p, p), cross (p, N), weights (p,): got {shapes}"
            )
        for name, matrix in (("student", student), ("teacher", teacher)):
            if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
                raise ValueError(f"{name} must be a covariance, but it is not symmetric")
        if not (variance := weights @ teacher @ weights) > 0:
            raise ValueError(f"the variance of the teacher's field must be positive, got {variance:.3g}")
        eigenvalues, vectors = np.linalg.eigh(student)
        if eigenvalues[0] < -1e-6 * eigenvalues[-1]:
            raise ValueError(f"student must be a covariance, but it has the eigenvalue {eigenvalues[0]:.3g}")
        least = _ROUNDING * eigenvalues[-1]
        explained = (weights @ cross @ vectors) ** 2 / variance / np.maximum(eigenvalues, least)
        if not explained.sum() <= 1 + 1e-6:
            raise ValueError(
                f"cross does not fit the other covariances: the student's features would explain "
                f"{explained.sum():.6g} times the variance of the teacher's field"
            )
        seen = eigenvalues > least
        hidden = 1 - explained[seen].sum()
        along = np.where(seen, explained / np.maximum(eigenvalues, least), 0.0)
        return Spectrum(
            np.where(seen, eigenvalues, 0.0),
            teacher=along if along.any() else 1.0,
            hidden=hidden if hidden > 1e-12 else 0.0,
        )

    def in_range(self) -> Array:
        """Whether this is a covariance."""
        parts = _EIGENVALUES.holds(self.eigenvalues) & _TEACHER.holds(self.teacher) & _SHARES.holds(self.shares)
        return jnp.all(parts) & _HIDDEN.holds(self.hidden)

    @property
    def rank(self) -> Array:
        """The share of the dimensions in which the inputs vary."""
        return jax.lax.stop_gradient(jnp.sum(jnp.where(self.eigenvalues > 0, self.shares, 0.0)))
