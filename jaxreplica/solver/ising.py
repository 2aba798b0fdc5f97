"""The candidates of Ising students: liquid, frozen, or the teacher itself."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models import Model
from jaxreplica.models.rules import AbstractCounting, split_temperature
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.newton import find_root
from jaxreplica.numerics.status import Status
from jaxreplica.solver.candidates import Candidate, Plan, Point
from jaxreplica.solver.states import find_states
from jaxreplica.theory.annealed import AnnealedPerfect
from jaxreplica.theory.base import AbstractTheory
from jaxreplica.theory.discrete import Frozen, Perfect
from jaxreplica.theory.entropic import has_ising_teacher
from jaxreplica.theory.fitting import VersionSpace
from jaxreplica.theory.symmetric import ReplicaSymmetric


def _drawn_to_teacher(theory: AbstractTheory, size: int, point: Point) -> Array:
    """Whether a student at the very edge of the interior states is pulled on towards J = T."""
    corner = jnp.array([2.0, 30.0])[-size:]  # past the bound, where q̂ ≈ R̂ as for a student who matches the teacher
    end = find_root(theory.residual, corner, point.solver, wanted=point.valid, bound=theory.bound).point
    return end[-1] > jnp.asarray(theory.bound(end))[-1] - 0.05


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
    perfect = Candidate(lambda m, alpha: Perfect(m.teacher, loss(m), loss(m).temperature, alpha))
    binary = has_ising_teacher(model.teacher, model.weights)

    # At T = 0 a teacher who fits every example keeps the version space from emptying, so nothing freezes. The
    # liquid then lives on past zero entropy as the metastable state at which algorithms stop.
    realisable = jnp.asarray(False)
    if binary and (least := rule.least()) is not None:
        own = perfect.build(model, jnp.float64(1.0)).observables(jnp.zeros(0), Quadrature(1.0, point.solver.nodes))
        realisable = cold & least.exists & (least.low < least.high) & (own.energy <= least.value + 1e-14)

    liquids, melted, too_cold = [], jnp.asarray(False), jnp.asarray(False)
    for liquid in _liquids(point, loss):
        states = find_states(liquid, point)
        converged = (states.roots.status == Status.CONVERGED) & liquid.applies
        valid = states.standing.valid | (converged & realisable & jnp.isfinite(states.standing.score))
        melted, too_cold = melted | valid[0], too_cold | jnp.any(converged & ~valid)
        liquids.append(liquid._replace(states=states._replace(standing=states.standing._replace(valid=valid))))

    one_basin = model.teacher.monotone and not hasattr(rule, "wedge")
    may_freeze = ~realisable & (alpha > 0) & (too_cold | ~melted | (not one_basin))
    candidates = [*liquids, Candidate(lambda m, alpha: Frozen(m.teacher, m.weights, loss(m), alpha), may_freeze)]
    if binary:
        warm = rule.at_temperature(jnp.where(cold, 0.01, 1 / split_temperature(rule.temperature)[1]))
        attracts = realisable | _drawn_to_teacher(ReplicaSymmetric(model.teacher, model.weights, warm, alpha), 2, point)
        candidates.append(perfect._replace(applies=attracts))
    return Plan(candidates, several=True)


def annealed_ising_plan(point: Point, interior: Candidate) -> Plan:
    """The annealed theory has no freezing: its interior maxima compete with J = T alone."""
    if not has_ising_teacher(point.model.teacher, point.model.weights):
        return Plan([interior], several=True)
    perfect = Candidate(
        lambda m, alpha: AnnealedPerfect(m.teacher, m.rule, alpha),  # pyright: ignore[reportArgumentType]
        _drawn_to_teacher(interior.build(point.model, point.alpha), 1, point),
    )
    return Plan([interior, perfect], several=True)
