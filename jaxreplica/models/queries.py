"""Students that choose their own questions (section 4.5)."""

import dataclasses

from jaxreplica.models.rules import AbstractRule
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace


class HebbQueries(AbstractRule):
    """Hebb's rule on questions that lie on the student's own boundary, perpendicular to its weights."""

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        """Raise ValueError unless there is a theory for these parts."""
        AbstractRule.check(self, teacher, weights)
        if teacher.selective:
            raise ValueError("hebb-queries has no theory with selection_threshold: the student chooses the questions")


class CommitteeQueries(AbstractRule):
    """Gibbs learning at T = 0, on only those inputs on which two students of the version space disagree."""

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        """Raise ValueError unless there is a theory for these parts."""
        AbstractRule.check(self, teacher, weights)
        extras = [type(teacher).__name__]
        if isinstance(teacher, SignTeacher):
            extras = [field.name for field in dataclasses.fields(teacher) if getattr(teacher, field.name) is not None]
        if extras:
            raise ValueError(
                f"committee-queries has no theory with {extras[0]}: it needs the plain SignTeacher(), "
                "which is then one of the students of the version space"
            )
