"""`sweep_extrema`: a stationary point of a user's free energy at every point of a grid."""

import dataclasses
from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
import xarray as xr
from jax import Array, ShapeDtypeStruct
from jaxtyping import PyTree

from jaxreplica._backend.control import TILES, tracing_for
from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica.saddle.extremum import (
    DEFAULT_SOLVER,
    Extremum,
    FreeEnergy,
    check_call,
    locate,
    order_parameters,
    value_at,
)
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.ranges import make_box
from jaxreplica.sweeps.driver import DEFAULT_OPTIONS, SweepOptions, check_options, tabulate
from jaxreplica.sweeps.grid import Grid, make_grid
from jaxreplica.sweeps.problem import (
    AbstractProblem,
    AbstractTask,
    Source,
    chosen_fields,
    inputs_alone,
    repeated,
    with_structure,
)

_TYPES = {
    "value": np.float64,
    "negative_modes": np.int32,
    "converged": np.bool_,
    "status": np.int32,
    "residual": np.float64,
    "iterations": np.int32,
}


def _named(point: PyTree) -> list[tuple[str, Any]]:
    """Each leaf with its variable's name: its keys joined by underscores, after "order" if the first is not a word."""
    keyed = [
        (jax.tree_util.keystr(path, simple=True, separator="_"), x) for path, x in jax.tree.leaves_with_path(point)
    ]
    return [(key if key and not key[0].isdigit() else f"order_{key}".rstrip("_"), leaf) for key, leaf in keyed]


def field_types(point: PyTree, axes: Iterable[Hashable]) -> dict[str, ShapeDtypeStruct]:
    """The variables of a dataset of such points, once it is clear that no name in it stands for two things."""
    named = _named(point)
    dims = [f"{name}_axis_{axis}" for name, leaf in named for axis in range(leaf.ndim)]
    every = [*(name for name, _ in named), *dims, *_TYPES, *axes]
    if twice := [name for name in every if every.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} would name two things in the dataset; rename the order parameter or the axis")
    own = {name: ShapeDtypeStruct(leaf.shape, np.float64) for name, leaf in named}
    return own | {name: ShapeDtypeStruct((), kind) for name, kind in _TYPES.items()}


def fields_of(found: Extremum) -> dict[str, Any]:
    """The values of those variables."""
    return dict(_named(found.point)) | {name: getattr(found, name) for name in _TYPES}


def _start(initial: Any, keywords: dict[str, Any]) -> PyTree:
    return order_parameters(initial(**keywords) if callable(initial) else initial)


@dataclasses.dataclass(frozen=True)
class _Extremize(AbstractTask):
    """`extremize` at one point. Its inputs are the free energy with its start and box, and then each parameter."""

    words: tuple[tuple[str, str], ...]
    solver: Solver

    def __call__(self, inputs: list[PyTree], warm_start: Array | None) -> tuple[dict[str, Array], None]:
        free_energy, initial, box = with_structure(inputs[0])
        keywords = dict(ChainMap(*inputs[1:], dict(self.words)))
        with tracing_for(TILES):  # the other targets are never differentiated, and a free energy is
            return fields_of(locate(free_energy, _start(initial, keywords), box, (), keywords, self.solver)), None


class _ExtremumProblem(AbstractProblem):
    def __init__(
        self,
        free_energy: FreeEnergy,
        initial: Any,
        ranges: Any,
        grid: Grid,
        solver: Solver,
        fields: Sequence[str] | None,
    ) -> None:
        self._arguments, self.grid, self.solver = (free_energy, initial, ranges, grid, solver, fields), grid, solver
        first = {name: values[0] for name, values in grid.take(np.zeros(1, int)).items()}
        if callable(initial):
            drop_if_stale(_start, initial, first | grid.words)
            like = jax.eval_shape(lambda numbers: _start(initial, numbers | grid.words), first)
            like = jax.tree.map(lambda leaf: np.zeros(leaf.shape), like)
        else:
            like = initial = order_parameters(initial)
        box = make_box(ranges, like, checked=not callable(initial))
        drop_if_stale(value_at, free_energy, like, (), first | grid.words)
        self.fields = chosen_fields(field_types(like, {*grid.sizes, *grid.coordinates}), fields)
        common = jax.tree.map(np.asarray, inputs_alone((free_energy, initial, box), eqx.is_array))
        self.sources = [Source((), lambda _, count: repeated(common, count)), *map(Source.of, grid.numbers)]
        self.task, self.attributes, self.identity = _Extremize(tuple(grid.words.items()), solver), {}, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _ExtremumProblem, self._arguments


def sweep_extrema(
    free_energy: FreeEnergy,
    initial: Any,
    /,
    *,
    ranges: Any = None,
    solver: Solver = DEFAULT_SOLVER,
    options: SweepOptions = DEFAULT_OPTIONS,
    **axes: Any,
) -> xr.Dataset:
    """`extremize` at every point of a grid, each from its own start.

    Args:
        free_energy: As for `extremize`, but called as `free_energy(point, **parameters)`.
        initial: The start, or a JAX function from the parameters, by keyword, to the start.
        ranges: As for `extremize`.
        solver: Tolerance, quadrature and limits. They may be given in the options instead.
        options: As for `sweep`, but without a `branch`: the start chooses the stationary point.
        **axes: The parameters, as for `sweep`: lists are dimensions, and `DataArray`s broadcast by name.

    Returns:
        A dataset with a variable for each order parameter, named by its key, and the other fields of an `Extremum`.

    Raises:
        ValueError: The start is outside its range, two names collide, the results cannot fit in memory, or the store
            holds something else.
        OSError: The store cannot be written, or the cluster is lost. What the store has finished is kept.
    """
    check_call(free_energy, solver)
    check_options(options)
    if options.branch != DEFAULT_OPTIONS.branch:
        raise ValueError("a free energy has no branch to ask for; choose its stationary point by the start")
    if len(chosen := {solver, options.solver} - {DEFAULT_SOLVER}) > 1:
        raise ValueError("solver= and SweepOptions(solver=) disagree; give one of them")
    if not (grid := make_grid(axes, fields=0)).numbers:
        raise ValueError("a sweep needs numbers for at least one parameter, such as temperature=[0.5, 1]")
    solver = chosen.pop() if chosen else DEFAULT_SOLVER
    return tabulate(_ExtremumProblem(free_energy, initial, ranges, grid, solver, options.fields), options)
