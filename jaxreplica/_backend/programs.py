"""A function of one point, compiled for many, by one of three routes.

- *Serial*, for a CPU: XLA makes one function, which solves a point after another.
- *Kernel*, for a GPU: we print one kernel, in which a few threads solve each point.
- *Tiles*, for any device and any function: the points of a tile move in step under `vmap`.

A *chunk* is the points of one call. Their number is an argument, so one compilation serves every grid.
"""

import itertools
import math
import mmap
import queue
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreplica._backend import serial
from jaxreplica._backend.collector import paused_collector
from jaxreplica._backend.compiling import accepted, cpu_options, remembered
from jaxreplica._backend.control import CPU_KERNEL, tracing_for
from jaxreplica._backend.devices import core_count, default_tile_size, shrunk_tile_size
from jaxreplica._backend.disk_cache import kept, kept_program, tracing_key
from jaxreplica._backend.kernels import Launcher, launch, launcher_type, text_of
from jaxreplica._backend.printing import UnprintableError

_POINTS_A_CHUNK, _BYTES_A_CHUNK = 2**12, 2**22  # for each device. The bytes are those of the points' own inputs.
_POINTS_A_LAUNCH, _BYTES_A_LAUNCH = 2**18, 2**26
_POINTS_TO_FILL_A_CARD = 2**16
_CALLS_A_DEVICE = 4  # one is solved while the others are copied
# Handing a piece to a thread costs as much as some fifty light points, so light pieces are longer at both ends.
FEWEST_LIGHT_POINTS, _MOST_LIGHT_POINTS = 256, 2**15
_LEAST_MAPPED = 2**18  # bytes
_AXIS = "points"


class Rows(Protocol):
    """A function of a point's position in its chunk, and of tables that the points share. Equal ones compute the same.

    Attributes:
        name: Words that say all about it, or None.
        results: The shape and type of each of its results.
        point_bytes: What a point adds to the tables.
        is_light: Whether a point is quickly solved.
        scans: Whether it may repeat, for each point, much work that is the same for all.
    """

    @property
    def name(self) -> str | None: ...
    @property
    def results(self) -> Sequence[jax.ShapeDtypeStruct]: ...
    @property
    def point_bytes(self) -> int: ...
    @property
    def is_light(self) -> bool: ...
    @property
    def scans(self) -> bool: ...

    def tables(self, chunk: int) -> Sequence[jax.ShapeDtypeStruct]:
        """The longest tables that a chunk of this size needs."""
        ...

    def __call__(self, position: jax.Array, *tables: jax.Array) -> Sequence[jax.Array]: ...

    def __hash__(self) -> int: ...


def packed(results: Sequence[jax.Array]) -> jax.Array:
    """A point's results in one vector of floats."""
    return jnp.concatenate([jnp.ravel(one).astype(jnp.float64) for one in results])


def unpacked(entries: Any, kinds: Sequence[jax.ShapeDtypeStruct]) -> list[Any]:
    """The results that are `packed` along the last axis, for NumPy or JAX."""
    edges = itertools.pairwise(itertools.accumulate((kind.size for kind in kinds), initial=0))
    return [
        entries[..., start:stop].reshape(*entries.shape[:-1], *kind.shape) if kind.shape else entries[..., start]
        for (start, stop), kind in zip(edges, kinds, strict=True)
    ]


def _padded(table: np.ndarray, length: int, dtype: np.dtype) -> np.ndarray:
    """The table with zeros after it. Mapped zeros take no memory, and are so aligned that XLA reads them in place."""
    shape = (length, *table.shape[1:])
    if (size := math.prod(shape) * dtype.itemsize) < _LEAST_MAPPED:
        padded = np.zeros(shape, dtype)
    else:
        padded = np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)
    padded[: len(table)] = table
    return padded


def _on_each(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), _AXIS), PartitionSpec())


