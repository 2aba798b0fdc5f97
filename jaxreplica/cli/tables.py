"""Results in words: aligned columns for a terminal, and the line that says how a sweep went."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from jaxreplica.cli.flags import in_flags
from jaxreplica.models import PRESETS
from jaxreplica.results import flat_values
from jaxreplica.solver import Status

_LONGEST_IN_BRIEF = 200
_ROWS_AT_EACH_END = 10
_ROWS_AT_ONCE = 2**18
_NUMBER_WIDTH = len("-1.23457e-05")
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


def states(status: np.ndarray, stable: np.ndarray | bool = True) -> list[str]:
    """Each status in words, unless the point converged and is not stable."""
    words = np.array([*(known.label for known in Status), "unstable"], object)
    return words[np.where((status == Status.CONVERGED) & np.logical_not(stable), -1, status)].tolist()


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
    runs = [run for first, last in shown for run in itertools.pairwise([*range(first, last, _ROWS_AT_ONCE), last])]

    def column(spell: Callable[..., list[str]], *names: Hashable) -> Iterator[str]:
        for run in runs:
            yield from spell(*(flat_values(data[name].variable, sizes, *run) for name in names))

    axes = [name for name, axis in data["status"].coords.items() if name != "alpha" and axis.ndim]
    columns = {str(name): column(cells, name) for name in (*axes, "alpha", *own, *fields) if name != "status"}
    lines = table_lines(columns | {"status": column(states, "status", *{"stable"} & set(data))})
    if cut:
        yield from itertools.islice(lines, 1 + _ROWS_AT_EACH_END)
        yield f"... {count - 2 * _ROWS_AT_EACH_END:,} more rows; --format table or --format csv prints them all"
    yield from lines


def summarize(data: xr.Dataset) -> tuple[str, bool]:
    """One line that counts failed and unstable points and gives advice, and whether any point failed."""
    size, sizes = data["status"].size, data["status"].sizes
    tally, unstable = Counter(), 0
    for start in range(0, size, _POINTS_AT_ONCE):
        stop = min(start + _POINTS_AT_ONCE, size)
        codes = flat_values(data.variables["status"], sizes, start, stop)
        tally.update({status: np.count_nonzero(codes == status) for status in Status})
        if "stable" in data:
            stable = flat_values(data.variables["stable"], sizes, start, stop)
            unstable += np.count_nonzero((codes == Status.CONVERGED) & ~stable)
    counts = +tally
    failures = {status: count for status, count in counts.items() if status not in _ANSWERS}

    stability = f"{unstable:,} unstable" if "stable" in data else "stability not computed"
    line = f"{size:,} point{'s' * (size != 1)}: {sum(failures.values()):,} failed, {stability}."
    for status, count in counts.items():
        if status != Status.CONVERGED:
            line += f' {count:,} with status "{status.label}": {in_flags(status.advice).rstrip(".")}.'
    if (name := data.attrs.get("preset")) in PRESETS and PRESETS[name].real_labels:
        line += " The labels are real, so the errors are mean squares."
    return line, bool(failures)
