"""Which theories can describe a model, and which one describes a given point."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models import FreeWeights, Ising, Model, Spherical
from jaxreplica.models.model import has_basins, has_winding_labels
from jaxreplica.models.optimal import OptimalPotential
from jaxreplica.models.potentials import AbstractPotential, Potential, SurveyedPotential
from jaxreplica.models.rules import (
    AbstractCounting,
    Adaline,
    Annealed,
    Bayes,
    CommitteeQueries,
    HebbQueries,
    MaxStability,
    Optimal,
    split_temperature,
)
from jaxreplica.numerics.proximal import ProximalMap, projection
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Root
from jaxreplica.solver.basins import with_every_basin
from jaxreplica.solver.free_norm import free_norm_plan
from jaxreplica.solver.ising import annealed_ising_plan, ising_plan
from jaxreplica.solver.roots import Plan, Point, Regime, follow, search
from jaxreplica.theory.adaline import LeastSquares
from jaxreplica.theory.annealed import AnnealedTheory
from jaxreplica.theory.bayes import BayesPoint
from jaxreplica.theory.capacity import Critical, capacity
from jaxreplica.theory.committee_queries import CommitteeOfTwo
from jaxreplica.theory.ground_state import GroundState
from jaxreplica.theory.hebb_queries import HebbOnQueries
from jaxreplica.theory.replica_symmetric import ReplicaSymmetric
from jaxreplica.theory.version_space import MostStable, PseudoInverse, Unrelated, VersionSpace

_AT_CAPACITY = 1e-9  # the relative distance from α_c within which the critical student is the answer
_UNTRAINED = {"training_error": 0.0, "self_overlap": 0.0, "energy": 0.0, "replicon": 1.0}


def is_light(model: Model) -> bool:
    """Whether a solve takes one start, and single integrals only."""
    heated = isinstance(model.rule, AbstractPotential | Potential) and model.rule.temperature is not None
    asks = isinstance(model.rule, HebbQueries | CommitteeQueries)
    return not (heated or asks or isinstance(model.weights, Ising) or has_basins(model))


def capacity_excess(point: Point, limit: ProximalMap, wanted: ArrayLike = True) -> tuple[Array, Array]:
    """α/α_c − 1 under the constraint that `limit` projects on, and atanh R at α_c. Far below α_c they are bounds."""
    teacher, several = point.model.teacher, has_winding_labels(point.model)
    found = capacity(teacher, limit, 2 * point.alpha, point.solver.nodes, wanted=point.valid & wanted, several=several)
    return jnp.where(wanted, point.alpha / found.alpha - 1, jnp.inf), found.tilt


def _untrained(applies: Array, **known: float) -> Regime:
    """At α = 0, for a rule whose student is unique from the first example on, so that R grows as √α."""
    return Regime(lambda model, _: Unrelated(model.teacher, _UNTRAINED | known), applies, smooth=False, alone=True)


def _past_capacity(
    point: Point, loss: Callable[[Model], Any], cold: Array, connected: ArrayLike = True
) -> tuple[list[Regime], Array]:
    """The candidates at T = 0 once the examples no longer fit, and whether they still do.

    Unless V is least on one `connected` set, the capacity is unknown, and only a ground state is looked for.
    """
    if not isinstance(point.model.weights, Spherical):
        return [], cold  # the ground state's theory is the sphere's, so only the version space is left
    least, candidates, excess = loss(point.model).least(), [], jnp.float64(jnp.inf)
    if least is not None:
        excess, tilt = capacity_excess(point, loss(point.model).projection(), cold & least.exists & connected)
        critical = cold & (jnp.abs(excess) <= _AT_CAPACITY)
        candidates.append(
            Regime(
                lambda model, alpha: Critical(model.teacher, loss(model), alpha, tilt),
                critical,
                smooth=False,
                alone=True,
            )
        )
    past = cold & (excess > _AT_CAPACITY)
    ground = Regime(
        lambda model, alpha: GroundState(model.teacher, loss(model), alpha),
        past & (point.alpha > 0),
        smooth_in_temperature=False,
    )
    return [*candidates, ground, _untrained(past & (point.alpha == 0))], cold & (excess < -_AT_CAPACITY)


def _counting(point: Point) -> Plan:
    if isinstance(point.model.weights, Ising):
        return ising_plan(point, lambda model: model.rule)
    cold, _ = split_temperature(point.model.rule.temperature)  # pyright: ignore
    candidates, fits = _past_capacity(point, lambda model: model.rule, cold)
    ensemble = Regime(lambda m, alpha: ReplicaSymmetric(m.teacher, m.weights, m.rule, alpha), ~cold | fits)  # pyright: ignore
    return Plan([ensemble, *candidates[:2]])


def _potential(
    point: Point, loss: Callable[[Model], Any] = lambda model: model.rule, connected: ArrayLike = True
) -> Plan:
    if isinstance(point.model.weights, Ising):
        return ising_plan(point, loss, connected)
    temperature = loss(point.model).temperature
    cold, _ = split_temperature(temperature)
    candidates, fits = _past_capacity(point, loss, cold, connected)
    if loss(point.model).least() is not None:
        candidates.append(
            Regime(
                lambda m, alpha: VersionSpace(m.teacher, m.weights, loss(m).least(), alpha),
                fits,
                smooth_in_temperature=False,
            )
        )
    if temperature is not None:
        candidates.append(Regime(lambda m, alpha: ReplicaSymmetric(m.teacher, m.weights, loss(m), alpha), ~cold))
    if not candidates:
        raise ValueError(
            f"a ground state has a theory only for spherical or Ising weights: "
            f"give {type(point.model.weights).__name__} a temperature"
        )
    return Plan(candidates)


def _users_potential(point: Point) -> Plan:
    rule: Potential = point.model.rule  # pyright: ignore
    found, ising = rule.survey(), isinstance(point.model.weights, Ising)
    # Where V is least in separate places, the students that fit every example are not one connected set.
    single = ~(split_temperature(rule.temperature)[0] & found.ambiguous)
    candidates, _, several = _potential(point, lambda model: SurveyedPotential(model.rule, found), single)  # pyright: ignore
    feasible = jnp.asarray(True)
    if rule.outline.walled:
        walled = jnp.any(jnp.isfinite(found.allowed))
        feasible = ~walled | (
            capacity_excess(point, projection(found.allowed[0], found.allowed[1]), walled)[0] <= _AT_CAPACITY
        )
    fault = found.faults.status
    if ising and rule.falls_for_ever:  # a frozen state would stand in for the version space that the hint denies
        fault = jnp.where(found.least[0] < found.least[1], Status.NOT_FINITE, fault)
    usable = (fault == Status.CONVERGED) & feasible
    otherwise = jnp.select(
        [fault != Status.CONVERGED, ~feasible, ~single],
        [fault, Status.NO_SUCH_STUDENT, Status.SINGULAR],
        Status.NOT_FINITE,
    )
    winding = has_winding_labels(point.model)

    def restrict(candidate: Regime) -> Regime:
        theory = eqx.filter_eval_shape(lambda: candidate.build(point.model, point.alpha))
        reads_potential = not isinstance(theory, VersionSpace | Critical | Unrelated)
        candidate = candidate._replace(
            applies=candidate.applies & usable & (reads_potential | single), confirm=reads_potential
        )
        if ising or not has_basins(point.model):
            return candidate
        if reads_potential:
            return with_every_basin(candidate, point, winding | ~SurveyedPotential(rule, found).one_basin)
        return candidate if winding else candidate._replace(alone=True)

    return Plan([restrict(candidate) for candidate in candidates], otherwise, several)


def _max_stability(point: Point) -> Plan:
    excess, _ = capacity_excess(point, projection(0.0, jnp.inf))
    stable = Regime(lambda m, alpha: MostStable(m.teacher, alpha), (point.alpha > 0) & (excess <= _AT_CAPACITY))
    otherwise = jnp.where(excess > 0, Status.NO_SUCH_STUDENT, Status.NOT_FINITE)
    return Plan([stable, _untrained(point.alpha == 0, achieved_margin=math.inf)], otherwise)


def _adaline(point: Point) -> Plan:
    spare, rounding = point.alpha - 1, 1e-14
    return Plan(
        [
            Regime(
                lambda m, alpha: PseudoInverse(m.teacher, alpha), (point.alpha > 0) & (spare < -rounding), alone=True
            ),
            Regime(lambda m, alpha: LeastSquares(m.teacher, alpha), spare > rounding, alone=True),
            _untrained(point.alpha == 0, achieved_margin=math.inf),
            _untrained(jnp.abs(spare) <= rounding, achieved_margin=0.0, self_overlap=1.0, replicon=0.0),
        ]
    )


def _bayes_point(model: Model, alpha: Array) -> BayesPoint:
    return BayesPoint(model.teacher, model.weights, alpha)


def solve_optimal_potential(point: Point) -> tuple[Root, Callable[[Model, Array], OptimalPotential]]:
    """The Bayes rule's root, and the optimal potential as a differentiable function of the model and α."""
    root = search(_bayes_point(point.model, point.alpha), point.solver, point.valid)

    def potential(model: Model, alpha: Array) -> OptimalPotential:
        theory = _bayes_point(model, alpha)
        return theory.optimal_potential(follow(theory, root, point.solver, root.status == Status.CONVERGED)[0])

    return root, potential


