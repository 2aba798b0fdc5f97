"""Solving a range of a grid's points on this machine's devices.

A *tile* is the points that one device solves in step under `vmap`, few enough on a CPU to stay in its cache. A
*round* is a tile for each device, and a *chunk* is the rounds of one call to the compiled program. The program's
shapes are fixed and the number of rounds that it works through is an argument, so one compilation serves every grid
and a small grid pays only for the rounds it fills.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import PLACE_SIZE
from jaxreplica.sweeps.compiling import compile_program
from jaxreplica.sweeps.devices import default_devices, default_tile_size, default_workers, shrunk_tile_size
from jaxreplica.sweeps.neighbours import Subgrid
from jaxreplica.sweeps.problem import PointSolver, Problem

Fields = dict[str, np.ndarray]

_POINTS_A_CHUNK = 4096  # for each device
_FARTHEST_ROOT = 0.1
_AXIS = "points"


class Kernel:
    """A compiled problem. Any number of threads may call it at once.

    Attributes:
        devices: The devices that share each call.
        round_size: The fewest points that a call pays for.
        chunk_size: The most points that the devices solve without returning to the host.
    """

    def __init__(
        self,
        problem: Problem,
        tile_size: int | None = None,
        devices: Sequence[Any] | None = None,
        workers: int | None = None,
    ) -> None:
        self._problem, self.devices = problem, tuple(devices or default_devices())
        self._workers = workers or default_workers(self.devices)
        tile = tile_size or default_tile_size(self.devices, light=problem.point_solver.is_light)
        self._program = _compile(problem.point_solver, tile, self.devices)
        while tile_size is None and (smaller := shrunk_tile_size(tile, self._program, self.devices)) < tile:
            tile, self._program = smaller, _compile(problem.point_solver, smaller, self.devices)
        self.round_size = tile * len(self.devices)
        self.chunk_size = self.round_size * _rounds(tile)
        self._subgrid, self._places = Subgrid(problem.grid), None
        if self._subgrid.pays and not np.isinf(self._solve(np.zeros(1, int))[-1, 0]):
            self._places = self._solve_subgrid()

    def __call__(self, points: range) -> Fields:
        """Every field of the solution at these consecutive points, as flat arrays on the host."""
        tables = [self._solve_run(points[at : at + self.chunk_size]) for at in range(0, len(points), self.chunk_size)]
        table = tables[0] if len(tables) == 1 else np.concatenate(tables, axis=1)
        return {
            name: row.astype(kind, copy=False) for (name, kind), row in zip(FIELD_TYPES.items(), table, strict=False)
        }

    def _solve_subgrid(self) -> np.ndarray:
        points, workers = self._subgrid.points(), self._workers
        count = workers * max(2, -(-points.size // (workers * self.chunk_size)))
        size = self.round_size * -(-points.size // (count * self.round_size))
        pool = ThreadPoolExecutor(workers, thread_name_prefix="jaxreplica")
        try:
            pieces = (points[at : at + size] for at in range(0, points.size, size))
            return np.concatenate(list(pool.map(lambda piece: self._solve(piece)[-PLACE_SIZE:].T.copy(), pieces)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _solve_run(self, run: range) -> np.ndarray:
        points = np.arange(run.start, run.stop)
        if self._places is None:
            return self._solve(points)
        hints = self._subgrid.interpolate(self._places, run)
        table = self._solve(points, hints)
        # A root far from its neighbours' may be another than the point's own start leads to.
        used = np.abs(hints[:, 0] - np.rint(hints[:, 0])) < 1e-9
        if (again := used & ~(np.abs(table[-PLACE_SIZE:] - hints.T).max(axis=0) < _FARTHEST_ROOT)).any():
            table = table.copy()
            table[:, again] = self._solve(points[again])
        return table

    def _solve(self, points: np.ndarray, hints: np.ndarray | None = None) -> np.ndarray:
        """A row for each field and for each entry of the place, with a column for each point."""
        # Padding repeats the last point, which adds no Newton step to its tile.
        padded = np.minimum(np.arange(self.chunk_size), points.size - 1)
        hints = np.full((self.chunk_size, PLACE_SIZE), np.nan) if hints is None else hints.take(padded, axis=0)
        leaves = [*jax.tree.leaves(self._problem.inputs(points[padded])), hints]
        rows, count = (self.chunk_size // self.round_size, self.round_size), -(-points.size // self.round_size)
        table = self._program([np.asarray(leaf).reshape(*rows, *leaf.shape[1:]) for leaf in leaves], np.int32(count))
        return np.moveaxis(np.asarray(table)[:count], 1, 0).reshape(table.shape[1], -1)[:, : points.size]


def chunk_program(solve_point: PointSolver, tile: int, devices: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
    """The jitted solve of a chunk, and the types of its arguments: leaves and hints by round, and a count."""

    def solve_row(leaves: list[jax.Array]) -> jax.Array:
        solution, place = solve_point(leaves[:-1], leaves[-1])
        assert place is not None
        return jnp.stack([*(getattr(solution, name).astype(jnp.float64) for name in FIELD_TYPES), *place])

    def solve_rounds(leaves: list[jax.Array], count: jax.Array) -> jax.Array:
        def cut(index: Any) -> list[jax.Array]:
            return [jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False) for leaf in leaves]

        def fill(index: jax.Array, table: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(table, jax.vmap(solve_row, out_axes=1)(cut(index)), index, 0)

        return jax.lax.fori_loop(0, count, fill, jnp.zeros((_rounds(tile), len(FIELD_TYPES) + PLACE_SIZE, tile)))

    mesh, columns, whole = Mesh(np.array(devices), _AXIS), PartitionSpec(None, _AXIS), PartitionSpec()
    program = solve_rounds
    if len(devices) > 1:
        # Each device runs loops of its own, so none waits for another's slowest point and nothing passes between them.
        table = PartitionSpec(None, None, _AXIS)
        program = jax.shard_map(solve_rounds, mesh=mesh, in_specs=(columns, whole), out_specs=table, check_vma=False)
    leaves = [
        jax.ShapeDtypeStruct((_rounds(tile), tile * len(devices), *leaf.shape), leaf.dtype)
        for leaf in (*solve_point.leaves, jax.ShapeDtypeStruct((PLACE_SIZE,), np.float64))
    ]
    shardings = (NamedSharding(mesh, columns), NamedSharding(mesh, whole))
    return jax.jit(program, in_shardings=shardings), (leaves, jax.ShapeDtypeStruct((), np.int32))


def _rounds(tile: int) -> int:
    return max(1, _POINTS_A_CHUNK // tile)


# Bounded, because a model's structure can hold a user's functions.
@functools.lru_cache(maxsize=32)
def _compile(solve_point: PointSolver, tile: int, devices: tuple[Any, ...]) -> Any:
    program, arguments = chunk_program(solve_point, tile, devices)
    return compile_program(program, arguments, devices, solve_point.name)
