"""`sweep_extrema`: a user's free energy on a grid of parameters."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import numpy as np
import xarray as xr
from jaxtyping import PyTree

from jaxreplica._backend.devices import default_tile_size
from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica.extrema.tables import name_leaves, tabulate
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
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.sweeps import check_fits
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.progress import progress_bar


def _check_size(shape: list[int], like: PyTree) -> None:
    numbers = sum(leaf.size for leaf in jax.tree.leaves(like)) + len(dataclasses.fields(Extremum))
    try:
        check_fits([*shape, math.ceil(numbers / len(FIELD_TYPES))])
    except ValueError:
        raise ValueError(
            f"the results of a grid of {math.prod(shape):,} points cannot fit in memory; "
            "use fewer values, or sweep and save one slice at a time"
        ) from None


def _start(initial: Any, keywords: dict[str, Any]) -> PyTree:
    return order_parameters(initial(**keywords) if callable(initial) else initial)


@eqx.filter_jit
def _solve_tile(
    free_energy: FreeEnergy, initial: Any, ranges: Any, numbers: dict[str, Any], words: dict[str, str], solver: Solver
) -> Extremum:
    def solve(numbers: dict[str, Any]) -> Extremum:
        start = _start(initial, numbers | words)
        return locate(free_energy, start, make_box(ranges, start), (), numbers | words, solver)

    return jax.vmap(solve)(numbers)


def sweep_extrema(
    free_energy: FreeEnergy, initial: Any, /, *, ranges: Any = None, solver: Solver = DEFAULT_SOLVER, **axes: Any
) -> xr.Dataset:
    """`extremize` at every point of a grid, each from its own start.

    Args:
        free_energy: As for `extremize`, but called as `free_energy(point, **parameters)`.
        initial: The start, or a JAX function from the parameters, by keyword, to the start.
        ranges: As for `extremize`.
        solver: Tolerance, quadrature and limits.
        **axes: The parameters, as for `sweep`: lists are dimensions, and `DataArray`s broadcast by name.

    Returns:
        A dataset with a variable for each order parameter, named by its key, and the other fields of an `Extremum`.

    Raises:
        ValueError: If the start is outside its range, two names collide, or the results cannot fit in memory.
    """
    check_call(free_energy, solver)
    grid = make_grid(axes, fields=0)  # its size is checked once that of a point is known
    if not grid.numbers:
        raise ValueError("a sweep needs numbers for at least one parameter, such as temperature=[0.5, 1]")
    first = {name: values[0] for name, values in grid.take(np.zeros(1, int)).items()}
    if callable(initial):
        drop_if_stale(_start, initial, first | grid.words)
        like = jax.eval_shape(lambda numbers: _start(initial, numbers | grid.words), first)
    else:
        like = initial = order_parameters(initial)
        make_box(ranges, initial)
    point = jax.tree.map(lambda leaf: np.zeros(leaf.shape), like)
    drop_if_stale(value_at, free_energy, point, (), first | grid.words)
    names = name_leaves(like, {*grid.sizes, *grid.coordinates})
    _check_size(list(grid.sizes.values()), like)

    tile, results = default_tile_size(jax.devices()[:1]), None
    with progress_bar(grid.size, shown=True) as bar:
        for start in range(0, grid.size, tile):
            count = min(tile, grid.size - start)
            numbers = grid.take(start + np.minimum(np.arange(tile), count - 1))
            found = _solve_tile(free_energy, initial, ranges, numbers, grid.words, solver)
            if results is None:
                results = jax.tree.map(lambda part: np.empty((grid.size, *part.shape[1:]), part.dtype), found)
            for column, part in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
                column[start : start + count] = np.asarray(part)[:count]
            bar.update(count)
    assert results is not None
    return tabulate(results, names, grid.sizes, grid.coordinates, solver)
