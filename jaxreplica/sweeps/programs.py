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

from jaxreplica._backend.collector import paused_collector
from jaxreplica._backend.targets import CPU_KERNEL, tracing_for
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import PLACE_SIZE
from jaxreplica.sweeps import one_kernel
from jaxreplica.sweeps.cpu_options import cpu_options, try_compiling
from jaxreplica.sweeps.devices import default_tile_size, shrunk_tile_size
from jaxreplica.sweeps.keeping import kept
from jaxreplica.sweeps.problem import PointSolver

_POINTS_A_CHUNK = 4096  # for each device
_BYTES_A_CHUNK = 2**22  # of inputs, as each point has a copy of a model's arrays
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
    rounds = max(1, min(_POINTS_A_CHUNK, _BYTES_A_CHUNK // solve_point.point_bytes) // tile)

    def solve_row(leaves: list[jax.Array]) -> jax.Array:
        solution, place = solve_point(leaves[:-1], leaves[-1])
        assert place is not None
        return jnp.stack([*(getattr(solution, name).astype(jnp.float64) for name in FIELD_TYPES), *place])

    def solve_tile(leaves: list[jax.Array]) -> jax.Array:
        if not serial:
            return jax.vmap(solve_row, out_axes=1)(leaves)
        with tracing_for(CPU_KERNEL):
            return solve_row([leaf[0] for leaf in leaves])[:, None]

    def solve_rounds(leaves: list[jax.Array], count: jax.Array) -> jax.Array:
        def fill(index: jax.Array, table: jax.Array) -> jax.Array:
            rows = solve_tile([jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False) for leaf in leaves])
            return jax.lax.dynamic_update_index_in_dim(table, rows, index, 0)

        return jax.lax.fori_loop(0, count, fill, jnp.zeros((rounds, len(FIELD_TYPES) + PLACE_SIZE, tile)))

    mesh, columns, whole = Mesh(np.array(devices), _AXIS), PartitionSpec(None, _AXIS), PartitionSpec()
    program = one_kernel.as_one_kernel(solve_rounds) if serial else lambda *given: (solve_rounds(*given),)
    if len(devices) > 1:
        # Each device runs loops of its own, so none waits for another's slowest point and nothing passes between them.
        results = (PartitionSpec(None, None, _AXIS), PartitionSpec(_AXIS))[: 1 + serial]
        program = jax.shard_map(program, mesh=mesh, in_specs=(columns, whole), out_specs=results, check_vma=False)
    leaves = [
        jax.ShapeDtypeStruct((rounds, tile * len(devices), *leaf.shape), leaf.dtype)
        for leaf in (*solve_point.leaves, jax.ShapeDtypeStruct((PLACE_SIZE,), np.float64))
    ]
    shardings = (NamedSharding(mesh, columns), NamedSharding(mesh, whole))
    return jax.jit(program, in_shardings=shardings), (leaves, jax.ShapeDtypeStruct((), np.int32))


@paused_collector()
def _lower(solve_point: PointSolver, tile: int, devices: tuple[Any, ...], *, serial: bool = False) -> Any:
    program, arguments = chunk_program(solve_point, tile, devices, serial=serial)
    return program.lower(*arguments)


@functools.cache
def _tile_options(device: Any) -> dict[str, Any]:
    """The options that suit the device, if this version of XLA still takes them."""
    if device.platform != "cpu":
        return {}
    # The solver's barriers must outlast fusion, and XLA cannot make one kernel of a loop that has any.
    options = cpu_options("cse_barrier_expander", "small-while-loop-hoisting")
    return options if try_compiling(lambda x: jax.lax.optimization_barrier(x + 1) * 2, options, device) else {}


def _compile(solve_point: PointSolver, tile: int | None, devices: tuple[Any, ...]) -> Any:
    if tile in (None, 1) and one_kernel.is_offered(devices[0]):
        lowered = _lower(solve_point, 1, devices, serial=True)
        if one_kernel.is_self_contained(lowered):
            with suppress(jax.errors.JaxRuntimeError):
                return lowered.compile(one_kernel.options(hoisting=not solve_point.is_preset))
    size = tile or default_tile_size(devices, light=solve_point.is_light, point_bytes=solve_point.point_bytes)
    while True:
        compiled = _lower(solve_point, size, devices).compile(_tile_options(devices[0]))
        if tile or (smaller := shrunk_tile_size(size, compiled, devices)) == size:
            return compiled
        size = smaller


# Bounded, because a model's structure can hold a user's functions.
@functools.lru_cache(maxsize=32)
def compile_program(solve_point: PointSolver, tile: int | None, devices: tuple[Any, ...]) -> Program:
    """The program for this tile size. Without one it is serial if it can be, and else has tiles that fit."""
    name = solve_point.name and repr((solve_point.name, tile, default_tile_size(devices)))
    compiled = kept(lambda: _compile(solve_point, tile, devices), name, devices)
    rounds, _, round_size = compiled.out_info[0].shape
    return Program(compiled, round_size, rounds)
