"""Solving a range of a grid's points on this machine's devices.

A *tile* is the points that one device solves in step under `vmap`, few enough on a CPU to stay in its cache. A
*round* is a tile for each device, and a *chunk* is the rounds of one call to the compiled program. The program's
shapes are fixed and the number of rounds that it works through is an argument, so one compilation serves every grid
and a small grid pays only for the rounds it fills.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.sweeps.devices import default_devices, default_tile_size, shrunk_tile_size
from jaxreplica.sweeps.problem import PointSolver, Problem

Fields = dict[str, np.ndarray]

_POINTS_A_CHUNK = 4096  # for each device
_AXIS = "points"


class Kernel:
    """A compiled problem. Any number of threads may call it at once.

    Attributes:
        devices: The devices that share each call.
        round_size: The fewest points that a call pays for.
        chunk_size: The most points that the devices solve without returning to the host.
    """

    def __init__(self, problem: Problem, tile_size: int | None = None, devices: Sequence[Any] | None = None) -> None:
        self._problem, self.devices = problem, tuple(devices or default_devices())
        tile = tile_size or default_tile_size(self.devices)
        self._program = _compile(problem.point_solver, tile, self.devices)
        while tile_size is None and (smaller := shrunk_tile_size(tile, self._program, self.devices)) < tile:
            tile, self._program = smaller, _compile(problem.point_solver, smaller, self.devices)
        self.round_size = tile * len(self.devices)
        self.chunk_size = self.round_size * _rounds(tile)

    def __call__(self, points: range) -> Fields:
        """Every field of the solution at these consecutive points, as flat arrays on the host."""
        chunks = [self._solve(points[at : at + self.chunk_size]) for at in range(0, len(points), self.chunk_size)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _solve(self, points: range) -> Fields:
        # Padding repeats the last point, which adds no Newton step to its tile.
        padded = np.minimum(points.start + np.arange(self.chunk_size), points[-1])
        leaves = jax.tree.leaves(self._problem.inputs(padded))
        rows = (self.chunk_size // self.round_size, self.round_size)
        table = self._program(
            [np.asarray(leaf).reshape(*rows, *leaf.shape[1:]) for leaf in leaves],
            np.int32(-(-len(points) // self.round_size)),
        )
        columns = np.moveaxis(np.asarray(table), 1, 0)
        return {
            name: column.astype(kind).ravel()[: len(points)]
            for (name, kind), column in zip(FIELD_TYPES.items(), columns, strict=True)
        }


def chunk_program(solve_point: PointSolver, tile: int, devices: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
    """The jitted solve of a chunk, and the types of its arguments: leaves with a row for each round, and a count."""

    def solve_row(leaves: list[jax.Array]) -> jax.Array:
        solution = solve_point(leaves)
        return jnp.stack([getattr(solution, name).astype(jnp.float64) for name in FIELD_TYPES])

    def solve_rounds(leaves: list[jax.Array], count: jax.Array) -> jax.Array:
        def cut(index: Any) -> list[jax.Array]:
            return [jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False) for leaf in leaves]

        def fill(index: jax.Array, table: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(table, jax.vmap(solve_row, out_axes=1)(cut(index)), index, 0)

        return jax.lax.fori_loop(0, count, fill, jnp.zeros((_rounds(tile), len(FIELD_TYPES), tile)))

    mesh, columns, whole = Mesh(np.array(devices), _AXIS), PartitionSpec(None, _AXIS), PartitionSpec()
    program = solve_rounds
    if len(devices) > 1:
        # Each device runs loops of its own, so none waits for another's slowest point and nothing passes between them.
        table = PartitionSpec(None, None, _AXIS)
        program = jax.shard_map(solve_rounds, mesh=mesh, in_specs=(columns, whole), out_specs=table, check_vma=False)
    leaves = [
        jax.ShapeDtypeStruct((_rounds(tile), tile * len(devices), *leaf.shape), leaf.dtype)
        for leaf in solve_point.leaves
    ]
    shardings = (NamedSharding(mesh, columns), NamedSharding(mesh, whole))
    return jax.jit(program, in_shardings=shardings), (leaves, jax.ShapeDtypeStruct((), np.int32))


def _rounds(tile: int) -> int:
    return max(1, _POINTS_A_CHUNK // tile)


# Bounded, because a model's structure can hold a user's functions.
@functools.lru_cache(maxsize=32)
def _compile(solve_point: PointSolver, tile: int, devices: tuple[Any, ...]) -> Any:
    program, arguments = chunk_program(solve_point, tile, devices)
    return program.lower(*arguments).compile()