def _optimal(point: Point) -> Plan:
    root, potential = solve_optimal_potential(point)
    best = potential(point.model, point.alpha)
    guess = jnp.stack([jnp.arcsinh(best.overlap / jnp.sqrt(best.doubt)), 0.0])
    ground = Regime(
        lambda model, alpha: GroundState(model.teacher, potential(model, alpha), alpha, guess),
        (root.status == Status.CONVERGED) & (point.alpha > 0),
        alone=True,
    )
    return Plan([ground, _untrained(point.alpha == 0)], root.status)


def _bayes(point: Point) -> Plan:
    return Plan(
        [
            Regime(_bayes_point, point.alpha > 0),
            _untrained(point.alpha == 0, training_error=math.nan, energy=math.nan),
        ]
    )


def _annealed(point: Point) -> Plan:
    interior = Regime(lambda m, alpha: AnnealedTheory(m.teacher, m.weights, m.rule, alpha))  # pyright: ignore[reportArgumentType]
    return annealed_ising_plan(point, interior) if isinstance(point.model.weights, Ising) else Plan([interior])


def _hebb_queries(point: Point) -> Plan:
    asked = Regime(lambda m, alpha: HebbOnQueries(m.teacher, m.weights, alpha), point.alpha > 0, alone=True)
    return Plan([asked, _untrained(point.alpha == 0, training_error=math.nan, energy=math.nan, replicon=math.nan)])


