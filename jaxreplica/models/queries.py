"""Students that choose their own questions (section 4.5)."""

import dataclasses

from jaxreplica.models.rules import AbstractRule
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeights, Spherical


def _require_sphere(name: str, weights: AbstractWeights) -> None:
    if not isinstance(weights, Spherical):
        raise ValueError(f"{name} has a theory only for spherical weights, not for {type(weights).__name__}")


class HebbQueries(AbstractRule):
    """Hebb's rule on questions that lie on the student's own boundary, perpendicular to its weights."""

    @staticmethod
    def check(teacher: AbstractTeacher, weights: AbstractWeights) -> None:
        """Raise ValueError unless there is a theory for these parts."""
        _require_sphere("hebb-queries", weights)
        if teacher.selective:
            raise ValueError("hebb-queries has no theory with selection_threshold: the student chooses the questions")


class CommitteeQueries(AbstractRule):
    """Gibbs learning at T = 0, on only those inputs on which two students of the version space disagree."""

    @staticmethod
    def check(teacher: AbstractTeacher, weights: AbstractWeights) -> None:
        """Raise ValueError unless there is a theory for these parts."""
        _require_sphere("committee-queries", weights)
        extras = [type(teacher).__name__]
        if isinstance(teacher, SignTeacher):
            extras = [field.name for field in dataclasses.fields(teacher) if getattr(teacher, field.name) is not None]
        if extras:
            raise ValueError(
                f"committee-queries has no theory with {extras[0]}: it needs the plain SignTeacher(), "
                "which is then one of the students of the version space"
            )
