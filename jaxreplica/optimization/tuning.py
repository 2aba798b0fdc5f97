"""`tune`: the best values of some of a model's numbers, at each point of a grid."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from jaxreplica._backend.compiling import compile_ahead
from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.parameters import Parameter
from jaxreplica.numerics.arguments import require_double_precision, unknown_name
from jaxreplica.optimization.box_search import Box, Kind, minimise_in_box
from jaxreplica.optimization.tasks import drop_stale_scores
from jaxreplica.results import make_dataset
from jaxreplica.solver import Solution, Solver, Status, solve
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.sweeps.families import make_family
from jaxreplica.sweeps.grid import Grid, make_grid
from jaxreplica.sweeps.progress import progress_bar
from jaxreplica.theory.base import Observables

_DEFAULT_SOLVER = Solver()
_FEW_POINTS = 40  # up to here, optimising the program would take longer than it saves


@dataclasses.dataclass(frozen=True)
class _Goal:
    """All of a search but its numbers. Equal goals share a program."""

    model: Callable[[dict[str, Array]], Model]
    takes_alpha: bool
    names: tuple[str, ...]
    objective: str | Callable[[Solution], Array]
    branch: str
    solver: Solver

    def __call__(self, tuned: Array, fixed: dict[str, Array]) -> tuple[Array, tuple[Array, Solution]]:
        numbers = fixed | dict(zip(self.names, tuned, strict=True))
        alpha = numbers["alpha"] if self.takes_alpha else numbers.pop("alpha")
        solution = solve(self.model(numbers), alpha, branch=self.branch, solver=self.solver)
        value = getattr(solution, self.objective) if isinstance(self.objective, str) else self.objective(solution)
        if jnp.ndim(value):
            raise ValueError(f"objective must return one number, but gave shape {jnp.shape(value)}")
        value = jnp.where(solution.converged, value, jnp.nan)
        return value, (value, solution)


def _evaluate(goal: _Goal, tuned: Array, fixed: dict[str, Array]) -> tuple[Array, tuple[Array, Solution]]:
    return jax.jacfwd(goal, has_aux=True)(tuned, fixed)


def _read_ranges(ranges: Any, axes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if not isinstance(ranges, Mapping) or not ranges or not all(isinstance(name, str) for name in ranges):
        raise TypeError(f"give each number to tune with its range, as in {{'ridge': (0, 10)}}, got {ranges!r:.60}")
    for name, ends in ranges.items():
        if name in axes:
            raise ValueError(f"{name} is both tuned and given: leave out one or the other")
        if not (isinstance(ends, tuple | list | np.ndarray) and np.shape(ends) == (2,)):
            raise ValueError(f"the range of {name} must be a pair (low, high), got {ends!r:.60}")
        Parameter(f"each end of the range of {name}", "").check(ends)
        if not ends[0] < ends[1]:
            raise ValueError(f"the range of {name} must have low < high, got {ends!r:.60}")
    return {name: np.asarray(ends, np.float64) for name, ends in ranges.items()}


def _models(what: str | Callable[..., Model], grid: Grid) -> tuple[Callable[[dict[str, Array]], Model], dict[str, str]]:
    """From one point's numbers to its model, and what the dataset says of it."""
    if not (isinstance(what, str) or callable(what)):
        raise TypeError(f"tune takes a preset's name or a function that builds models, not {what!r:.60}")
    if "alpha" not in grid.numbers:
        raise ValueError("tune needs numbers for alpha, the examples per weight, such as alpha=[0.5, 1, 2]")
    PARAMETERS["alpha"].check(grid.numbers["alpha"].values)
    family = make_family(what, grid)

    def model(numbers: dict[str, Array]) -> Model:
        batch = family.prepare(jax.tree.map(jnp.atleast_1d, numbers))
        return family.build(jax.tree.map(lambda leaf: leaf[0], batch))

    return family.build if isinstance(what, str) else model, family.attributes


