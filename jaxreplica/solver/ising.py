"""The candidates of Ising students: liquid, frozen, or the teacher itself."""

from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica.models import Model, Potential
from jaxreplica.models.model import has_basins, has_winding_labels
from jaxreplica.models.rules import AbstractCounting, Annealed, split_temperature
from jaxreplica.models.teachers import Mirrored
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.bracketed import Bracketed
from jaxreplica.saddle.newton import find_root
from jaxreplica.solver.roots import Plan, Point, Regime, States
from jaxreplica.solver.states import find_states, in_doubt
from jaxreplica.theory.annealed import AnnealedPerfect, AnnealedTheory
from jaxreplica.theory.entropic import has_ising_teacher
from jaxreplica.theory.ising import Frozen, Perfect
from jaxreplica.theory.ising_peaks import ising_peaks
from jaxreplica.theory.replica_symmetric import ReplicaSymmetric
from jaxreplica.theory.version_space import VersionSpace

_SLACK = 1e-4  # with less, J = T stands for the states beside it
_FEW_EXAMPLES = 1e-9  # below this α there is one state, a liquid


def _sides(model: Model) -> tuple[float, ...]:
    """The signs of R at which a student may do well. For a loss of the user's it may be either."""
    return (1.0, -1.0) if has_basins(model) or isinstance(model.rule, Potential) else (1.0,)


def _liquids(point: Point, loss: Callable[[Model], Any], connected: ArrayLike) -> list[Regime]:
    rule = loss(point.model)
    cold, _ = split_temperature(rule.temperature)
    thermal = Regime(lambda m, alpha: ReplicaSymmetric(m.teacher, m.weights, loss(m), alpha))
    if isinstance(rule, AbstractCounting):
        return [thermal]
    liquids = [] if rule.temperature is None else [thermal._replace(applies=~cold)]
    if (least := rule.least()) is not None:
        fitting = Regime(lambda m, alpha: VersionSpace(m.teacher, m.weights, loss(m).least(), alpha))
        liquids.append(
            fitting._replace(
                applies=cold & least.exists & (least.low < least.high) & connected, smooth_in_temperature=False
            )
        )
    return liquids


def _realisable(point: Point, rule: Any) -> Array:
    """At T = 0 a teacher who fits every example keeps the version space from emptying, so nothing freezes.

    The liquid then lives on past zero entropy as the metastable state at which algorithms stop.
    """
    teacher = point.model.teacher
    if not has_ising_teacher(teacher, point.model.weights) or (least := rule.least()) is None:
        return jnp.asarray(False)
    own = Perfect(teacher, rule, None, jnp.float64(1.0)).observables(jnp.zeros(0), Quadrature(1.0, point.solver.nodes))
    cold, _ = split_temperature(rule.temperature)
    return cold & least.exists & (least.low < least.high) & (own.energy <= least.value + 1e-14)


def _has_slack(point: Point, rule: Any) -> Array:
    """Whether no example lies at the least stability that costs nothing. J = T is then inside the version space."""
    if (least := rule.least()) is None or len(_sides(point.model)) > 1:
        return jnp.asarray(False)
    return point.model.teacher.aligned(jnp.asarray(least.low) + _SLACK, jnp.float64(1e-24)) < 1e-12


def ising_plan(point: Point, loss: Callable[[Model], Any], connected: ArrayLike = True) -> Plan:
    """A walk along R finds the states. Each is a liquid if its entropy is not negative, and frozen otherwise.

    The version space has a theory only if V is least on one `connected` set.
    """
    model, sides, realisable = point.model, _sides(point.model), _realisable(point, loss(point.model)) & connected
    glass = Frozen(model.teacher, model.weights, loss(model), point.alpha)
    pinned = realisable & ~_has_slack(point, loss(model))  # J = T is then a state for certain
    walks = point.valid & (point.alpha > _FEW_EXAMPLES) & ~(pinned & (len(sides) == 1))
    peaks = ising_peaks(glass, sides, point.solver.nodes, walks)

    candidates, melted = [], jnp.zeros_like(peaks.exists)
    for liquid in _liquids(point, loss, connected):
        # The walk follows one minimum in q, and freezes where a realisable liquid does not.
        own = liquid.build(model, point.alpha).starts(Quadrature(1.0, point.solver.nodes))
        own = jnp.where(realisable | ~walks | has_winding_labels(model), own, jnp.nan)
        roots, standing = find_states(liquid, point, jnp.concatenate([peaks.liquids, own]))
        converged = (roots.status == Status.CONVERGED) & liquid.applies
        sure = realisable | jnp.pad(peaks.molten, (0, len(own)))
        valid = standing.valid | (converged & sure & jnp.isfinite(standing.score))
        melted |= valid[: melted.size]
        candidates.append(liquid._replace(states=States(roots, standing._replace(valid=valid))))

    frozen = Regime(lambda m, alpha: Frozen(m.teacher, m.weights, loss(m), alpha), walks)
    left = peaks.exists & ~melted & ~realisable
    states = find_states(frozen, point, jnp.where(left[:, None], peaks.frozen, jnp.nan))
    lost = ~peaks.complete | jnp.any(left & ~states.standing.valid)
    candidates.append(frozen._replace(states=in_doubt(states, lost)))

    def corner(side: float) -> Callable[[Model, Array], Perfect]:
        return lambda m, alpha: Perfect(m.teacher, loss(m), loss(m).temperature, alpha, side)

    if has_ising_teacher(model.teacher, model.weights):
        candidates += [
            Regime(corner(side), drawn | (pinned & (side > 0)))
            for side, drawn in zip(sides, peaks.corners, strict=True)
        ]
    return Plan(candidates, several=True)


def annealed_ising_plan(point: Point, interior: Regime) -> Plan:
    """The annealed theory has no freezing: its interior maxima compete with J = ±T alone."""
    model, rule, sides = point.model, cast(Annealed, point.model.rule), _sides(point.model)
    if not has_ising_teacher(model.teacher, model.weights):
        return Plan([interior], several=True)

    def attracts(side: Array) -> Array:
        """Whether the corner pulls in a student at the interior's edge."""
        theory = AnnealedTheory(Mirrored(model.teacher, side), model.weights, rule, point.alpha)
        past = jnp.array([30.0])
        end = find_root(
            theory.residual, past, point.solver, step=Bracketed(theory.bound, mirrored=True), wanted=point.valid
        ).point
        return end[0] > jnp.asarray(theory.bound(end))[0] - 0.05

    def corner(side: float) -> Callable[[Model, Array], AnnealedPerfect]:
        return lambda m, alpha: AnnealedPerfect(m.teacher, cast(Annealed, m.rule), alpha, side)

    drawn = lax.map(attracts, jnp.array(sides))
    return Plan([interior, *(Regime(corner(side), drawn[i]) for i, side in enumerate(sides))], several=True)
