"""Which theories can describe a model, and which one describes a given point."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models import Model
from jaxreplica.models.counting import ErrorCounting
from jaxreplica.models.rules import Annealed, split_temperature
from jaxreplica.numerics.newton import Solver
from jaxreplica.numerics.status import Status
from jaxreplica.solver.candidates import Candidate
from jaxreplica.theory.annealed import AnnealedTheory
from jaxreplica.theory.capacity import Critical, capacity
from jaxreplica.theory.ground import GroundState
from jaxreplica.theory.symmetric import ReplicaSymmetric

_AT_CAPACITY = 1e-9  # relative distance from α_c within which the critical student is the answer


class Plan(NamedTuple):
    """The candidates of a point. At most one applies; if none does, `otherwise` is the status."""

    candidates: list[Candidate]
    otherwise: ArrayLike = Status.NOT_FINITE


def plan(model: Model, alpha: Array, solver: Solver, valid: Array) -> Plan:
    rule = model.rule
    if isinstance(rule, Annealed):
        return Plan([Candidate(lambda m, alpha: AnnealedTheory(m.teacher, m.rule.temperature, alpha), valid)])
    assert isinstance(rule, ErrorCounting)
    cold, _ = split_temperature(rule.temperature)
    least = rule.least()
    limit = capacity(model.teacher, least.low, least.high, 2 * alpha, solver.nodes, wanted=valid & cold)
    excess = alpha / limit.alpha - 1
    return Plan(
        [
            Candidate(
                lambda m, a: ReplicaSymmetric(m.teacher, m.weights, m.rule, a),
                valid & (~cold | (excess < -_AT_CAPACITY)),
            ),
            Candidate(
                lambda m, a: GroundState(m.teacher, m.rule, a),
                valid & cold & (excess > _AT_CAPACITY),
                smooth_in_temperature=False,
            ),
            Candidate(
                lambda m, a: Critical(m.teacher, least, a, limit.tilt),
                valid & cold & (jnp.abs(excess) <= _AT_CAPACITY),
                smooth=False,
            ),
        ]
    )