def _committee_queries(point: Point) -> Plan:
    return Plan([Regime(lambda m, alpha: CommitteeOfTwo(m.teacher, m.weights, alpha))])


_PLANS: dict[type, Callable[[Point], Plan]] = {
    AbstractCounting: _counting,
    AbstractPotential: _potential,
    Potential: _users_potential,
    MaxStability: _max_stability,
    Adaline: _adaline,
    Bayes: _bayes,
    Optimal: _optimal,
    Annealed: _annealed,
    HebbQueries: _hebb_queries,
    CommitteeQueries: _committee_queries,
}


def plan(point: Point) -> Plan:
    """The candidates for a point. None of them applies to one whose numbers are out of range."""
    model = point.model
    if isinstance(model.weights, FreeWeights):
        candidates, otherwise, several = free_norm_plan(point)
    elif planners := [planner for kind, planner in _PLANS.items() if isinstance(model.rule, kind)]:
        candidates, otherwise, several = planners[0](point)
        several = several or has_basins(model)
    else:
        raise ValueError(f"there is no theory for the rule {type(model.rule).__name__}: wrap a cost in Potential")
    return Plan(
        [candidate._replace(applies=candidate.applies & point.valid) for candidate in candidates],
        jnp.where(point.valid, otherwise, Status.INVALID_PARAMETER),
        several,
    )
