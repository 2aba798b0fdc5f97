"""A dataset as one plain table: a line of names, then a row for each point."""

import csv
import math
from typing import Any, TextIO

import xarray as xr

from jaxreplica.solver import Status
from jaxreplica.storage.blocks import flat_values
from jaxreplica.storage.csv_cells import METADATA_COLUMN, ROW_COLUMN, escape, spell
from jaxreplica.storage.header import encode_header

_ROWS_AT_ONCE = 10_000


def write_csv(data: xr.Dataset, stream: TextIO) -> None:
    """Write coordinates, fields, the row's number and, in the first row alone, the metadata.

    The metadata sits in a cell, not in comment lines, so that any CSV reader takes the file as it is and a
    spreadsheet keeps it intact. The row numbers let `load` undo a sort and notice a lost row.
    """
    sizes = dict(data.sizes)
    count = math.prod(sizes.values())
    if count == 0:
        raise ValueError("a CSV cannot hold a dataset with no points; save it as NetCDF (.nc)")
    header = encode_header(
        data,
        sizes=sizes,
        coordinates={name: _layout(name, data.variables[name], data) for name in data.coords},
        fields={name: _layout(name, data.variables[name], data) for name in data.data_vars},
    )
    columns = {name: data.variables[name] for name in (*data.coords, *data.data_vars)}
    names = {"status": [status.label for status in Status]}

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([*(escape(str(name)) for name in columns), ROW_COLUMN, METADATA_COLUMN])
    for start in range(0, count, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, count)
        cells = [
            spell(flat_values(column, sizes, start, stop), names.get(str(name), ())) for name, column in columns.items()
        ]
        metadata = [header if row == 0 else "" for row in range(start, stop)]
        writer.writerows(zip(*cells, range(start + 1, stop + 1), metadata, strict=True))


def _layout(name: object, variable: xr.Variable, data: xr.Dataset) -> dict[str, Any]:
    """What the table does not show of a variable. Floats over every dimension, with no attributes, need nothing."""
    if not isinstance(name, str) or name in (ROW_COLUMN, METADATA_COLUMN):
        raise ValueError(f"a CSV column cannot be called {name!r}; rename it")
    kind = variable.dtype.kind
    text = kind == "U" or (kind == "O" and all(isinstance(item, str) for item in variable.values.flat))
    if not text and kind not in "fiub":
        raise ValueError(f"a CSV holds real numbers, booleans and text, but {name} is of type {variable.dtype}")
    layout = {"dims": variable.dims, "type": "str" if text else variable.dtype.name, "attributes": variable.attrs}
    usual = {"dims": tuple(data.sizes), "type": "float64", "attributes": {}}
    return {key: value for key, value in layout.items() if value != usual[key]}