def _tune_point(evaluate: Callable[[np.ndarray], Any], box: Box, sign: float) -> tuple[np.ndarray, Kind, dict]:
    def function(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, (value, _) = evaluate(numbers)
        return sign * float(value), sign * np.asarray(gradient)

    numbers, kind = minimise_in_box(function, box)
    value, solution = evaluate(numbers)[1]
    fields = {name: np.asarray(getattr(solution, name)) for name in FIELD_TYPES} | {"objective": np.asarray(value)}
    if kind != "unsettled":
        return numbers, kind, fields
    if fields["converged"]:
        fields["status"] = np.asarray(Status.ITERATION_LIMIT if np.isfinite(value) else Status.NOT_FINITE, np.int32)
    blank = dict.fromkeys((*Observables._fields, "objective"), np.nan) | {"converged": False, "stable": False}
    return numbers * np.nan, kind, fields | blank


def tune(
    what: str | Callable[..., Model],
    ranges: Mapping[str, tuple[float, float]],
    /,
    *,
    objective: str | Callable[[Solution], Array] = "generalization_error",
    maximize: bool = False,
    branch: str = "dominant",
    solver: Solver = _DEFAULT_SOLVER,
    progress: bool = False,
    **axes: Any,
) -> xr.Dataset:
    """The best values of some numbers of a model, such as its ridge or temperature, at each point of a grid.

    A coarse scan picks the start, and Newton's method on the solver's exact gradient finds a local optimum.

    Args:
        what: A preset's name, or a function from keywords to a model, which is given tracers.
        ranges: The keywords to tune, each with its range (low, high).
        objective: The name of a field, or a function from a `Solution` to one number.
        maximize: Whether to look for the greatest objective in place of the least.
        branch: As for `solve`.
        solver: The settings of each solve.
        progress: Whether a long run shows a progress bar on stderr.
        **axes: `alpha` and the other parameters, as for `sweep`.

    Returns:
        The tuned numbers, the `objective` and the fields of a `Solution` there. `optimum` is "interior"; "edge", if a
        number is at an end of its range; "flat", if other values are as good; or "unsettled", and then the numbers
        and observables are NaN and `status` says why.

    Raises:
        ValueError: If a name is unknown, or a value or range is not allowed.
    """
    require_double_precision()
    ends = _read_ranges(ranges, axes)
    if not (callable(objective) or (isinstance(objective, str) and objective in Observables._fields)):
        raise unknown_name("objective", objective, Observables._fields)
    grid = make_grid(axes)
    if taken := {*grid.sizes, *grid.coordinates, *ends} & {*FIELD_TYPES, "objective", "optimum"}:
        raise ValueError(f"{taken.pop()} is a name in the result, so it cannot name a parameter; rename it")
    model, attributes = _models(what, make_grid(axes | ends))
    if callable(objective):
        drop_stale_scores(objective, ())
    goal = _Goal(model, not isinstance(what, str), tuple(ends), objective, branch, solver)
    box, columns = Box(*np.transpose(list(ends.values()))), grid.take(np.arange(grid.size))
    points = [{name: np.asarray(values[index]) for name, values in columns.items()} for index in range(grid.size)]
    program = compile_ahead(_evaluate, goal, box.low, points[0], quickly=grid.size <= _FEW_POINTS)

    rows = []
    with progress_bar(grid.size, shown=progress) as bar:
        for point in points:
            evaluate = functools.partial(lambda point, numbers: program(goal, numbers, point), point)
            numbers, kind, fields = _tune_point(evaluate, box, -1.0 if maximize else 1.0)
            rows.append(dict(zip(ends, numbers, strict=True)) | {"optimum": kind} | fields)
            bar.update()

    fields = {name: [row[name] for row in rows] for name in rows[0]}
    data = make_dataset(fields, grid.sizes, coords=grid.coordinates, attrs={**attributes, "branch": branch})
    for name, (low, high) in ends.items():
        data[name].attrs = {"low": low, "high": high}
    return data
