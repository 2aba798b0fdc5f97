"""The candidates of Ising students: liquid, frozen, or the teacher itself."""

from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.models import Model, Potential
from jaxreplica.models.model import has_basins
from jaxreplica.models.rules import AbstractCounting, Annealed, split_temperature
from jaxreplica.models.teachers import AbstractTeacher, Mirrored
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.newton import find_root
from jaxreplica.numerics.status import Status
from jaxreplica.solver.candidates import Candidate, Plan, Point
from jaxreplica.solver.states import find_states
from jaxreplica.theory.annealed import AnnealedPerfect, AnnealedTheory
from jaxreplica.theory.base import AbstractTheory
from jaxreplica.theory.discrete import Frozen, Perfect
from jaxreplica.theory.entropic import has_ising_teacher
from jaxreplica.theory.fitting import VersionSpace
from jaxreplica.theory.symmetric import ReplicaSymmetric


def _corners(
    point: Point,
    interior: Callable[[AbstractTeacher], AbstractTheory],
    size: int,
    corner: Callable[[Model, Array, float], AbstractTheory],
) -> list[Candidate]:
    """J = T, and J = −T if it may be a good student. Each applies if it pulls in a student at the interior's edge."""
    sides = (1.0, -1.0) if _either_sign(point.model) else (1.0,)

    def attracts(side: Array) -> Array:
        theory = interior(Mirrored(point.model.teacher, side))
        edge = jnp.array([2.0, 30.0])[-size:]  # past the bound, where q̂ ≈ R̂ as for a student who matches the teacher
        end = find_root(
            theory.residual, edge, point.solver, wanted=point.valid, bound=theory.bound, mirrored=True
        ).point
        return end[-1] > jnp.asarray(theory.bound(end))[-1] - 0.05

    drawn = lax.map(attracts, jnp.array(sides))
    return [Candidate(lambda m, alpha, side=side: corner(m, alpha, side), drawn[i]) for i, side in enumerate(sides)]


def _either_sign(model: Model) -> bool:
    """Whether a student may do well with an R of either sign, as it can for a loss of the user's."""
    return has_basins(model) or isinstance(model.rule, Potential)


def _liquids(point: Point, loss: Callable[[Model], Any]) -> list[Candidate]:
    rule = loss(point.model)
    cold, _ = split_temperature(rule.temperature)
    thermal = Candidate(lambda m, alpha: ReplicaSymmetric(m.teacher, m.weights, loss(m), alpha))
    if isinstance(rule, AbstractCounting):
        return [thermal]
    liquids = [] if rule.temperature is None else [thermal._replace(applies=~cold)]
    if (least := rule.least()) is not None:
        fitting = Candidate(lambda m, alpha: VersionSpace(m.teacher, m.weights, loss(m).least(), alpha))
        liquids.append(
            fitting._replace(applies=cold & least.exists & (least.low < least.high), smooth_in_temperature=False)
        )
    return liquids


def ising_plan(point: Point, loss: Callable[[Model], Any]) -> Plan:
    """A liquid state counts while its entropy is not negative. Past that, its frozen form stands in for it."""
    model, alpha, rule = point.model, point.alpha, loss(point.model)
    cold, _ = split_temperature(rule.temperature)

    def corner(model: Model, alpha: Array, side: float) -> Perfect:
        return Perfect(model.teacher, loss(model), loss(model).temperature, alpha, side)

    binary = has_ising_teacher(model.teacher, model.weights)

    # At T = 0 a teacher who fits every example keeps the version space from emptying, so nothing freezes. The
    # liquid then lives on past zero entropy as the metastable state at which algorithms stop.
    realisable = jnp.asarray(False)
    if binary and (least := rule.least()) is not None:
        own = corner(model, jnp.float64(1.0), 1.0).observables(jnp.zeros(0), Quadrature(1.0, point.solver.nodes))
        realisable = cold & least.exists & (least.low < least.high) & (own.energy <= least.value + 1e-14)

    liquids, melted, too_cold = [], jnp.asarray(False), jnp.asarray(False)
    for liquid in _liquids(point, loss):
        states = find_states(liquid, point)
        converged = (states.roots.status == Status.CONVERGED) & liquid.applies
        valid = states.standing.valid | (converged & realisable & jnp.isfinite(states.standing.score))
        melted, too_cold = melted | valid[0], too_cold | jnp.any(converged & ~valid)
        liquids.append(liquid._replace(states=states._replace(standing=states.standing._replace(valid=valid))))

    may_freeze = ~realisable & (alpha > 0) & (too_cold | ~melted | _either_sign(model))
    candidates = [*liquids, Candidate(lambda m, alpha: Frozen(m.teacher, m.weights, loss(m), alpha), may_freeze)]
    if binary:
        warm = rule.at_temperature(jnp.where(cold, 0.01, 1 / split_temperature(rule.temperature)[1]))
        perfect, *opposite = _corners(
            point, lambda teacher: ReplicaSymmetric(teacher, model.weights, rule=warm, alpha=alpha), 2, corner
        )
        candidates += [perfect._replace(applies=realisable | perfect.applies), *opposite]
    return Plan(candidates, several=True)


def annealed_ising_plan(point: Point, interior: Candidate) -> Plan:
    """The annealed theory has no freezing: its interior maxima compete with J = ±T alone."""
    if not has_ising_teacher(point.model.teacher, point.model.weights):
        return Plan([interior], several=True)
    model, rule = point.model, cast(Annealed, point.model.rule)
    corners = _corners(
        point,
        lambda teacher: AnnealedTheory(teacher, model.weights, rule, point.alpha),
        1,
        lambda m, alpha, side: AnnealedPerfect(m.teacher, cast(Annealed, m.rule), alpha, side),
    )
    return Plan([interior, *corners], several=True)
