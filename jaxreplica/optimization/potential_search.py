"""`optimize_potential`: descend through the solver, then confirm on a doubled quadrature."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from jaxreplica._backend.compiling import compile_ahead
from jaxreplica.models import LinearTeacher, Model
from jaxreplica.optimization.descent import descend
from jaxreplica.optimization.families import choose_family
from jaxreplica.optimization.potential_result import PotentialResult
from jaxreplica.optimization.tasks import Objective, Tasks, drop_stale_scores, score, typical_error
from jaxreplica.solver import Solution, Solver, Status

if TYPE_CHECKING:
    import optax

_DEFAULT_SOLVER = Solver()
_AGREEMENT = 100  # in units of the solver's tolerance
_MOST_UNITS = 64
_MOST_CONFIRMATIONS = 8
_FEW_SOLVES = 500  # up to here, optimising the program would take longer than it saves


def _evaluate(
    point: PyTree, function: Callable[[PyTree], Any], tasks: Tasks, solver: Solver, objective: Objective
) -> tuple[tuple[Array, tuple[Array, Array]], PyTree]:
    """The objective, each point's status and ε, and the objective's gradient."""

    def value(point: PyTree) -> tuple[Array, tuple[Array, Array]]:
        rule = eqx.tree_at(lambda rule: rule.function, tasks.models[0].rule, function(point))
        solution = tasks.with_rule(rule).solve(solver)
        return score(solution, objective), (solution.status, solution.generalization_error)

    return jax.value_and_grad(value, has_aux=True)(point)


def _solve_once(tasks: Tasks, solver: Solver) -> Solution:
    return compile_ahead(Tasks.solve, tasks, solver, quickly=True)(tasks, solver)


def optimize_potential(
    model: Model | Sequence[Model],
    alpha: ArrayLike | Sequence[float],
    *,
    convex: bool = False,
    units: int | None = None,
    objective: Objective = typical_error,
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 200,
    tolerance: float = 1e-5,
    solver: Solver = _DEFAULT_SOLVER,
    progress: bool = False,
) -> PotentialResult:
    """Find the potential V(Δ) with the least generalization error, by gradient descent through the solver.

    If the model's rule is a `Potential` of an Equinox module, the search moves that module's numbers. Otherwise it
    moves a small network that is first fitted to the model's potential. A step whose solve fails is shortened. The
    best step is then solved again on a doubled quadrature; if that disagrees, earlier steps are tried.

    Args:
        model: Gives the teacher, and the potential to start from. A list of models with one rule, such as several
            noise levels, asks for one potential that serves them all.
        alpha: One number, or several that the potential must serve.
        convex: Whether to keep the network convex.
        units: The size of the network, by default 5. Giving it replaces your own module by a network.
        objective: From a `Solution`, with an axis for a list of models and then the axes of α, to the number to
            minimise. The default is the geometric mean of ε.
        optimizer: An optax optimiser that needs only values and gradients. The default is L-BFGS.
        steps: The most updates.
        tolerance: The search ends once ten steps change the objective by less than this share of it.
        solver: The settings of each solve.
        progress: Whether to show a progress bar on a terminal.

    Raises:
        ValueError: If the rule has no potential, or the starting potential cannot be solved or differentiated.

    Warns:
        RuntimeWarning: If no step could be confirmed. The result then has `confirmed` false, and NaN observables
            at the points in doubt.
    """
    tasks = Tasks.of(model, alpha)
    _check_options(units, objective, optimizer, steps, tolerance, solver)
    drop_stale_scores(objective, tasks.shape)
    doubled = dataclasses.replace(solver, nodes=2 * solver.nodes)
    real = any(isinstance(one.teacher, LinearTeacher) for one in tasks.models)
    family = choose_family(tasks.models[0].rule, units=units, convex=convex, real=real)
    tasks = tasks.with_rule(family.searched)

    fixed = (family.function, tasks, solver, objective)
    brief = family.searched.temperature is None and steps * len(tasks.models) * tasks.alpha.size <= _FEW_SOLVES
    program = compile_ahead(_evaluate, family.start, *fixed, quickly=brief)

    def evaluate(point: PyTree) -> tuple[tuple[Array, tuple[Array, Array]], PyTree]:
        with jax.disable_jit(False):
            return program(point, *fixed)

    def value_and_gradient(point: PyTree) -> tuple[Array, PyTree]:
        (value, _), gradient = evaluate(point)
        return value, gradient

    path = descend(value_and_gradient, family.start, optimizer, steps=steps, tolerance=tolerance, progress=progress)
    if path.values[0] == np.inf:
        (_, (status, _)), _ = evaluate(family.start)
        raise _failed_start(np.asarray(status), tasks)

    def confirm(step: int) -> PotentialResult:
        rule = family.finished(family.function(path.points[step]))
        (_, (_, errors)), _ = evaluate(path.points[step])
        found = tasks.with_rule(rule)
        solution = _doubted_unless_near(_solve_once(found, doubled), errors, _AGREEMENT * solver.tolerance)
        return PotentialResult(
            potential=rule,
            model=found.models[0] if found.single else found.models,
            alpha=np.asarray(tasks.alpha),
            solution=solution,
            value=float(score(solution, objective)),
            history=path.values[: step + 1],
            ending=path.ending if step == ranked[0] else "retreated",
        )

    # Neighbouring steps fail alike, so the retreat from the best one takes ever longer strides.
    ranked = np.argsort(path.values, kind="stable")
    ranks = np.unique(np.geomspace(1, ranked.size, _MOST_CONFIRMATIONS).round().astype(int)) - 1
    for step in ranked[ranks]:
        if (result := confirm(step)).confirmed:
            return result
    warnings.warn(
        "a doubled quadrature confirms no step of the search: raise Solver(nodes=), or start from another potential",
        RuntimeWarning,
        stacklevel=2,
    )
    return confirm(ranked[0])


def _check_options(units: Any, objective: Any, optimizer: Any, steps: Any, tolerance: Any, solver: Any) -> None:
    if units is not None and not (isinstance(units, int | np.integer) and 1 <= units <= _MOST_UNITS):
        raise ValueError(f"units must be an integer in [1, {_MOST_UNITS}], got {units!r:.60}")
    if not (isinstance(steps, int | np.integer) and steps >= 0):
        raise ValueError(f"steps must be an integer in [0, inf), got {steps!r:.60}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise ValueError(f"tolerance must be a number in [0, 1), got {tolerance!r:.60}")
    if not callable(objective):
        raise TypeError(f"objective must be a function from a Solution to one number, got {objective!r:.60}")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must come from optax, as optax.adam(0.05) does, got {optimizer!r:.60}")
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a Solver, got {solver!r:.60}")


def _failed_start(status: np.ndarray, tasks: Tasks) -> ValueError:
    failed = status != Status.CONVERGED
    if not failed.any():
        return ValueError(
            "the objective or its gradient is not finite at the starting potential: "
            "use fields that this model defines, and start from a smooth loss such as logistic"
        )
    first, alpha = Status(status[failed][0]), np.broadcast_to(tasks.alpha, status.shape)[failed][0]
    return ValueError(
        f'the search cannot start: its first potential has the status "{first.label}" at alpha = {alpha:g}. '
        f"Start from a loss that has one best student there, such as logistic. {first.advice}"
    )


def _doubted_unless_near(solution: Solution, errors: Array, tolerance: float) -> Solution:
    """Mark as inaccurate the converged points whose ε is not the one that the search saw."""
    near = jnp.abs(solution.generalization_error - errors) <= tolerance * errors
    doubted = solution.converged & ~near
    blank = {"status": Status.INACCURATE_QUADRATURE, "converged": False, "stable": False}
    fields = {field.name: getattr(solution, field.name) for field in dataclasses.fields(solution)}
    kept = {name: fields.pop(name) for name in ("residual", "iterations")}
    return Solution(
        **{
            name: jnp.where(doubted, blank.get(name, jnp.nan), field).astype(field.dtype)
            for name, field in fields.items()
        },
        **kept,
    )
