"""Solving a range of a grid's points on this machine's devices.

The host sends the axes and the subgrid's roots once, and then only the number of each chunk's first point. It copies
each result once, to where the dataset wants it.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreplica._backend.devices import default_devices
from jaxreplica._backend.programs import Program, compile_program
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import PLACE_SIZE
from jaxreplica.sweeps.grid import Grid
from jaxreplica.sweeps.grid_solver import GridSolver
from jaxreplica.sweeps.problem import Problem
from jaxreplica.sweeps.scheduling import run_on_threads
from jaxreplica.sweeps.warm_starts import NO_STARTS, Subgrid

Fields = dict[str, np.ndarray]
Receiver = Callable[[range, Fields], None]
Room = Callable[[range], Fields | None]

# Handing a piece to a thread costs as much as some fifty light points, so light pieces are longer at both ends.
_FEWEST_LIGHT_POINTS, _MOST_LIGHT_POINTS = 256, 2**15


class Settings(NamedTuple):
    """How to solve: the size of a tile, whether to print a kernel, and the devices and threads if not the defaults."""

    tile_size: int | None = None
    kernel: bool = False
    devices: Sequence[Any] | None = None
    workers: int | None = None


class _Feed:
    """The tables of one grid, as `GridSolver` reads them."""

    def __init__(self, program: Program, problem: Problem, grid: Grid, starts: Sequence[np.ndarray]) -> None:
        self._program, self._sources = program, problem.sources
        self._starts = [program.put(1 + place, table) for place, table in enumerate(starts)]
        self._spans = [grid.spanned_by(source.keywords) for source in self._sources]
        self._places = list(itertools.accumulate(problem.point_solver.sources, initial=1 + len(starts)))
        # A source with more rows than a chunk has points is sent piecemeal.
        sizes = [part.size for part, _ in self._spans]
        self._whole = {k: self._tables(k, range(size)) for k, size in enumerate(sizes) if size <= program.chunk}

    def _tables(self, k: int, rows: range) -> list[Any]:
        source, (part, _) = self._sources[k], self._spans[k]
        points = np.arange(rows.start % part.size, rows.start % part.size + len(rows))
        points[points >= part.size] -= part.size
        if source.traces:
            points = np.pad(points, (0, self._program.length_for(len(rows)) - len(rows)), mode="edge")
        leaves = source.leaves(part.take(points), len(points))
        return [self._program.put(place, leaf[: len(rows)]) for place, leaf in enumerate(leaves, self._places[k])]

    def solve(self, points: range, targets: Sequence[np.ndarray | None]) -> None:
        """Write each result of these points into its target, if it has one."""
        for at in range(0, len(points), self._program.chunk):
            chunk = points[at : at + self._program.chunk]
            cursor, tables = [chunk.start], list(self._starts)
            for k, (part, divisor) in enumerate(self._spans):
                rows = range(part.size) if k in self._whole else range(chunk[0] // divisor, chunk[-1] // divisor + 1)
                cursor += [divisor, rows.start, part.size]
                tables += self._whole[k] if k in self._whole else self._tables(k, rows)
            parts = [None if target is None else target[at : at + len(chunk)] for target in targets]
            self._program([self._program.put(0, np.array(cursor)), *tables], len(chunk), parts)


class Runner:
    """A compiled problem. Any number of threads may call it at once.

    Attributes:
        devices: The devices that share the work.
        program: What runs on them.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self.devices = problem, tuple(settings.devices or default_devices())
        rows = GridSolver(problem.point_solver, problem.fields)
        self.program = compile_program(
            rows, problem.grid.size, self.devices, tile=settings.tile_size, kernel=settings.kernel
        )
        self._workers = settings.workers
        self._is_light = rows.is_light
        self._feed = _Feed(self.program, problem, problem.grid, self._starts())

    def __call__(self, points: range, into: Fields | None = None) -> Fields:
        """The fields at these consecutive points, as flat arrays on the host: those of `into`, or new ones."""
        fields = into or {name: np.empty(len(points), FIELD_TYPES[name]) for name in self._problem.fields}
        self._feed.solve(points, [*fields.values(), *[None] * PLACE_SIZE])
        return fields

    def run(self, runs: Sequence[range], room: Room, receive: Receiver) -> None:
        """Solve runs of points on all the workers, and give each finished piece to `receive` on this thread."""
        in_place = room(range(0)) is not None
        self._on_threads(lambda piece: self(piece, room(piece)), runs, receive, in_place=in_place)

    def _on_threads(
        self, solve: Callable[[range], Any], runs: Sequence[range], receive: Callable[..., None], *, in_place: bool
    ) -> None:
        """Pieces that are solved `in_place` take no memory of their own, and so may be long."""

        def work(piece: range) -> Any:
            with jax.enable_x64(True):  # the caller may have it only as a context, which is a thread's own
                return solve(piece)

        unit, most = self.program.unit, self.program.chunk
        if self.program.attributes["route"] == "kernel":
            unit = min(unit, -(-sum(map(len, runs)) // len(self.devices)))
        elif self._is_light:
            unit, most = unit * -(-_FEWEST_LIGHT_POINTS // unit), max(most, _MOST_LIGHT_POINTS * in_place)
        if self._is_light and len(runs) == 1 and len(runs[0]) <= _FEWEST_LIGHT_POINTS:
            receive(runs[0], solve(runs[0]))  # starting a thread would take longer
        else:
            run_on_threads(work, runs, self._workers or self.program.workers, unit, most, receive)

    def _starts(self) -> Sequence[np.ndarray]:
        """The tables of the warm starts. A model whose states compete has none, as each point must try all starts."""
        if (subgrid := Subgrid.of(self._problem.grid)) is None:
            return NO_STARTS
        feed = _Feed(self.program, self._problem, subgrid.grid, NO_STARTS)
        places, unwanted = np.empty((PLACE_SIZE, subgrid.grid.size)), [None] * len(self._problem.fields)

        def solve(piece: range) -> None:
            feed.solve(piece, [*unwanted, *places[:, piece.start : piece.stop]])

        solve(range(1))
        if np.isinf(places[0, 0]):
            return NO_STARTS
        self._on_threads(solve, [range(subgrid.grid.size)], lambda *_: None, in_place=True)
        return subgrid.tables(places, on_host=self.program.on_cores)
