"""Training sets for free weights: real or binary labels, a teacher from a prior, and correlated inputs."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxreplica.models import AbstractTeacher, Spectrum
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.simulation.examples import draw_examples


class TrainingSet(NamedTuple):
    """One realization, in the eigenvectors of the inputs' covariance. Weights have J² of order N.

    Attributes:
        inputs: One row for each example, over √N, so that the student's fields are `inputs @ weights`.
        labels: One for each example.
        deviations: The standard deviation of each column of `inputs`.
        teacher: The covariance of the teacher's field with each column, over that deviation.
        hidden: The share of the variance of the teacher's field that no column explains.
        scale: The factor on the weights drawn from the prior that gave the teacher's field the variance 1.
    """

    inputs: np.ndarray
    labels: np.ndarray
    deviations: np.ndarray
    teacher: np.ndarray
    hidden: float
    scale: float


class _Signs(AbstractWeightSpace):
    """Weights of given sizes."""

    sizes: Array

    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        return self.sizes * jax.random.rademacher(key, (dimension,))


def _allot(spectrum: Spectrum, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut the sorted spectrum into N equal shares: the mean eigenvalue of each, and its part of the teacher's field."""
    order = np.argsort(np.asarray(spectrum.eigenvalues))
    shares, variances, teacher = (
        np.asarray(x)[order] for x in (spectrum.shares, spectrum.eigenvalues, spectrum.teacher)
    )

    def parts(density: np.ndarray) -> np.ndarray:
        known, totals = (np.append(0.0, np.cumsum(x)) for x in (shares, shares * density))
        return np.diff(np.interp(np.linspace(0, 1, dimension + 1), known, totals)).clip(0)

    return dimension * parts(variances), parts(variances * teacher)


_draw = eqx.filter_jit(draw_examples)


def draw_training_set(
    teacher: AbstractTeacher, space: Any, key: PRNGKeyArray, numbers: Array, shape: tuple[int, int], binary: bool
) -> TrainingSet:
    """The one realization of a batch. Without a spectrum or a prior it is that of `draw_lessons`."""
    (count, dimension), variances = shape, np.ones(shape[1])
    if (spectrum := space.inputs) is not None:
        variances, signal = _allot(spectrum, dimension)
        # One more input, which the student does not see, carries the hidden part.
        space, shape = _Signs(np.sqrt(np.append(signal, spectrum.hidden))), (count, dimension + 1)  # pyright: ignore
    deviations = np.sqrt(variances / dimension)
    weights, inputs, labels = map(np.asarray, _draw(teacher, space, key, np.asarray(numbers)[0], shape, binary)[:3])
    length = float(np.linalg.norm(weights)) or np.nan
    seen, unseen = np.split(weights / length, [dimension])
    inputs = inputs[:, :dimension] * deviations
    return TrainingSet(inputs, labels, deviations, seen, float(unseen @ unseen), dimension**0.5 / length)
