"""Solve one model: try its candidates, choose among them, report."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import barrier, choose, only_if
from jaxreplica._backend.devices import default_devices
from jaxreplica._backend.kernels import in_kernel, kernel_is_chosen
from jaxreplica._backend.printing import UnprintableError
from jaxreplica.models import PARAMETERS, FreeWeights, Ising, Model, Potential, Teacher
from jaxreplica.models.model import is_ours, located, validate
from jaxreplica.models.parameters import in_range
from jaxreplica.models.potentials import AbstractPotential
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.numerics.guards import freeze, freeze_unless, undefined_slope
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Root, Solver, Vector
from jaxreplica.solver.regimes import plan
from jaxreplica.solver.roots import Plan, Point, Regime, evaluate, search
from jaxreplica.solver.solution import Solution
from jaxreplica.solver.states import BRANCHES, choose_state
from jaxreplica.theory.base import Observables
from jaxreplica.theory.errors import fresh_loss

PLACE_SIZE = 4

_DEFAULT_SOLVER = Solver()


def _is_built_in(model: Model) -> bool:
    """Whether every part is known to declare all of its features, so that its fields need no second quadrature."""
    return all(map(is_ours, (model.teacher, model.weights, model.rule))) and not isinstance(model.teacher, Teacher)


def with_losses(fields: Observables, model: Model, alpha: Array, solver: Solver, converged: Array) -> Observables:
    """Add a potential's training and test loss, which for a fixed norm follow from the energy and R in every regime."""
    if isinstance(model.weights, FreeWeights) or not isinstance(model.rule, AbstractPotential | Potential):
        return fields
    teacher, rule, overlap = freeze_unless(converged, (model.teacher, model.rule, fields.teacher_overlap))
    energy, alpha = freeze_unless(converged & (alpha > 0), (fields.energy, alpha))
    assert isinstance(rule, AbstractPotential | Potential)
    features, overlap = rule.features(), jnp.asarray(overlap)

    def test_loss(fineness: float) -> Array:
        return fresh_loss(teacher, rule, features, overlap, Quadrature(fineness * converged, solver.nodes))

    fine = test_loss(3.0)
    if isinstance(rule, Potential) or not _is_built_in(model):
        fine = jnp.where(jnp.isclose(fine, test_loss(2.0), 10 * solver.tolerance, 1e-12), fine, jnp.nan)
    return fields._replace(training_loss=energy / alpha, test_loss=fine)


def names_regime(first: Any, number: Any) -> Any:
    """Whether a hint's first entry is this regime's number. One interpolated across two regimes names neither."""
    return abs(first - number) < 1e-9


def _single_states(candidates: list[Regime], point: Point, hint: Vector | None) -> list[tuple[Any, Root]]:
    def guess(index: int) -> Vector | None:
        return None if hint is None else jnp.where(names_regime(hint[0], index), hint[1:], jnp.nan)

    return [
        (one.applies, search(one.build(point.model, point.alpha), point.solver, one.applies, guess(index)))
        for index, one in enumerate(candidates)
    ]


def _place(chosen: list[tuple[Any, Root]]) -> Vector:
    place = jnp.full(PLACE_SIZE, jnp.nan)
    for index, (applies, root) in enumerate(chosen):
        own = jnp.concatenate([jnp.full(1, index), root.point, jnp.zeros(PLACE_SIZE - 1 - root.point.size)])
        place = jnp.where(applies & (root.status == Status.CONVERGED), own, place)
    return place


def _point(model: Model, alpha: Array, solver: Solver) -> Point:
    return Point(*freeze((model, alpha)), solver, in_range(model) & PARAMETERS["alpha"].holds(alpha))


def _roots(planned: Plan, point: Point, branch: str, hint: Vector | None = None) -> list[tuple[Any, Root]]:
    """For each candidate, whether it holds the state asked for, and its root."""
    if planned.several:
        return choose_state(planned.candidates, point, branch)
    return _single_states(planned.candidates, point, hint)


