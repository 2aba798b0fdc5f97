"""`optimize_potential`: descend through the solver, then confirm on a doubled quadrature."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike, PyTree

from jaxreplica._backend.progress import waiting
from jaxreplica.models import PARAMETERS, Model, Potential
from jaxreplica.models.model import validate
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.optimization.descent import (
    Descent,
    Solve,
    accuracy,
    check_descent,
    check_integer,
    descend,
    drop_stale_scores,
    failed,
    in_stages,
    point_key,
)
from jaxreplica.optimization.excess import EXCESSES, WORST_EXCESS, SoftMaximum, bayes_errors
from jaxreplica.optimization.potentials import choose_family, potential_dataset
from jaxreplica.optimization.provenance import describe, named_parameters
from jaxreplica.results import AbstractStorable
from jaxreplica.solver import Solution, Solver, Status

if TYPE_CHECKING:
    import optax

Objective = Callable[[Solution], Array]
_DEFAULT_SOLVER = Solver()
_AGREEMENT = 100  # in units of a solution's accuracy
_MOST_UNITS = 64
_MOST_CONFIRMATIONS = 8
_FEW_SOLVES = 500  # up to here, optimising the program would take longer than it saves
_ROUND = 25  # the most steps on one soft maximum
_BROKEN_ACCURACY = 1e-4


def typical_error(solution: Solution) -> Array:
    """The geometric mean of ε, in which a gain of 1% counts the same at every point."""
    return jnp.exp(jnp.mean(jnp.log(solution.generalization_error)))


class _OverBayes(eqx.Module):
    """The mean of ε/ε_Bayes, or its soft maximum. That is searched, so that a tolerance means what it does for ε."""

    bayes: np.ndarray
    soft: SoftMaximum | None = None

    def __call__(self, solution: Solution) -> Array:
        ratios = solution.generalization_error / self.bayes
        if self.soft is None:
            return jnp.mean(ratios)
        return jax.nn.logsumexp(ratios / self.soft.width + self.soft.log_shares) * self.soft.width


class Tasks(NamedTuple):
    """The models and α that one potential must serve. Unless `single`, solutions have a leading axis for the models."""

    models: list[Model]
    alpha: Array
    single: bool

    @staticmethod
    def of(model: Model | Sequence[Model], alpha: ArrayLike | Sequence[float]) -> "Tasks":
        """Check what a user gave."""
        models = list(model) if isinstance(model, list | tuple) else [model]
        if not models or not all(isinstance(entry, Model) for entry in models):
            raise TypeError(f"model must be a Model, such as preset('logistic'), or a list of them, got {model!r:.60}")
        for entry in models:
            validate(entry)
        if is_traced((models, alpha)):
            raise TypeError("a search cannot run under jit, vmap or grad: give it concrete numbers")
        if not all(eqx.tree_equal(entry.rule, models[0].rule) for entry in models):  # pyright: ignore
            raise ValueError("the models must share one rule, from which the search starts: let only the rest differ")
        alphas = PARAMETERS["alpha"].convert(alpha)
        if alphas.size == 0 or not np.all(alphas > 0):
            raise ValueError(f"alpha must be one or more numbers above 0, got {alpha!r:.60}")
        return Tasks(models, alphas, isinstance(model, Model))  # pyright: ignore

    @property
    def shape(self) -> tuple[int, ...]:
        """That of each field of a solution."""
        return self.alpha.shape if self.single else (len(self.models), *self.alpha.shape)

    @property
    def points(self) -> list[tuple[Model, float]]:
        """The model and α of each entry of a flattened solution."""
        return list(itertools.product(self.models, np.ravel(self.alpha).tolist()))

    def with_rule(self, rule: Potential) -> "Tasks":
        """The same tasks, learnt by this rule."""
        return self._replace(models=[eqx.tree_at(lambda model: model.rule, model, rule) for model in self.models])


def _solved(solve: Solve, tasks: Tasks, solver: Solver) -> Solution:
    """Every point, one after another. Models of one structure share a program."""
    groups: dict[Any, list[int]] = {}
    for index, model in enumerate(tasks.models):
        leaves, structure = jax.tree.flatten(model)
        kinds = tuple(leaf.shape if eqx.is_array(leaf) else leaf for leaf in leaves)
        groups.setdefault((structure, kinds), []).append(index)
    at_point = functools.partial(solve, solver=solver)
    parts = [_solve_alike(at_point, [tasks.models[i] for i in group], tasks.alpha.ravel()) for group in groups.values()]
    order = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(
        lambda *fields: jnp.concatenate(fields)[order].reshape(tasks.shape + fields[0].shape[2:]), *parts
    )


def _solve_alike(solve: Solve, models: list[Model], alphas: Array) -> Solution:
    if len(models) == alphas.size == 1:
        return jax.tree.map(lambda field: field[None, None], solve(models[0], alphas[0]))
    arrays, rest = eqx.partition(models, eqx.is_array)
    repeated = jax.tree.map(lambda *leaves: jnp.repeat(jnp.stack(leaves), alphas.size, axis=0), *arrays)
    flat = jax.lax.map(
        lambda point: solve(eqx.combine(point[0], rest[0]), point[1]),
        (repeated, jnp.tile(alphas, len(models))),
    )
    return jax.tree.map(lambda field: field.reshape(len(models), alphas.size, *field.shape[1:]), flat)


def score(solution: Solution, objective: Objective) -> Array:
    """The objective, or NaN if any point failed, even one that the objective passes over."""
    value = jnp.asarray(objective(solution), jnp.float64)
    if value.shape:
        raise ValueError(f"objective must return one number, but gave shape {value.shape}: take a mean or a maximum")
    return jnp.where(jnp.all(solution.converged), value, jnp.nan)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PotentialResult(AbstractStorable):
    """What `optimize_potential` found. `save` writes it, and `load_potential` reads its potential back.

    Attributes:
        potential: V, callable on stabilities, and a rule for any `Model`. Its `function` is the trained module.
        model: The model with that rule, or the list of them.
        alpha: The α that were served.
        solution: The solution there, on the doubled quadrature.
        value: The objective of that solution.
        history: The objective at the start and after each step, up to the one reported. It is NaN at a step of the
            first descent at which symmetry was broken.
        ending: "settled"; "step limit"; "blocked" if no further step could be solved; or "retreated" if the best
            step was not confirmed, and an earlier one is reported.
    """

    potential: Potential
    model: Model | list[Model]
    alpha: np.ndarray
    solution: Solution = dataclasses.field(repr=False)
    value: float
    history: np.ndarray = dataclasses.field(repr=False)
    ending: str

    @property
    def confirmed(self) -> bool:
        """Whether the doubled quadrature gave the search's own errors at every point."""
        return bool(np.all(self.solution.converged))

    @functools.cached_property
    def bayes_error(self) -> np.ndarray:
        """The least error that any rule has at each point. Raises `ValueError` where it is unknown or 0."""
        points = [point[:2] for point in self.points()]
        return bayes_errors(points, _DEFAULT_SOLVER).reshape(self.solution.status.shape)

    def to_dataset(self) -> xr.Dataset:
        """A table of V. Its attributes hold V's exact numbers and a record of the search."""
        # At most 500 steps, so that a CSV's metadata fits in a spreadsheet's cell.
        steps = np.linspace(0, self.history.size - 1, min(self.history.size, 500)).round().astype(int)
        search = {
            "alpha": self.alpha.tolist(),
            "models": [describe(model) for model in self._models],
            "parameters": [named_parameters(model) for model in self._models],
            "generalization_error": np.asarray(self.solution.generalization_error).tolist(),
            "susceptibility": np.asarray(self.solution.susceptibility).tolist(),
            "confirmed": self.confirmed,
            "ending": self.ending,
            "history": self.history[steps].tolist(),
            "history_steps": steps.tolist(),
        }
        return potential_dataset(self.potential).assign_attrs(search=search)

    def points(self) -> list[tuple[Model, float, dict[str, float]]]:
        """For each entry of the flattened solution: its model, its α, and the model's named parameters."""
        return [(one, alpha, named_parameters(one)) for one in self._models for alpha in self.alpha.ravel().tolist()]

    @property
    def _models(self) -> list[Model]:
        return self.model if isinstance(self.model, list) else [self.model]


