"""The errors of a student on fresh Gaussian inputs, which depend only on its angle to the teacher."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher
from jaxreplica.models.outputs import output_edges

_ANGLES = np.pi * np.sin(np.linspace(0, np.pi / 2, 193)) ** 2  # dense at the ends, where slight noise bends the curve
_FIELDS = 2**15
SHARP = 1e-16
"""A variance at which a teacher's Z* is its P(y | u)."""


class ErrorCurve(eqx.Module):
    """The chance of missing a teacher's label: its own closed form if it has one, or else a table good to 1e-4."""

    teacher: AbstractTeacher
    table: Array | None

    def __init__(self, teacher: AbstractTeacher, wedge: Array | None) -> None:
        self.teacher = teacher
        closed = wedge is None and teacher.sign_student_error(jnp.float64(0.0), jnp.float64(1.0)) is not None
        self.table = None if closed else jnp.asarray(_tabulate(teacher, wedge))

    def __call__(self, cosine: Array, sine: Array) -> Array:
        if self.table is not None:
            return jnp.interp(jnp.arctan2(sine, cosine), _ANGLES, self.table)
        return jnp.asarray(self.teacher.sign_student_error(cosine, sine))


@eqx.filter_jit
def _chance_of_plus(teacher: AbstractTeacher, field: Array) -> Array:
    return teacher.likelihood(1, field, jnp.float64(SHARP))


def _tabulate(teacher: AbstractTeacher, wedge: Array | None) -> np.ndarray:
    """Average over equally likely fields u of the teacher. Given u, the student's field is Gaussian."""
    from scipy.special import ndtr, ndtri

    field = ndtri((np.arange(_FIELDS) + 0.5) / _FIELDS)
    plus = np.asarray(_chance_of_plus(teacher, jnp.asarray(field)))
    edges = [float(edge) for edge in output_edges(wedge)]

    def error(angle: float) -> float:
        mean, width = np.cos(angle) * field, max(np.sin(angle), SHARP)
        says_plus = sum((-1) ** index * ndtr((mean - edge) / width) for index, edge in enumerate(edges))
        return float(np.mean(plus + says_plus - 2 * plus * says_plus))

    return np.array([error(angle) for angle in _ANGLES])
