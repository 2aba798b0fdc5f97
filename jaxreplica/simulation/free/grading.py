"""What is reported of a student with a free norm. Averages over fresh examples follow from its weights."""

import equinox as eqx
import numpy as np
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher, LinearTeacher, Model
from jaxreplica.simulation.free.costs import Cost
from jaxreplica.simulation.free.training_sets import TrainingSet
from jaxreplica.simulation.measuring import Examiner

_FIELDS = np.linspace(-8, 8, 8000)
_WEIGHTS = np.exp(-(_FIELDS**2) / 2) / np.exp(-(_FIELDS**2) / 2).sum()
_ON_A_CORNER = 1e-6


def arguments_of(teacher: AbstractTeacher, data: TrainingSet) -> tuple[np.ndarray, np.ndarray | float]:
    """The matrix and the offset that turn weights into what the loss is a function of: residuals, or stabilities."""
    if isinstance(teacher, LinearTeacher):
        return -data.inputs, data.labels
    return data.labels[:, None] * data.inputs, 0.0


@eqx.filter_jit
def _errors(examiner: Examiner, cosine: Array, sine: Array) -> tuple[Array, Array]:
    return examiner.generalization(cosine, sine), examiner.prediction(cosine, sine)


@eqx.filter_jit
def _stability_density(teacher: AbstractTeacher, cosine: Array, sine: Array) -> Array:
    return teacher.unselected().aligned(cosine * _FIELDS, sine**2 + 1e-16)


class Grader:
    """Measures the students of one model."""

    def __init__(self, model: Model) -> None:
        self.teacher = model.teacher
        self.examiner = None if isinstance(self.teacher, LinearTeacher) else Examiner(model)

    def __call__(self, data: TrainingSet, weights: np.ndarray, cost: Cost | None = None) -> dict[str, float]:
        """The observables of these weights. Those of training and of the loss need its `cost`."""
        whitened = weights * data.deviations
        size, overlap = np.linalg.norm(whitened), whitened @ data.teacher
        apart = np.sqrt(np.sum((whitened - overlap * data.teacher) ** 2) + overlap**2 * data.hidden)
        cosine, sine = map(np.asarray, (overlap / size, apart / size) if size else (0.0, 1.0))
        error = (1 - overlap) ** 2 + apart**2
        errors = (
            (error, error + self.teacher.noise_variance)  # pyright: ignore[reportAttributeAccessIssue]
            if self.examiner is None
            else _errors(self.examiner, cosine, sine)  # pyright: ignore[reportArgumentType]
        )
        fields = dict(zip(("generalization_error", "prediction_error"), errors, strict=True))
        fields |= {"teacher_overlap": cosine, "mean_squared_error": error, "norm": np.sqrt(np.mean(weights**2))}
        if cost is not None:
            matrix, offset = arguments_of(self.teacher, data)
            places = matrix @ weights + offset
            if isinstance(self.teacher, LinearTeacher):
                shares, noises = map(np.asarray, self.teacher.label_rule())
                fresh = shares @ cost(np.sqrt(error + noises)[:, None] * _FIELDS)[0]
                missed = places**2
            else:
                fresh = np.asarray(_stability_density(self.teacher, cosine, sine)) * cost(size * _FIELDS)[0]  # pyright: ignore
                missed = places < -_ON_A_CORNER * (0 in cost.corners)
            fields |= {"training_error": missed.mean(), "training_loss": cost(places)[0].mean()}
            fields |= {"test_loss": fresh @ _WEIGHTS}
        return {name: float(value) for name, value in fields.items()}
