"""The compiled program of a sweep.

A *tile* is the points that one device solves in step under `vmap`. A *round* is a tile for each device, and a *chunk*
is the rounds of one call. The program's shapes are fixed and the number of rounds that it works through is an
argument, so one compilation serves every grid and a small grid pays only for the rounds it fills.

A CPU does best with tiles of one point in a *serial* program, which is all one kernel.
"""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreplica.numerics.serial import serially
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import PLACE_SIZE
from jaxreplica.sweeps import one_kernel
from jaxreplica.sweeps.compiling import lower, tile_options
from jaxreplica.sweeps.devices import default_tile_size, shrunk_tile_size
from jaxreplica.sweeps.problem import PointSolver

_POINTS_A_CHUNK = 4096  # for each device
_AXIS = "points"


class Program(NamedTuple):
    """A compiled `chunk_program`, and how many points and rounds it takes."""

    compiled: Any
    round_size: int
    rounds: int

    def __call__(self, leaves: Sequence[Any], size: int) -> np.ndarray:
        """A row for each field and entry of the place, at the first `size` points of leaves that fill a chunk."""
        count = -(-size // self.round_size)
        shaped = [np.asarray(leaf).reshape(self.rounds, self.round_size, *leaf.shape[1:]) for leaf in leaves]
        table = np.asarray(self.compiled(shaped, np.int32(count))[0])
        return np.moveaxis(table[:count], 1, 0).reshape(table.shape[1], -1)[:, :size]


def chunk_program(
    solve_point: PointSolver, tile: int, devices: Sequence[Any], *, serial: bool = False
) -> tuple[Any, tuple[Any, ...]]:
    """The jitted solve of a chunk, and the types of its arguments: leaves and hints by round, and a count."""

    def solve_row(leaves: list[jax.Array]) -> jax.Array:
        solution, place = solve_point(leaves[:-1], leaves[-1])
        assert place is not None
        return jnp.stack([*(getattr(solution, name).astype(jnp.float64) for name in FIELD_TYPES), *place])

    def solve_tile(leaves: list[jax.Array]) -> jax.Array:
        if not serial:
            return jax.vmap(solve_row, out_axes=1)(leaves)
        with serially():
            return solve_row([leaf[0] for leaf in leaves])[:, None]

    def solve_rounds(leaves: list[jax.Array], count: jax.Array) -> jax.Array:
        def fill(index: jax.Array, table: jax.Array) -> jax.Array:
            rows = solve_tile([jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False) for leaf in leaves])
            return jax.lax.dynamic_update_index_in_dim(table, rows, index, 0)

        return jax.lax.fori_loop(0, count, fill, jnp.zeros((_rounds(tile), len(FIELD_TYPES) + PLACE_SIZE, tile)))

    mesh, columns, whole = Mesh(np.array(devices), _AXIS), PartitionSpec(None, _AXIS), PartitionSpec()
    program = one_kernel.as_one_kernel(solve_rounds) if serial else lambda *given: (solve_rounds(*given),)
    if len(devices) > 1:
        # Each device runs loops of its own, so none waits for another's slowest point and nothing passes between them.
        results = (PartitionSpec(None, None, _AXIS), PartitionSpec(_AXIS))[: 1 + serial]
        program = jax.shard_map(program, mesh=mesh, in_specs=(columns, whole), out_specs=results, check_vma=False)
    leaves = [
        jax.ShapeDtypeStruct((_rounds(tile), tile * len(devices), *leaf.shape), leaf.dtype)
        for leaf in (*solve_point.leaves, jax.ShapeDtypeStruct((PLACE_SIZE,), np.float64))
    ]
    shardings = (NamedSharding(mesh, columns), NamedSharding(mesh, whole))
    return jax.jit(program, in_shardings=shardings), (leaves, jax.ShapeDtypeStruct((), np.int32))


def _rounds(tile: int) -> int:
    return max(1, _POINTS_A_CHUNK // tile)


def _serial(solve_point: PointSolver, devices: tuple[Any, ...]) -> Program | None:
    """The serial program, unless the devices or an operation of the model rule it out."""
    if one_kernel.is_offered(devices[0]):
        name = solve_point.name and f"serial {solve_point.name}"
        lowered = lower(*chunk_program(solve_point, 1, devices, serial=True), devices, name)
        if one_kernel.is_self_contained(lowered):
            with suppress(jax.errors.JaxRuntimeError):
                return Program(lowered.compile(one_kernel.OPTIONS), len(devices), _rounds(1))
    return None


def _tiled(solve_point: PointSolver, tile: int, devices: tuple[Any, ...]) -> Program:
    lowered = lower(*chunk_program(solve_point, tile, devices), devices, solve_point.name)
    return Program(lowered.compile(tile_options(devices[0])), tile * len(devices), _rounds(tile))


# Bounded, because a model's structure can hold a user's functions.
@functools.lru_cache(maxsize=32)
def compile_program(solve_point: PointSolver, tile: int | None, devices: tuple[Any, ...]) -> Program:
    """The program for this tile size, or else the one that suits the devices."""
    if tile in (None, 1) and (program := _serial(solve_point, devices)):
        return program
    if tile is not None:
        return _tiled(solve_point, tile, devices)
    tile = default_tile_size(devices, light=solve_point.is_light)
    program = _tiled(solve_point, tile, devices)
    while (smaller := shrunk_tile_size(tile, program.compiled, devices)) < tile:
        tile, program = smaller, _tiled(solve_point, smaller, devices)
    return program
