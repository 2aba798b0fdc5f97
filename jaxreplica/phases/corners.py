"""The Ising students J = T and J = −T, which lie at the ends of the range of R and on no curve."""

import functools
from collections.abc import Callable

from jaxtyping import Array, PRNGKeyArray

from jaxreplica.models import AbstractTeacher, Model
from jaxreplica.numerics import Step
from jaxreplica.phases.limits import has_basins
from jaxreplica.phases.pieces import Piece, State, geometric
from jaxreplica.phases.sheets import known_states
from jaxreplica.theory.base import AbstractTheory
from jaxreplica.theory.entropic import has_ising_teacher

CORNERS = {"perfect": 1.0, "opposite": -1.0}
"""The phases of these students, and their R."""


class _Mirrored(AbstractTeacher):
    """The same labels, as a function of the field of −T."""

    teacher: AbstractTeacher

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        return self.teacher.likelihood(label, -mean, variance)

    def steps(self, variance: Array) -> list[Step]:
        return [Step(-1.0 * centre, width) for centre, width in self.teacher.steps(variance)]

    def noiseless(self) -> AbstractTeacher:
        return _Mirrored(self.teacher.noiseless())

    def unselected(self) -> AbstractTeacher:
        return _Mirrored(self.teacher.unselected())

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return self.teacher.sample(key, -field)

    @property
    def symmetric(self) -> bool:
        return self.teacher.symmetric


def _opposite(mirrored: Callable[[float], State], alpha: float) -> State:
    state = mirrored(alpha)
    return state._replace(fields=state.fields._replace(teacher_overlap=-1.0))


def corner_pieces(
    model: Model, theory: Callable[[AbstractTeacher], AbstractTheory], window: tuple[float, float], *, cold: bool
) -> list[Piece]:
    """J = T if it is a student, and J = −T too if it may be a good one. `theory` describes a teacher's own copy."""
    if not has_ising_teacher(model.teacher, model.weights):
        return []
    pieces = [Piece("perfect", True, geometric(*window), known_states(theory(model.teacher), cold=cold))]
    if has_basins(model):
        mirrored = known_states(theory(_Mirrored(model.teacher)), cold=cold)
        pieces.append(Piece("opposite", True, geometric(*window), functools.partial(_opposite, mirrored)))
    return pieces
