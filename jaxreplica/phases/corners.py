"""The Ising students J = T and J = −T, which lie at the ends of the range of R and on no curve."""

import functools
from collections.abc import Callable

import jax.numpy as jnp

from jaxreplica.models import AbstractTeacher, Model
from jaxreplica.models.model import has_basins
from jaxreplica.models.rules import AbstractLoss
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


def _has_cusp(teacher: AbstractTeacher, loss: AbstractLoss | None) -> bool:
    """Whether the loss falls by a jump just where the teacher's label sets in by one.

    The energy then grows as √(1 − R), which outweighs any entropy, although the barrier may be too near to trace.
    """
    if loss is None or not len(breaks := loss.breaks()):
        return False
    places = jnp.concatenate([jnp.ravel(place) for place in breaks])
    sides = jnp.stack([places - 1e-9, places + 1e-9])
    (before, after), (below, above) = (
        loss(sides.ravel()).reshape(2, -1),
        teacher.aligned(sides.ravel(), jnp.float64(1e-24)).reshape(2, -1),
    )
    terms = (before - after) * (above - below) * jnp.exp(-(places**2) / 2)
    return bool(jnp.sum(jnp.where(jnp.isfinite(terms), terms, 0.0)) > 1e-6)


def corner_pieces(
    model: Model,
    theory: Callable[[AbstractTeacher], AbstractTheory],
    window: tuple[float, float],
    *,
    cold: bool,
    loss: AbstractLoss | None = None,
) -> list[Piece]:
    """J = T if it is a student, and J = −T too if it may be a good one. `theory` describes a teacher's own copy."""
    if not has_ising_teacher(model.teacher, model.weights):
        return []
    pieces = [
        Piece(
            "perfect",
            True,
            geometric(*window),
            known_states(theory(model.teacher), cold=cold),
            cusp=_has_cusp(model.teacher, loss),
        )
    ]
    if has_basins(model):
        mirrored = known_states(theory(Mirrored(model.teacher)), cold=cold)
        pieces.append(
            Piece(
                "opposite",
                True,
                geometric(*window),
                functools.partial(_opposite, mirrored),
                cusp=_has_cusp(Mirrored(model.teacher), loss),
            )
        )
    return pieces
