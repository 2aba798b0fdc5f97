"""Results in words: aligned columns for a terminal, and the line that says how a sweep went."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from jaxreplica.cli.flags import in_flags
from jaxreplica.models import PRESETS
from jaxreplica.plot.axes import APPROXIMATE, BROKEN
from jaxreplica.results.datasets import flat_values, runs
from jaxreplica.solver import Status

_LONGEST_IN_BRIEF = 200
_ROWS_AT_EACH_END = 10
_ROWS_AT_ONCE = 2**18
_NUMBER_WIDTH = len("-1.23457e-05")
_STATES = np.array([*(status.label for status in Status), BROKEN, APPROXIMATE], object)
_BROKEN, _APPROXIMATE = len(Status), len(Status) + 1
_ANSWERS = (Status.CONVERGED, Status.NO_SUCH_STUDENT)
_POINTS_AT_ONCE = 2**22


def table_lines(columns: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """A line of names, and then a line for each row. A status is ragged, and so belongs in the last column."""
    widths = [0 if name.endswith("status") else max(len(name), _NUMBER_WIDTH) for name in columns]
    for row in itertools.chain([columns], zip(*columns.values(), strict=True)):
        yield "  ".join(map(str.rjust, row, widths))


def cells(values: np.ndarray, style: str = ".6g") -> list[str]:
    """Values as a table shows them."""
    if values.dtype.kind == "f":
        return ["-" if math.isnan(value) else format(value, style) for value in values.tolist()]
    return [str(value).lower() for value in values.tolist()]


def _states(data: xr.Dataset, sizes: Mapping[Hashable, int], start: int, stop: int) -> np.ndarray:
    """For a run of points, the place in `_STATES` of each: its status, unless it converged and symmetry fails."""
    status, stable, steps = (
        flat_values(data.variables[name], sizes, start, stop) if name in data else usual
        for name, usual in (("status", 0), ("stable", True), ("rsb_steps", 0))
    )
    return np.where(status != Status.CONVERGED, status, np.where(steps > 0, _BROKEN, np.where(stable, 0, _APPROXIMATE)))


def states(data: xr.Dataset, sizes: Mapping[Hashable, int], start: int, stop: int) -> list[str]:
    """The last column of a table, for a run of points."""
    return _STATES[_states(data, sizes, start, stop)].tolist()


def grid_table(data: xr.Dataset, fields: Sequence[str], *, brief: bool = False) -> Iterator[str]:
    """The axes that vary, the fields and the status, one learning curve after another.

    Args:
        data: A result of `sweep`.
        fields: The variables to show. One with a dimension of its own has a row for each entry.
        brief: Whether to leave out the middle of a long table.
    """
    grid = sorted(data["status"].dims, key=lambda dim: dim in data["alpha"].dims)
    own = [dim for field in fields for dim in data[field].dims if dim not in grid]
    sizes = {dim: data.sizes[dim] for dim in (*grid, *own)}
    count = math.prod(sizes.values())
    cut = brief and count > _LONGEST_IN_BRIEF
    shown = [(0, _ROWS_AT_EACH_END), (count - _ROWS_AT_EACH_END, count)] if cut else [(0, count)]
    parts = [run for ends in shown for run in runs(*ends, _ROWS_AT_ONCE)]

    def column(name: Hashable) -> Iterator[str]:
        return (cell for run in parts for cell in cells(flat_values(data[name].variable, sizes, *run)))

    axes = [name for name, axis in data["status"].coords.items() if name != "alpha" and axis.ndim]
    columns = {str(name): column(name) for name in (*axes, "alpha", *own, *fields) if name != "status"}
    lines = table_lines(columns | {"status": (state for run in parts for state in states(data, sizes, *run))})
    if cut:
        yield from itertools.islice(lines, 1 + _ROWS_AT_EACH_END)
        yield f"... {count - 2 * _ROWS_AT_EACH_END:,} more rows; --format table or --format csv prints them all"
    yield from lines


def summarize(data: xr.Dataset) -> tuple[str, bool]:
    """One line that counts the points that failed or break symmetry and gives advice, and whether any failed."""
    size, sizes = data["status"].size, data["status"].sizes
    parts = runs(0, size, _POINTS_AT_ONCE)
    tally = np.sum([np.bincount(_states(data, sizes, *run), minlength=_STATES.size) for run in parts], axis=0).tolist()
    counts = {status: tally[status] for status in Status if tally[status]}
    failures = {status: count for status, count in counts.items() if status not in _ANSWERS}

    stability = f"{tally[_BROKEN] + tally[_APPROXIMATE]:,} with broken symmetry"
    if tally[_APPROXIMATE]:
        stability += f", of which {tally[_APPROXIMATE]:,} in the symmetric approximation"
    if not {"stable", "rsb_steps"} & set(data):
        stability = "stability not computed"
    line = f"{size:,} point{'s' * (size != 1)}: {sum(failures.values()):,} failed, {stability}."
    for status, count in counts.items():
        if status != Status.CONVERGED:
            line += f' {count:,} with status "{status.label}": {in_flags(status.advice).rstrip(".")}.'
    if (name := data.attrs.get("preset")) in PRESETS and (PRESETS[name].real_labels or "teacher_output" in data.coords):
        line += " The labels are real, so the errors are mean squares."
    return line, bool(failures)
