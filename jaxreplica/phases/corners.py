"""The Ising students J = T and J = −T, which lie at the ends of the range of R and on no curve."""

import functools
from collections.abc import Callable

from jaxreplica.models import AbstractTeacher, Model
from jaxreplica.models.model import has_basins
from jaxreplica.models.teachers import Mirrored
from jaxreplica.phases.pieces import Piece, State, geometric
from jaxreplica.phases.sheets import known_states
from jaxreplica.theory.base import AbstractTheory
from jaxreplica.theory.entropic import has_ising_teacher

CORNERS = {"perfect": 1.0, "opposite": -1.0}
"""The phases of these students, and their R."""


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
        mirrored = known_states(theory(Mirrored(model.teacher)), cold=cold)
        pieces.append(Piece("opposite", True, geometric(*window), functools.partial(_opposite, mirrored)))
    return pieces
