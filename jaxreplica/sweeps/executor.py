"""Solving many points fast.

A *tile* is a few points solved in step under `vmap`, few enough on a CPU to stay in its cache. A *chunk* is the
tiles of one call to the compiled program. The program's shapes are fixed and the number of tiles that it works
through is an argument, so one compilation serves every grid and a small grid pays only for the tiles it fills.
"""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreplica.models import Model
from jaxreplica.solver import Solution, Solver, solve
from jaxreplica.sweeps.families import Family
from jaxreplica.sweeps.grid import Grid
from jaxreplica.sweeps.options import SweepOptions
from jaxreplica.sweeps.progress import progress_bar
from jaxreplica.sweeps.resources import core_count

FIELDS = tuple(field.name for field in dataclasses.fields(Solution))

_POINTS_A_CHUNK = 4096
# Several chunks for each worker, so that none idles while another finishes a slow stretch of the grid.
_CHUNKS_A_WORKER = 4


def default_tile_size() -> int:
    """How many points are solved in step on the default device."""
    return 64 if jax.default_backend() == "cpu" else 16_384


def solve_grid(family: Family, grid: Grid, options: SweepOptions) -> dict[str, np.ndarray]:
    """Every field of the solution at every point, as flat arrays on the host."""
    tile = options.tile_size or default_tile_size()
    workers = options.workers or (core_count() if jax.default_backend() == "cpu" else 2)
    most_tiles = max(1, _POINTS_A_CHUNK // tile)
    step = tile * min(most_tiles, max(1, grid.size // (tile * workers * _CHUNKS_A_WORKER)))
    offsets = np.arange(most_tiles * tile)

    def inputs(start: int, stop: int) -> tuple[Any, np.ndarray]:
        # Padding repeats the last point, which adds no Newton step to its tile.
        values = grid.take(np.minimum(start + offsets, stop - 1))
        return family.prepare(values), values["alpha"]

    leaves, structure = jax.tree.flatten(inputs(0, 1))
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    program = _compile(family.build, structure, shapes, tile, options.branch, options.solver)
    results = {name: np.empty(grid.size, getattr(program.out_info, name).dtype) for name in FIELDS}

    def solve_chunk(start: int) -> int:
        stop = min(start + step, grid.size)
        solution = program(jax.tree.leaves(inputs(start, stop)), np.int32(-((start - stop) // tile)))
        for name, result in results.items():
            result[start:stop] = np.asarray(getattr(solution, name))[: stop - start]
        return stop - start

    pool = ThreadPoolExecutor(workers, thread_name_prefix="jaxreplica")
    try:
        with progress_bar(grid.size, shown=options.progress) as bar:
            for count in pool.map(solve_chunk, range(0, grid.size, step)):
                bar.update(count)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


# Bounded, because a model's structure can hold a user's functions.
@functools.lru_cache(maxsize=32)
def _compile(
    build: Callable[[Any], Model],
    structure: Any,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
    tile: int,
    branch: str,
    solver: Solver,
) -> Any:
    @jax.jit
    @jax.vmap
    def solve_tile(leaves: list[jax.Array]) -> Solution:
        prepared, alpha = jax.tree.unflatten(structure, leaves)
        return solve(build(prepared), alpha, branch=branch, solver=solver)

    def solve_tiles(leaves: list[jax.Array], count: jax.Array) -> Solution:
        def cut(start: Any) -> list[jax.Array]:
            return [jax.lax.dynamic_slice_in_dim(leaf, start, tile) for leaf in leaves]

        def fill(index: jax.Array, chunk: Solution) -> Solution:
            paste = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * tile, axis=0)
            return jax.tree.map(paste, chunk, solve_tile(cut(index * tile)))

        # `solve_tile` is jitted so that this look at its types and the loop share one trace.
        blank = jax.tree.map(lambda field: jnp.zeros(len(leaves[0]), field.dtype), solve_tile.eval_shape(cut(0)))
        return jax.lax.fori_loop(0, count, fill, blank)

    return jax.jit(solve_tiles).lower(list(shapes), np.int32(0)).compile()
