"""A dataset as aligned columns for a terminal."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import xarray as xr

from jaxreplica.results import flat_values
from jaxreplica.solver import Status

_LONGEST_IN_BRIEF = 200
_ROWS_AT_EACH_END = 10
_ROWS_AT_ONCE = 2**18
_NUMBER_WIDTH = len("-1.23457e-05")


def table_lines(data: xr.Dataset, fields: Sequence[str], *, brief: bool = False) -> Iterator[str]:
    """The axes that vary, the fields and the status, one learning curve after another.

    Args:
        data: A result of `sweep`.
        fields: The variables to show.
        brief: Whether to leave out the middle of a long table.
    """
    sizes = {dim: data.sizes[dim] for dim in sorted(data.sizes, key=lambda dim: dim in data["alpha"].dims)}
    count = math.prod(sizes.values())
    axes = [str(name) for name in data.coords if name != "alpha" and data[name].ndim]
    names = [*axes, "alpha", *(field for field in fields if field != "status")]
    columns = {name: data[name].variable for name in (*names, "status", "stable") if name in data}
    widths = [max(len(name), _NUMBER_WIDTH) for name in names]

    def line(cells: Sequence[str], last: str) -> str:
        return "  ".join([*(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)), last])

    def rows(first: int, last: int) -> Iterator[str]:
        for start in range(first, last, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, last)
            part = {name: flat_values(column, sizes, start, stop) for name, column in columns.items()}
            states = map(_state, part["status"].tolist(), part["stable"].tolist() if "stable" in part else repeat(True))
            yield from map(line, zip(*(_cells(part[name]) for name in names), strict=True), states)

    yield line(names, "status")
    if brief and count > _LONGEST_IN_BRIEF:
        yield from rows(0, _ROWS_AT_EACH_END)
        yield f"... {count - 2 * _ROWS_AT_EACH_END:,} more rows; --format table or --format csv prints them all"
        yield from rows(count - _ROWS_AT_EACH_END, count)
    else:
        yield from rows(0, count)


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":
        return ["-" if math.isnan(value) else f"{value:.6g}" for value in values.tolist()]
    return [str(value).lower() for value in values.tolist()]


def _state(status: int, stable: bool) -> str:
    return "unstable" if status == Status.CONVERGED and not stable else Status(status).label