def solve_point(
    model: Model,
    alpha: Array,
    branch: str,
    solver: Solver,
    hint: Vector | None = None,
    *,
    derivatives: bool = True,
    roots: list[tuple[Any, Root]] | None = None,
) -> tuple[Solution, Vector | None]:
    """The solution at one α, of a model that is `located`.

    Its *place* is the number of its regime, then its coordinates. A `hint` is a guess of the place, or NaN. If one is
    given, the place is returned too: NaN if none was found, and infinite for a model whose states compete, as every
    point of such a model must try all starts. Without `derivatives` it skips work, and must not be differentiated.
    With the `roots` of its candidates it searches for none.
    """
    point = _point(model, alpha, solver)
    candidates, otherwise, several = planned = plan(point)
    chosen = _roots(planned, point, branch, hint) if roots is None else roots
    place = None if hint is None else jnp.full(PLACE_SIZE, jnp.inf) if several else _place(chosen)
    count = len(Observables._fields)
    status = jnp.asarray(otherwise, jnp.int32)
    best = (Observables(*[jnp.nan] * count), status, jnp.float64(jnp.nan), jnp.int32(0), False, False)
    needs = {"confirm": not _is_built_in(model), "derivatives": derivatives}
    for candidate, (applies, root) in zip(candidates, chosen, strict=True):
        report = functools.partial(evaluate, candidate._replace(applies=applies), root, model, alpha, solver, **needs)
        root, fields = report() if derivatives else only_if(applies, report)
        found = (fields, root.status, root.residual, root.iterations, candidate.smooth, candidate.smooth_in_temperature)
        best = choose(applies, found, best)
    fields, status, residual, iterations, smooth, smooth_in_temperature = best

    errors = jnp.isfinite(fields[0]) & jnp.isfinite(fields[1])
    status = jnp.where((status == Status.CONVERGED) & ~errors, Status.NOT_FINITE, status)
    status = barrier(status)  # or XLA derives it anew for every field
    converged = status == Status.CONVERGED
    zeros = undefined_slope(~(converged & smooth), (model, alpha), count) + undefined_slope(
        ~jnp.asarray(smooth_in_temperature), getattr(model.rule, "temperature", None), count
    )
    fields = with_losses(fields, model, alpha, solver, converged)
    observables = Observables(
        *(jnp.where(converged, field, jnp.nan) + zero for field, zero in zip(fields, zeros, strict=True))
    )
    # A count of states cannot be below 1. A theory without replicas has no replicon, and makes no such claim.
    overcounted = (
        isinstance(model.weights, Ising) & (jnp.asarray(observables.entropy) < -1e-9) & ~jnp.isnan(observables.replicon)
    )
    return Solution(
        **observables._asdict(),
        stable=converged & ~(jnp.asarray(observables.replicon) <= 0) & ~overcounted,
        converged=converged,
        status=status,
        residual=residual,
        iterations=iterations,
    ), place


def _solver_in_kernel(branch: str, solver: Solver, device: Any) -> Callable[[Model, Array], Solution]:
    """The solve of a point as one launch. Under differentiation the kernel finds the roots, and JAX does the rest."""

    def whole(model: Model, alpha: Array) -> Solution:
        return solve_point(model, alpha, branch, solver, derivatives=False)[0]

    def search_roots(model: Model, alpha: Array) -> list[tuple[Any, Root]]:
        point = _point(model, alpha, solver)
        return _roots(plan(point), point, branch)

    def around_roots(model: Model, alpha: Array) -> Solution:
        roots = in_kernel(search_roots, device, *freeze((model, alpha)))
        return solve_point(model, alpha, branch, solver, roots=roots)[0]

    @eqx.filter_custom_jvp
    def launched(model: Model, alpha: Array) -> Solution:
        return in_kernel(whole, device, model, alpha)

    launched.def_jvp(lambda primals, tangents: eqx.filter_jvp(around_roots, primals, tangents))
    return launched


@eqx.filter_jit
def _solve(model: Model, alpha: Array, branch: str, solver: Solver, kernel_device: Any) -> Solution:
    model = located(model)
    if kernel_device is not None:
        with suppress(UnprintableError):
            return _at_each(functools.partial(_solver_in_kernel(branch, solver, kernel_device), model), alpha)
    return _at_each(lambda alpha: solve_point(model, alpha, branch, solver)[0], alpha)


def _at_each(solve_one: Callable[[Array], Solution], alpha: Array) -> Solution:
    if alpha.ndim == 0:
        return solve_one(alpha)
    flat = jax.vmap(solve_one)(alpha.ravel())
    return jax.tree.map(lambda field: field.reshape(alpha.shape), flat)


def solve(model: Model, alpha: ArrayLike, *, branch: str = "dominant", solver: Solver = _DEFAULT_SOLVER) -> Solution:
    """The typical student of a model after αN examples, as N → ∞.

    It is a pure function. It works under `jit`, `vmap`, `grad`, `jacfwd` and `hessian`, in α and in every number of
    the model. A point that fails says so in its status, has NaN fields and derivatives, and affects no other point.

    Args:
        model: From `preset`, or a `Model` of your own parts.
        alpha: Examples per weight: a number, or an array for arrays of results.
        branch: Where there are several stable states: the "dominant" one, or the one farthest from the teacher
            ("uninformed") or nearest to it ("informed").
        solver: Tolerance, quadrature and limits.

    Raises:
        ValueError: If a concrete α is negative or not finite. A traced one gives a status.
    """
    validate(model)
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a Solver, got {solver!r:.60}")
    if branch not in BRANCHES:
        raise unknown_name("branch", branch, BRANCHES)
    kernel_device = default_devices()[0] if kernel_is_chosen() else None
    return _solve(model, PARAMETERS["alpha"].convert(alpha), branch, solver, kernel_device)
