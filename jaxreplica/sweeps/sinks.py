"""Where solved points go: arrays in memory, or a Zarr store. Pieces may arrive in any order."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xarray as xr

from jaxreplica.numerics.status import flag_attributes
from jaxreplica.results import StoreWriter, load
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.sweeps.fingerprint import model_fingerprint
from jaxreplica.sweeps.grid import Grid
from jaxreplica.sweeps.problem import Problem
from jaxreplica.sweeps.runner import Fields


class Sink(Protocol):
    """Collects a sweep's results."""

    def missing(self) -> list[range]:
        """The runs of points to solve."""
        ...

    def room(self, points: range) -> Fields | None:
        """Arrays to solve these points into, if that spares a copy. Any thread may ask."""
        ...

    def put(self, points: range, fields: Fields) -> None:
        """Take the results of a piece of one of those runs."""
        ...

    def dataset(self, route: dict[str, str]) -> xr.Dataset:
        """The results, once every point has been put, with the attributes of the route that solved the last ones."""
        ...


class MemorySink:
    """Keeps the results as NumPy arrays."""

    def __init__(self, problem: Problem, attributes: dict[str, Any]) -> None:
        self._grid, self._attributes = problem.grid, attributes
        self._fields = {name: np.empty(problem.grid.size, FIELD_TYPES[name]) for name in problem.fields}

    def missing(self) -> list[range]:
        return [range(self._grid.size)]

    def room(self, points: range) -> Fields:
        return {name: values[points.start : points.stop] for name, values in self._fields.items()}

    def put(self, points: range, fields: Fields) -> None:
        for name, values in self._fields.items():
            if fields[name].base is not values:
                values[points.start : points.stop] = fields[name]

    def dataset(self, route: dict[str, str]) -> xr.Dataset:
        shape = tuple(self._grid.sizes.values())
        fields = {name: values.reshape(shape) for name, values in self._fields.items()}
        return _labelled(fields, self._grid, self._attributes | route)


class StoreSink:
    """Holds each block of a store until its last piece has come, and then writes it."""

    def __init__(self, path: Path, problem: Problem, attributes: dict[str, Any]) -> None:
        shape = tuple(problem.grid.sizes.values())
        blanks = {name: np.broadcast_to(np.zeros((), FIELD_TYPES[name]), shape) for name in problem.fields}
        identity = {
            "model": model_fingerprint(problem),
            "branch": problem.branch,
            "solver": json.dumps(dataclasses.asdict(problem.solver)),
        }
        self._path, self._attributes = path, attributes
        self._writer = StoreWriter(path, _labelled(blanks, problem.grid, attributes), identity)
        self._open: dict[int, Fields] = {}
        self._awaited = np.diff(self._writer.edges)

    def missing(self) -> list[range]:
        turns = np.flatnonzero(np.diff(~self._writer.finished, prepend=False, append=False))
        return [range(start, stop) for start, stop in self._writer.edges[turns].reshape(-1, 2).tolist()]

    def room(self, points: range) -> None:
        return None

    def put(self, points: range, fields: Fields) -> None:
        edges = self._writer.edges
        first, last = np.searchsorted(edges, [points[0], points[-1]], side="right") - 1
        for block in range(first, last + 1):
            offset, end = edges[block : block + 2]
            start, stop = max(offset, points.start), min(end, points.stop)
            if block not in self._open:
                self._open[block] = _empty_like(fields, end - offset)
            for name, values in self._open[block].items():
                values[start - offset : stop - offset] = fields[name][start - points.start : stop - points.start]
            self._awaited[block] -= stop - start
            if not self._awaited[block]:
                self._writer.write(block, self._open.pop(block))

    def dataset(self, route: dict[str, str]) -> xr.Dataset:
        if route:
            self._writer.annotate(route)
        return load(self._path).assign_attrs(self._attributes)


def _empty_like(fields: Fields, size: int) -> Fields:
    return {name: np.empty(size, values.dtype) for name, values in fields.items()}


def _labelled(fields: Fields, grid: Grid, attributes: dict[str, Any]) -> xr.Dataset:
    flags = {"status": flag_attributes(fields["status"].dtype)}
    variables = {name: (tuple(grid.sizes), values, flags.get(name)) for name, values in fields.items()}
    return xr.Dataset(variables, coords=grid.coordinates, attrs=attributes)
