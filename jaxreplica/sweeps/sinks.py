"""Where solved points go: arrays in memory, or a Zarr store. Pieces may arrive in any order."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xarray as xr

from jaxreplica.results import StoreWriter, load, make_dataset
from jaxreplica.sweeps.problem import AbstractProblem, Fields


class Sink(Protocol):
    """Collects a sweep's results.

    Attributes:
        arrays: Those of the whole grid, if points may be solved straight into them.
    """

    @property
    def arrays(self) -> Fields | None: ...

    def missing(self) -> list[range]:
        """The runs of points to solve."""
        ...

    def put(self, points: range, fields: Fields) -> None:
        """Take the results of a piece of one of those runs."""
        ...

    def dataset(self, route: dict[str, str]) -> xr.Dataset:
        """The results, once every point has been put, with the attributes of the route that solved the last ones."""
        ...


class MemorySink:
    """Keeps the results as NumPy arrays."""

    def __init__(self, problem: AbstractProblem, attributes: dict[str, Any]) -> None:
        self._problem, self._attributes = problem, attributes
        self.arrays = problem.empty(problem.grid.size)

    def missing(self) -> list[range]:
        return [range(self._problem.grid.size)]

    def put(self, points: range, fields: Fields) -> None:
        for name, values in self.arrays.items():
            if fields[name].base is not values:
                values[points.start : points.stop] = fields[name]

    def dataset(self, route: dict[str, str]) -> xr.Dataset:
        data = _labelled(self.arrays, self._problem, self._attributes)
        data.attrs |= route
        return data


class StoreSink:
    """Holds each block of a store until its last piece has come, and then writes it."""

    arrays = None

    def __init__(self, path: Path, problem: AbstractProblem, attributes: dict[str, Any]) -> None:
        fingerprint, has_callback = problem.fingerprint
        if has_callback and path.is_dir() and any(path.iterdir()):
            raise ValueError(
                f"{path} is left alone: this model runs a callback, so nothing can show that it is the one stored. "
                "Read a finished store with load; else name another store, or delete this one"
            )
        blanks = {
            name: np.broadcast_to(one, (problem.grid.size, *one.shape[1:])) for name, one in problem.empty(1).items()
        }
        template = _labelled(blanks, problem, attributes)
        self._path, self._problem, self._attributes = path, problem, template.attrs
        identity = {"model": fingerprint, **problem.identity, "solver": template.attrs["solver"]}
        self._writer = StoreWriter(path, template, identity)
        self._open: dict[int, Fields] = {}
        self._awaited = np.diff(self._writer.edges)

    def missing(self) -> list[range]:
        turns = np.flatnonzero(np.diff(~self._writer.finished, prepend=False, append=False))
        return [range(start, stop) for start, stop in self._writer.edges[turns].reshape(-1, 2).tolist()]

    def put(self, points: range, fields: Fields) -> None:
        edges = self._writer.edges
        first, last = np.searchsorted(edges, [points[0], points[-1]], side="right") - 1
        for block in range(first, last + 1):
            offset, end = edges[block : block + 2]
            start, stop = max(offset, points.start), min(end, points.stop)
            if block not in self._open:
                self._open[block] = self._problem.empty(end - offset)
            for name, values in self._open[block].items():
                values[start - offset : stop - offset] = fields[name][start - points.start : stop - points.start]
            self._awaited[block] -= stop - start
            if not self._awaited[block]:
                self._writer.write(block, self._open.pop(block))

    def dataset(self, route: dict[str, str]) -> xr.Dataset:
        if route:
            self._writer.annotate(route)
        return load(self._path).assign_attrs(self._attributes)


def _labelled(fields: Fields, problem: AbstractProblem, attributes: dict[str, Any]) -> xr.Dataset:
    grid = problem.grid
    return make_dataset(
        fields, grid.sizes, coords=grid.coordinates, attrs=attributes, solver=problem.solver, own_dims=problem.own_dims
    )