def _evaluate(
    solve: Solve, point: PyTree, function: Callable[[PyTree], Any], tasks: Tasks, solver: Solver, objective: Objective
) -> tuple[tuple[Array, tuple[Array, Array]], PyTree]:
    """The objective, each point's status and ε, and the objective's gradient."""

    def value(point: PyTree) -> tuple[Array, tuple[Array, Array]]:
        rule = eqx.tree_at(lambda rule: rule.function, tasks.models[0].rule, function(point))
        solution = _solved(solve, tasks.with_rule(rule), solver)
        return score(solution, objective), (solution.status, solution.generalization_error)

    return jax.value_and_grad(value, has_aux=True)(point)


class _Outcome(NamedTuple):
    status: np.ndarray
    errors: np.ndarray


@dataclasses.dataclass
class _Search:
    """Descents on one objective. It remembers what it has seen of each point, and the multipliers of a worst excess."""

    evaluate: Callable[..., Any]
    descend: Callable[..., Descent]
    objective: str | Objective
    bayes: Any  # the errors of the Bayes rule, if the objective is an excess
    soft: SoftMaximum | None = None
    seen: dict[bytes, _Outcome] = dataclasses.field(default_factory=dict)

    def outcome(self, point: PyTree) -> _Outcome:
        return self.seen[point_key(point)]

    def reported(self, solution: Solution) -> Array:
        """The objective as the user knows it."""
        if callable(self.objective):
            return self.objective(solution)
        return (jnp.max if self.objective == WORST_EXCESS else jnp.mean)(solution.generalization_error / self.bayes - 1)

    def in_both_theories(self, start: PyTree, steps: int, tolerance: float) -> Descent:
        """Descend in the symmetric theory, which is far quicker, and go on in the true one if that differs at the end.

        A step of which only the symmetric approximation is known has the value NaN.
        """
        rough = self._descent(Descent([start], np.zeros(1), ""), 0, tolerance, approximate=True)
        if not self._is_broken(start):  # which may be the end of an earlier search
            rough = self._descent(rough._replace(memory=None), steps, tolerance, approximate=True)
        broken = np.array(list(map(self._is_broken, rough.points)))
        known = rough._replace(values=np.where(broken, np.nan, rough.values))
        if rough.values[0] == np.inf or not broken[np.argmin(rough.values)]:
            return known
        steps, tolerance = steps if broken[0] else -(-steps // 4), max(tolerance, _BROKEN_ACCURACY)
        true = self._descent(rough, steps, tolerance)
        if true.values[0] == np.inf:  # there is no broken theory so far out: set out again from where symmetry held
            last = int(np.argmin(np.where(broken, np.inf, rough.values))) + 1
            known = Descent(known.points[:last], known.values[:last], "")
            true = self._descent(known, steps, tolerance)
        return Descent(known.points[:-1] + true.points, np.append(known.values[:-1], true.values), true.ending)

    def _is_broken(self, point: PyTree) -> bool:
        return bool(np.any(self.outcome(point).status == Status.SYMMETRY_BROKEN))

    def _descent(self, before: Descent, steps: int, tolerance: float, *, approximate: bool = False) -> Descent:
        """From where another has ended. For the worst excess it is a series of rounds on a soft maximum."""

        def run(before: Descent, steps: int) -> Descent:
            searched = self.objective if self.bayes is None else _OverBayes(self.bayes, self.soft)

            def compute(point: PyTree) -> tuple[Array, PyTree]:
                (value, outcome), gradient = self.evaluate(point, searched, approximate=approximate)
                self.seen[point_key(point)] = _Outcome(*jax.device_get(outcome))
                return value, gradient

            return self.descend(compute, before.points[-1], steps=steps, tolerance=tolerance, memory=before.memory)

        def excess(point: PyTree) -> np.ndarray:
            return self.outcome(point).errors / self.bayes - 1

        if self.objective != WORST_EXCESS:
            path = run(before, steps)
            return path if self.bayes is None else path._replace(values=path.values - 1)
        points, path = before.points[-1:], before
        if self.soft is None:  # the first width follows from the errors at the start
            self.soft = SoftMaximum.of(np.ones(np.shape(self.bayes)))
            run(before, 0)
            self.soft = SoftMaximum.of(excess(points[0]))
        while (path := run(path, min(steps + 1 - len(points), _ROUND))).values[0] < np.inf:
            points, last = points + path.points[1:], excess(path.points[-1])
            settled = path.ending == "settled" and self.soft.gap(last) <= tolerance
            self.soft = self.soft.after(last, narrowest=0.03)
            if settled or len(points) > steps or path.ending == "blocked":
                ending = "settled" if settled else "blocked" if path.ending == "blocked" else "step limit"
                return Descent(points, np.array([excess(point).max() for point in points]), ending, path.memory)
        return Descent(points[:1], path.values, "blocked")


def optimize_potential(
    model: Model | Sequence[Model],
    alpha: ArrayLike | Sequence[float],
    *,
    convex: bool = False,
    units: int | None = None,
    objective: str | Objective = typical_error,
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 200,
    tolerance: float = 1e-5,
    solver: Solver = _DEFAULT_SOLVER,
    progress: bool = True,
) -> PotentialResult:
    """Find the potential V(Δ) with the least generalization error, by gradient descent through the solver.

    If the model's rule is a `Potential` of an Equinox module, the search moves that module's numbers. Otherwise it
    moves a small network that is first fitted to the model's potential. A step whose solve fails is shortened. The
    best step is then solved again on a doubled quadrature; if that disagrees, earlier steps are tried.

    The descent starts in the replica-symmetric theory. If symmetry is broken where it ends, a second descent goes on
    in the model's own theory, which takes far longer.

    Args:
        model: Gives the teacher, and the potential to start from. A list of models with one rule, such as several
            noise levels, asks for one potential that serves them all.
        alpha: One number, or several that the potential must serve.
        convex: Whether to keep the network convex.
        units: The size of the network, by default 5. Giving it replaces your own module by a network.
        objective: "mean-excess" or "worst-excess", for the mean or the greatest of ε/ε_Bayes − 1. Or a function from
            a `Solution`, with an axis for a list of models and then the axes of α, to the number to minimise. The
            default is the geometric mean of ε.
        optimizer: An optax optimiser that needs only values and gradients. The default is L-BFGS.
        steps: The most updates. A second descent may add a quarter as many.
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
    check_descent(optimizer, steps, tolerance)
    if units is not None:
        check_integer("units", units, 1, _MOST_UNITS)
    if isinstance(objective, str) and objective not in EXCESSES:
        raise unknown_name("objective", objective, EXCESSES)
    if not (isinstance(objective, str) or callable(objective)):
        raise TypeError(f"objective must be a name, or a function from a Solution to one number, got {objective!r:.60}")
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a Solver, got {solver!r:.60}")
    doubled = dataclasses.replace(solver, nodes=2 * solver.nodes)
    real = any(one.teacher.real_labels for one in tasks.models)
    family = choose_family(tasks.models[0].rule, units=units, convex=convex, real=real)
    tasks = tasks.with_rule(family.searched)
    bayes = bayes_errors(tasks.points, solver).reshape(tasks.shape) if isinstance(objective, str) else None
    if callable(objective) and objective is not typical_error:
        drop_stale_scores(objective, _solved, tasks, solver)
    brief = family.searched.temperature is None and steps * len(tasks.models) * tasks.alpha.size <= _FEW_SOLVES
    program = in_stages(_evaluate, lambda result: result[0][1][0], quickly=brief)
    search = _Search(
        lambda point, searched, **stage: program(point, family.function, tasks, solver, searched, **stage),
        functools.partial(descend, optimizer=optimizer, progress=progress),
        objective,
        bayes,
    )
    path = search.in_both_theories(family.start, steps, tolerance)
    if not np.isfinite(path.values).any():
        raise _failed_start(search.outcome(family.start).status, tasks)

    def confirm(step: int) -> PotentialResult:
        rule = family.finished(family.function(path.points[step]))
        found, errors = tasks.with_rule(rule), search.outcome(path.points[step]).errors
        with waiting("confirming", shown=progress):
            solution = in_stages(_solved, lambda solution: solution.status, quickly=True)(found, doubled)
        near = jnp.abs(solution.generalization_error - errors) <= _AGREEMENT * accuracy(solution, solver) * errors
        solution = jax.device_put(failed(solution, Status.INACCURATE_QUADRATURE, ~near))
        return PotentialResult(
            potential=rule,
            model=found.models[0] if found.single else found.models,
            alpha=np.asarray(tasks.alpha),
            solution=solution,
            value=float(score(solution, search.reported)),
            history=path.values[: step + 1],
            ending=path.ending if step == ranked[0] else "retreated",
        )

    # Neighbouring steps fail alike, so the retreat from the best one takes ever longer strides.
    ranked = np.argsort(path.values, kind="stable")[: np.isfinite(path.values).sum()]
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


def _failed_start(status: np.ndarray, tasks: Tasks) -> ValueError:
    if not (bad := status != Status.CONVERGED).any():
        return ValueError(
            "the objective or its gradient is not finite at the starting potential: "
            "use fields that this model defines, and start from a smooth loss such as logistic"
        )
    first, alpha = Status(status[bad][0]), np.broadcast_to(tasks.alpha, status.shape)[bad][0]
    return ValueError(
        f'the search cannot start: its first potential has the status "{first.label}" at alpha = {alpha:g}. '
        f"Start from a loss that has one best student there, such as logistic. {first.advice}"
    )
