"""The dataset that a CSV's table and metadata describe."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.storage.csv_cells import METADATA_COLUMN, ROW_COLUMN, decimal_mark, parser
from jaxreplica.storage.csv_table import Table, read_table
from jaxreplica.storage.header import decode_header


def read_csv(path: Path) -> xr.Dataset:
    """Read what `write_csv` wrote. Rows may be in any order, and added columns are ignored."""
    table = read_table(path)
    metadata = {cell.strip() for cell in table.cells(METADATA_COLUMN)} - {""}
    if len(metadata) != 1:
        raise ValueError(
            f"the column {METADATA_COLUMN!r} must have one filled cell, but has {len(metadata)}: "
            "the file is truncated, edited, or joined to another"
        )
    header = decode_header(metadata.pop())
    sizes = header["sizes"]
    layouts = header["coordinates"] | header["fields"]
    types = {name: np.dtype(layout.get("type", "float64")) for name, layout in layouts.items()}
    mark = decimal_mark(cell for name in types if types[name].kind == "f" for cell in table.cells(name))
    order = _order_of_rows(table, math.prod(sizes.values()), mark)
    lines = np.array(table.lines)[order].reshape(tuple(sizes.values()))

    def variable(name: str) -> xr.Variable:
        names = header["status_names"] if name == "status" else ()
        values = table.values(name, parser(types[name], mark, names=names, required=name in header["coordinates"]))
        column = xr.Variable(tuple(sizes), np.array(values, dtype=types[name])[order].reshape(lines.shape))
        return _without_repeats(name, column, layouts[name], lines)

    return xr.Dataset(
        {name: variable(name) for name in header["fields"]},
        coords={name: variable(name) for name in header["coordinates"]},
        attrs=header["attributes"],
    )


def _order_of_rows(table: Table, count: int, mark: str | None) -> np.ndarray:
    """The permutation that puts the rows back as they were written."""
    if len(table.rows) != count:
        cause = "it is truncated, or rows were deleted" if len(table.rows) < count else "rows were added"
        raise ValueError(f"it has {len(table.rows)} rows where {count} were written: {cause}")
    numbers = np.array(table.values(ROW_COLUMN, parser(np.dtype(np.int64), mark)))
    if (missing := np.setdiff1d(np.arange(1, count + 1), numbers)).size:
        raise ValueError(f"no row has {ROW_COLUMN} {missing[0]}: the file is truncated, or that column was edited")
    return np.argsort(numbers)


def _without_repeats(name: str, column: xr.Variable, layout: dict[str, Any], lines: np.ndarray) -> xr.Variable:
    """Drop the dimensions along which the table only repeats a variable, once the repeats are seen to agree."""
    dims = layout.get("dims", column.dims)
    kept = column.isel({dim: 0 for dim in column.dims if dim not in dims})
    expected, found = kept.set_dims(dict(column.sizes)).values, column.values
    differs = (found != expected) & ((found == found) | (expected == expected))
    if differs.any():
        raise ValueError(
            f"line {lines[differs][0]}: {name!r} is {found[differs][0]}, but {expected[differs][0]} in another row "
            "that must share its value; was one of them edited?"
        )
    return xr.Variable(dims, kept.transpose(*dims).values.copy(), layout.get("attributes"))
