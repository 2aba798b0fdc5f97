"""What every function that is given a model does first."""

from typing import Any

import jax
import numpy as np

from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica.models.given_teacher import Teacher
from jaxreplica.models.model import Model
from jaxreplica.models.potentials import Potential
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeights, Overlaps
from jaxreplica.numerics.elementwise import drop_stale_uses

# Each use is of a part and four numbers. They are traced apart, as a part need not support those that its rule spares.
_NUMBERS = np.zeros(4)
_USES_OF_TEACHERS = (
    lambda teacher, x: (_labels(teacher, x), teacher.symmetric, teacher.monotone, teacher.selective),
    lambda teacher, x: _labels(teacher.noiseless(), x),
    lambda teacher, x: _labels(teacher.unselected(), x) if teacher.selective else None,
    lambda teacher, x: teacher.sign_student_error(x[0], x[1]),
    lambda teacher, x: (teacher.evidence(x, x[0]), teacher.evidence_steps(x[0])),
    lambda teacher, x: (teacher.sample(jax.random.key(0), x), teacher.sample_fields(jax.random.key(0), x.shape)),
)
_USES_OF_WEIGHTS = (
    lambda weights, x: weights.entropy(Overlaps(*x)),
    lambda weights, x: weights.replicon_factor(Overlaps(*x)),
    lambda weights, x: weights.sample(jax.random.key(0), x.size),
)


def is_ours(part: Any) -> bool:
    """Whether the part's class is the package's own."""
    return type(part).__module__.startswith("jaxreplica.")


def admit(model: Any) -> None:
    """Refuse what is no model, and drop programs that hold an earlier state of its user's code."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, such as preset('gibbs'), got {model!r:.60}")
    for part in jax.tree.leaves(model, is_leaf=_holds_users_code):
        if isinstance(part, Potential):
            drop_stale_uses(part.function)
        elif isinstance(part, Teacher):
            drop_stale_uses(part.probability)
        elif isinstance(part, AbstractTeacher | AbstractWeights):
            for use in _USES_OF_TEACHERS if isinstance(part, AbstractTeacher) else _USES_OF_WEIGHTS:
                drop_if_stale(use, part, _NUMBERS)


def _holds_users_code(part: Any) -> bool:
    is_subclass = isinstance(part, AbstractTeacher | AbstractWeights) and not is_ours(part)
    return is_subclass or isinstance(part, Potential | Teacher)


def _labels(teacher: AbstractTeacher, x: jax.Array) -> Any:
    """What decides a teacher's labels. For one of ours, that is its numbers."""
    if is_ours(teacher):
        return teacher
    return teacher.likelihood(1, x, x[0]), teacher.likelihood(-1, x, x[0]), teacher.steps(x[0])
