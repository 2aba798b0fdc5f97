"""Solving a range of a grid's points on this machine's devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import PLACE_SIZE, names_regime
from jaxreplica.sweeps.devices import default_devices, default_workers
from jaxreplica.sweeps.neighbours import Subgrid
from jaxreplica.sweeps.problem import Problem
from jaxreplica.sweeps.programs import compile_program
from jaxreplica.sweeps.scheduling import run_on_threads

Fields = dict[str, np.ndarray]
Receiver = Callable[[range, Fields], None]

_FARTHEST_ROOT = 0.1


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
        self._program = compile_program(problem.point_solver, tile_size, self.devices)
        self.round_size, self.chunk_size = self._program.round_size, self._program.round_size * self._program.rounds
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

    def run(self, runs: Sequence[range], receive: Receiver) -> None:
        """Solve runs of points on all the workers, and give each finished piece to `receive` on this thread."""
        run_on_threads(self, runs, self._workers, self.round_size, self.chunk_size, receive)

    def _solve_subgrid(self) -> np.ndarray:
        points = self._subgrid.points()
        places = np.empty((points.size, PLACE_SIZE))

        def solve(piece: range) -> np.ndarray:
            return self._solve(points[piece.start : piece.stop])

        def receive(piece: range, table: np.ndarray) -> None:
            places[piece.start : piece.stop] = table[-PLACE_SIZE:].T

        run_on_threads(solve, [range(points.size)], self._workers, self.round_size, self.chunk_size, receive)
        return places

    def _solve_run(self, run: range) -> np.ndarray:
        points = np.arange(run.start, run.stop)
        if self._places is None:
            return self._solve(points)
        hints = self._subgrid.interpolate(self._places, run)
        table = self._solve(points, hints)
        # A root far from its neighbours' may be another than the point's own start leads to.
        used = names_regime(hints[:, 0], np.rint(hints[:, 0]))
        if (again := used & ~(np.abs(table[-PLACE_SIZE:] - hints.T).max(axis=0) < _FARTHEST_ROOT)).any():
            table = table.copy()
            table[:, again] = self._solve(points[again])
        return table

    def _solve(self, points: np.ndarray, hints: np.ndarray | None = None) -> np.ndarray:
        """A row for each field and for each entry of the place, with a column for each point."""
        # Padding repeats the last point, which adds no Newton step to its tile.
        padded = np.minimum(np.arange(self.chunk_size), points.size - 1)
        hints = np.full((self.chunk_size, PLACE_SIZE), np.nan) if hints is None else hints.take(padded, axis=0)
        return self._program([*jax.tree.leaves(self._problem.inputs(points[padded])), hints], points.size)
