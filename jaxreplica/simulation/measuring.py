"""What is reported of a trained student."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxreplica.models import Model
from jaxreplica.models.outputs import misses, wedge_of
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.errors import ErrorCurve
from jaxreplica.simulation.examples import Lesson

OBSERVABLES = (
    "generalization_error",
    "prediction_error",
    "training_error",
    "teacher_overlap",
    "self_overlap",
    "achieved_margin",
    "free_entropy",
    "energy",
    "entropy",
    "norm",
    "mean_squared_error",
    "training_loss",
    "test_loss",
)
Report = dict[str, ArrayLike]
"""Some of the observables, with `status` and perhaps `iterations` and `mixing`."""


class Examiner(eqx.Module):
    """Measures the students of one model."""

    generalization: ErrorCurve
    prediction: ErrorCurve
    wedge: Array | None

    def __init__(self, model: Model) -> None:
        fresh, self.wedge = model.teacher.unselected(), wedge_of(model.rule)
        self.prediction = ErrorCurve(fresh, self.wedge)
        noisy = not eqx.tree_equal(fresh, fresh.noiseless())
        self.generalization = ErrorCurve(fresh.noiseless(), self.wedge) if noisy else self.prediction

    def each(self, cosine: Array, sine: Array, stabilities: Array) -> dict[str, Array]:
        """The observables of each student, from its angle to the teacher and its stabilities along the last axis."""
        return {
            "generalization_error": self.generalization(cosine, sine),
            "prediction_error": self.prediction(cosine, sine),
            "training_error": jnp.mean(misses(stabilities, self.wedge), axis=-1, dtype=jnp.float64),
            "teacher_overlap": cosine,
        }

    def __call__(self, lesson: Lesson, students: Float[Array, "*samples N"], *, slack: ArrayLike = 0.0) -> Report:
        """The means over some students. A stability less than `slack` below 0 counts as right."""
        cosine = students @ lesson.teacher
        sine = jnp.linalg.norm(students - cosine[..., None] * lesson.teacher, axis=-1)
        fields = self.each(cosine, sine, students @ lesson.patterns.T + slack)
        return {name: jnp.mean(values) for name, values in fields.items()}


def verdict(settled: ArrayLike) -> Array:
    """The status of an iteration that has stopped."""
    return jnp.where(settled, Status.CONVERGED, Status.ITERATION_LIMIT)
