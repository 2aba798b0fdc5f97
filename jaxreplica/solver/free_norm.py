"""The candidates of a student whose norm is free."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models import FreeWeights, LinearTeacher, Model, Potential, Prior
from jaxreplica.models.losses import Logistic, LogisticLimit
from jaxreplica.models.potentials import SurveyedPotential, pulls_from_zero
from jaxreplica.models.rules import Bayes, split_temperature
from jaxreplica.models.teachers import Obscured
from jaxreplica.numerics.proximal import projection
from jaxreplica.numerics.status import Status
from jaxreplica.solver.roots import Plan, Point, Regime
from jaxreplica.solver.wells import with_every_well
from jaxreplica.theory.capacity import capacity
from jaxreplica.theory.penalised import PenalisedClassifier, PenalisedRegressor, Unfitted
from jaxreplica.theory.posterior import PosteriorMean, PriorMean


def free_capacity(model: Model, high: Array, enough: Array, nodes: int, wanted: ArrayLike = True) -> Array:
    """The α up to which some J has every stability in [0, high], for `high` 0 or ∞. Past `enough` it is a bound."""
    teacher, rank = model.teacher, 1.0
    assert isinstance(model.weights, FreeWeights)
    if (inputs := model.weights.inputs) is not None:
        teacher, rank = Obscured(teacher, inputs.hidden), inputs.rank
    several = not model.teacher.monotone
    return rank * capacity(teacher, projection(0.0, high), enough / rank, nodes, wanted=wanted, several=several).alpha


def prior_of(model: Model) -> Prior:
    """The prior of a model with free weights."""
    assert isinstance(model.weights, FreeWeights)
    return model.weights.teacher_prior


def _penalised(point: Point, loss: Callable[[Model], Any], status: ArrayLike, *, confirm: bool = False) -> Plan:
    """`status` is `CONVERGED` where nothing speaks against the loss."""
    real = isinstance(point.model.teacher, LinearTeacher)
    theory: Any = PenalisedRegressor if real else PenalisedClassifier
    cold, _ = split_temperature(getattr(point.model.rule, "temperature", None))
    status = jnp.where(cold & (real or pulls_from_zero(loss(point.model))), status, Status.INVALID_PARAMETER)
    usable, convex = status == Status.CONVERGED, loss(point.model).surely_convex
    fitted = Regime(
        lambda m, alpha: theory(m.teacher, m.weights, loss(m), alpha),
        usable & (point.alpha > 0),
        smooth_in_temperature=False,
        confirm=confirm,
        alone=convex,
    )
    unfitted = Regime(lambda m, _: Unfitted(m.teacher, loss(m)), usable & (point.alpha == 0), smooth=False, alone=True)
    return Plan([fitted if convex else with_every_well(fitted, point), unfitted], status, several=not convex)


def free_norm_plan(point: Point) -> Plan:
    """A convex loss has one state. The Bayes rule may have several, as in sparse recovery."""
    rule, weights = point.model.rule, point.model.weights
    assert isinstance(weights, FreeWeights)
    if isinstance(rule, Bayes):
        posterior = Regime(lambda m, alpha: PosteriorMean(m.teacher, prior_of(m), alpha), point.alpha > 0)
        unfitted = Regime(lambda m, _: PriorMean(m.teacher, prior_of(m)), point.alpha == 0, smooth=False, alone=True)
        return Plan([posterior, unfitted], several=weights.prior is not None)
    if isinstance(rule, Potential):
        found = rule.survey()
        status = found.faults.status
        return _penalised(point, lambda m: SurveyedPotential(m.rule, found), status, confirm=True)  # pyright: ignore[reportArgumentType]
    if isinstance(rule, Logistic):
        wanted = point.valid & weights.vanishing
        separates = wanted & (
            point.alpha < free_capacity(point.model, jnp.float64(jnp.inf), 2 * point.alpha, point.solver.nodes, wanted)
        )
        return _penalised(point, lambda _: LogisticLimit(separates), Status.CONVERGED)
    return _penalised(point, lambda m: m.rule, Status.CONVERGED)