class XlaProgram:
    """A compiled `chunk_program`. Any number of threads may call it at once.

    Attributes:
        unit: The fewest points that a call pays for.
        chunk: The most points of a call.
        attributes: The route, for the results to name.
        on_cores: Whether it takes the host's own cores.
        is_light: That of its rows.
    """

    def __init__(self, rows: Rows, compiled: Any, devices: tuple[Any, ...], note: str | None) -> None:
        self.compiled, self._devices = compiled, devices
        _, rounds, self.unit = compiled.out_info[0].shape
        self.chunk = (rounds - 1) * self.unit
        self.attributes = {"route": "serial" if len(compiled.out_info) > 1 else "tiles"}
        self.attributes |= {} if note is None else {"route_note": note}
        self.on_cores, self.is_light, self._results = devices[0].platform == "cpu", rows.is_light, rows.results
        self._types: Sequence[Any] = rows.tables(self.chunk)
        self._blanks: dict[int, Any] = {}

    @property
    def workers(self) -> int:
        """How many threads keep the devices busy."""
        return max(1, core_count() // len(self._devices)) if self.on_cores else 2

    def piece_sizes(self, points: int, *, may_be_long: bool) -> tuple[int, int]:
        """The unit and the greatest length of the pieces in which threads should take so many points."""
        if not self.is_light:
            return self.unit, self.chunk
        return self.unit * -(-FEWEST_LIGHT_POINTS // self.unit), max(self.chunk, _MOST_LIGHT_POINTS * may_be_long)

    def length_for(self, rows: int) -> int:
        """The length to which a table of so many of a chunk's points is padded."""
        return self.chunk

    def put(self, place: int, table: np.ndarray) -> Any:
        """The table with this number, in the form in which calls take it."""
        if not len(table) and place in self._blanks:
            return self._blanks[place]
        ready = _padded(table, self._types[place].shape[0], self._types[place].dtype)
        if len(self._devices) > 1 or not self.on_cores:
            ready = jax.device_put(ready, _on_each(self._devices))
        return ready if len(table) else self._blanks.setdefault(place, ready)

    def __call__(self, tables: Sequence[Any], count: int, targets: Sequence[np.ndarray | None]) -> None:
        """Write each result of the first `count` points into its target, if it has one."""
        found = np.asarray(self.compiled(list(tables), np.int32(count))[0])
        results = unpacked(found.reshape(len(found), -1)[:, :count].T, self._results)
        for result, target in zip(results, targets, strict=True):
            if target is not None:
                target[:] = result


class KernelProgram:
    """A printed kernel, with the attributes and methods of `XlaProgram`. A call takes the first device that is free.

    The kernel serves any length. The trivial XLA programs that launch it are compiled for each power of two.
    """

    def __init__(self, rows: Rows, devices: tuple[Any, ...]) -> None:
        kind = launcher_type(devices[0])
        self.chunk = min(_POINTS_A_LAUNCH, _power_above(_BYTES_A_LAUNCH // rows.point_bytes))
        self.unit, self.workers = min(self.chunk, _POINTS_TO_FILL_A_CARD), _CALLS_A_DEVICE * len(devices)
        self.attributes, self.on_cores, self.is_light = {"route": "kernel"}, False, rows.is_light
        self._types, self._devices = rows.tables(self.chunk), devices

        def printed() -> bytes:
            return text_of(rows, self._types).encode()

        self.text = (kept("kernel", (rows.name, tracing_key()), printed) if rows.name else printed()).decode()
        self._launcher: Launcher = remembered(kind, self.text)
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for device in devices:
            self._launcher.prepare(device)
        for turn in range(self.workers):
            self._free.put(turn % len(devices))

        def solve(size: int, tables: Sequence[jax.Array], count: jax.Array) -> list[jax.Array]:
            results = [jax.ShapeDtypeStruct((size, *one.shape), one.dtype) for one in rows.results]
            return launch(self._launcher, count, tables, results)

        self._solve = [jax.jit(solve, static_argnums=0, in_shardings=_on_each([one])) for one in devices]

    def piece_sizes(self, points: int, *, may_be_long: bool) -> tuple[int, int]:
        return min(self.unit, -(-points // len(self._devices))), self.chunk

    def length_for(self, rows: int) -> int:
        return min(self.chunk, _power_above(rows, step=4))

    def put(self, place: int, table: np.ndarray) -> Any:
        longest, dtype = self._types[place].shape[0], self._types[place].dtype
        ready = _padded(table, min(longest, _power_above(len(table), step=4)), dtype)
        # A short table travels with each call, which costs less than a transfer of its own.
        return [
            ready if ready.nbytes <= 2**15 else jax.device_put(ready, _on_each([device])) for device in self._devices
        ]

    def __call__(self, tables: Sequence[Any], count: int, targets: Sequence[np.ndarray | None]) -> None:
        turn = self._free.get()
        try:
            found = self._solve[turn](_power_above(count), [table[turn] for table in tables], np.int64(count))
            wanted = [(result, target) for result, target in zip(found, targets, strict=True) if target is not None]
            self._launcher.fetch(*zip(*wanted, strict=True))
        finally:
            self._free.put(turn)


Program = XlaProgram | KernelProgram


def _power_above(least: int, step: int = 1) -> int:
    """The least power of 2**step that is no less, and at least 16."""
    return 1 << step * -(-max(least - 1, 15).bit_length() // step)


def chunk_program(rows: Rows, tile: int, devices: Sequence[Any], *, one_point: bool = False) -> tuple[Any, tuple]:
    """The jitted solve of a chunk, and the types of its arguments: the tables and a count.

    It works in rounds of a tile for each device, and gives floats by entry, round and point.
    """
    rounds, unit = max(1, min(_POINTS_A_CHUNK, _BYTES_A_CHUNK // rows.point_bytes) // tile), tile * len(devices)
    entries = sum(kind.size for kind in rows.results)

    def solve_rounds(tables: list[jax.Array], count: jax.Array, own: jax.Array | int = 0) -> jax.Array:
        def row(position: jax.Array) -> jax.Array:
            # Padding repeats the last point, which adds no Newton step to its tile.
            return packed(rows(jnp.minimum(position, count - 1).astype(jnp.int64), *tables))

        def fill(index: jax.Array, table: jax.Array) -> jax.Array:
            if one_point:
                with tracing_for(CPU_KERNEL):
                    found = row(index * unit + own)[:, None]
            else:
                found = jax.vmap(row, out_axes=1)(index * unit + own * tile + jnp.arange(tile))
            return jax.lax.dynamic_update_index_in_dim(table, found, index, 1)

        # With a spare round, the results of one point do not all fall on one set of a CPU's cache.
        return jax.lax.fori_loop(0, -(-count // unit), fill, jnp.zeros((entries, rounds + 1, tile)))

    mesh, whole = Mesh(np.array(devices), _AXIS), PartitionSpec()
    program = on_one = serial.as_one_function(solve_rounds) if one_point else lambda *given: (solve_rounds(*given),)
    if len(devices) > 1:
        # Each device runs loops of its own, so none waits for another's slowest point and nothing passes between them.
        program = jax.shard_map(
            lambda *given: on_one(*given, jax.lax.axis_index(_AXIS)),
            mesh=mesh,
            in_specs=whole,
            out_specs=(PartitionSpec(None, None, _AXIS), PartitionSpec(_AXIS))[: 1 + one_point],
            check_vma=False,
        )
    types = (list(rows.tables(rounds * unit)), jax.ShapeDtypeStruct((), np.int32))
    return jax.jit(program, in_shardings=_on_each(devices)), types


@paused_collector()
def _lower(rows: Rows, tile: int, devices: tuple[Any, ...], *, one_point: bool = False) -> Any:
    program, arguments = chunk_program(rows, tile, devices, one_point=one_point)
    return program.lower(*arguments)


def _compile(rows: Rows, tile: int | None, largest: int, devices: tuple[Any, ...]) -> Any:
    if tile in (None, 1) and serial.is_offered(devices[0]):
        lowered = _lower(rows, 1, devices, one_point=True)
        if serial.is_self_contained(lowered):
            # No words name a user's code, but the text of a program without callbacks says all that it does.
            options, name = serial.options(devices[0], hoisting=rows.scans), None if rows.name else lowered.as_text()
            with suppress(jax.errors.JaxRuntimeError):
                return kept_program(lambda: lowered.compile(options), name, devices)
    # The solver's barriers must outlast fusion, and XLA cannot make one function of a loop that has any.
    skipped = ("cse_barrier_expander", "small-while-loop-hoisting")
    options = accepted(cpu_options(*skipped), devices[0]) if devices[0].platform == "cpu" else {}
    size = tile or min(largest, default_tile_size(devices, light=rows.is_light, point_bytes=rows.point_bytes))
    while True:
        compiled = _lower(rows, size, devices).compile(options)
        if tile or (smaller := shrunk_tile_size(size, compiled, devices)) == size:
            return compiled
        size = smaller


def _xla_program(rows: Rows, tile: int | None, largest: int, devices: tuple[Any, ...], note: str | None) -> XlaProgram:
    name = rows.name and repr((rows.name, tile, largest))
    compiled = kept_program(lambda: _compile(rows, tile, largest, devices), name, devices)
    return XlaProgram(rows, compiled, devices, note)


def _kernel_program(rows: Rows, devices: tuple[Any, ...]) -> KernelProgram | str:
    try:
        return KernelProgram(rows, devices)
    except UnprintableError as error:
        return f"a kernel cannot hold {error}"


def usual_route(device: Any, *, kernel: bool) -> str:
    """The route on this device of a function that every route can take."""
    with suppress(UnprintableError):
        if kernel and launcher_type(device)(""):
            return "kernel"
    return "serial" if serial.is_offered(device) else "tiles"


def compile_program(rows: Rows, points: int, devices: tuple[Any, ...], *, tile: int | None, kernel: bool) -> Program:
    """The program for a grid of so many points. A `tile` size overrules the choice of the `kernel`."""
    found = remembered(_kernel_program, rows, devices) if kernel and tile is None else None
    if isinstance(found, KernelProgram):
        return found
    largest = default_tile_size(devices)
    if tile is None and devices[0].platform != "cpu":
        # A tile costs nearly the same however few of its points count. Sizes are few, as each needs a compilation.
        largest = min(largest, _power_above(max(256, -(-points // len(devices))), step=4))
    return remembered(_xla_program, rows, tile, largest, devices, found)
