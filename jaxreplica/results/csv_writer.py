"""A dataset as one plain table, with a line of names and a row for each point, and how its cells are spelt."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, TextIO

import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica.numerics.status import Status
from jaxreplica.results.datasets import flat_values, runs
from jaxreplica.results.metadata import as_json, encode_header

ROW_COLUMN = "jaxreplica_row"
METADATA_COLUMN = "jaxreplica_metadata"
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing"}
"""How pandas, R and spreadsheets write that a cell has no value, in small letters."""
BOOLEANS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}
# Words that other programs would turn into a value, and write back in another way.
_KEYWORDS = {*MISSING, *BOOLEANS, "t", "f", "inf", "infinity"}
_DATE = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s./-]*\d[\d\s,./-]*", re.IGNORECASE)
# A spreadsheet that expects semicolons or tabs starts a cell after each, even between our quotation marks.
_INNER_FORMULA = r"""(?=[ "]*['=+@-])"""
_NEEDS_QUOTES = re.compile('[,;\t|"\r\n\v\f\x1c-\x1e\x85\u2028\u2029]')
_MOST_ENTRIES = 1000
_ROWS_AT_ONCE = 10_000
# Variables over different dimensions are repeated along the others. Past both of these, that is a mistake.
_MANY_ROWS, _MANY_REPEATS = 10**6, 100


def _escape(text: str) -> str:
    """Put an apostrophe before text that another program could take for a formula or a value, or could trim."""
    safe = text[:1].isalpha() and text == text.strip() and text.lower() not in _KEYWORDS and not _DATE.fullmatch(text)
    text = re.sub(f"([;\t]){_INNER_FORMULA}", r"\1'", text)
    return text if safe else f"'{text}"


def unescape(cell: str, version: int) -> str:
    """Undo `escape`, as that version of the format did it."""
    text = cell.lstrip()[1:] if cell.lstrip().startswith("'") else cell.strip()
    return text if version == 1 else re.sub(f"([;\t])'{_INNER_FORMULA}", r"\1", text)


def _quote(cell: str) -> str:
    """Keep a cell whole, whichever separators and line ends a reader knows."""
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _spell(values: np.ndarray, names: Sequence[str] = ()) -> list[str]:
    """The cells of a column. Floats keep every digit, and integer codes with `names` become words."""
    items: list[Any] = values.tolist()
    if values.dtype.kind in "UO":
        cells = {item: _quote(_escape(item)) for item in set(items) if isinstance(item, str)}
        return [cells.get(item, "") for item in items]
    if values.dtype.kind == "b":
        return ["true" if item else "false" for item in items]
    if names and values.dtype.kind in "iu":
        return [str(names[item]) if 0 <= item < len(names) else str(item) for item in items]
    return list(map(repr, items))


def write_csv(data: xr.Dataset, stream: TextIO) -> None:
    """Write coordinates, fields, the row's number and, in the first row alone, the metadata.

    The metadata sits in a cell, not in comment lines, so that any CSV reader takes the file as it is and a
    spreadsheet keeps it intact. The row numbers let `load` undo a sort and notice a lost row.
    """
    data, spread = _spread(data)
    sizes = dict(data.sizes)
    count = math.prod(sizes.values())
    columns = {name: data.variables[name] for name in (*data.coords, *data.data_vars)}
    if count == 0:
        raise ValueError("a CSV cannot hold a dataset with no points; save it as NetCDF (.nc)")
    if count > max(_MANY_ROWS, _MANY_REPEATS * sum(column.size for column in columns.values())):
        raise ValueError(f"a CSV would repeat these variables over {count:,} rows; save them as NetCDF (.nc)")
    metadata = _metadata(data, spread)
    names = {"status": [status.label for status in Status]}

    stream.write(",".join([*(_quote(_escape(str(name))) for name in columns), ROW_COLUMN, METADATA_COLUMN]) + "\n")
    for run in runs(0, count, _ROWS_AT_ONCE):
        cells = [_spell(flat_values(column, sizes, *run), names.get(str(name), ())) for name, column in columns.items()]
        ends = [f"{row + 1},{'' if row else metadata}\n" for row in range(*run)]
        stream.writelines(map(",".join, zip(*cells, ends, strict=True)))


def entry_name(name: Hashable, place: Sequence[int]) -> str:
    """The column for one entry of a field that has dimensions of its own."""
    return f"{name}{list(place)}".replace(", ", "][")


def _spread(data: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """A point keeps to one row: a short dimension that `status` lacks, and that has no labels, is spread over columns.

    Also what the header needs to gather them again.
    """
    labelled = {dim for name in (*data.coords, *{"status"} & set(data)) for dim in data.variables[name].dims}
    fields, spread = {}, {}
    for name, field in data.data_vars.variables.items():
        own = {dim: size for dim, size in field.sizes.items() if dim not in labelled}
        places = list(np.ndindex(*own.values())) if 0 < math.prod(own.values()) <= _MOST_ENTRIES else []
        names = [entry_name(name, place) for place in places]
        if "status" in data and own and names and not set(names) & set(data.variables):
            spread[name] = {"dims": field.dims, "own": own, "attributes": as_json(field.attrs, f"{name}.attrs")}
            for entry, place in zip(names, places, strict=True):
                fields[entry] = field.isel(dict(zip(own, place, strict=True))).copy(deep=False)
                fields[entry].attrs = {}
        else:
            fields[name] = field
    return (xr.Dataset(fields, data.coords, data.attrs) if spread else data), spread


def _metadata(data: xr.Dataset, spread: dict[str, Any]) -> str:
    """The header's cell. It is ASCII, but for one copy of each other character that the table holds."""
    header = encode_header(
        attributes=as_json(data.attrs),
        sizes=dict(data.sizes),
        coordinates={name: _layout(str(name), data.variables[name], data) for name in data.coords},
        fields={name: _layout(str(name), data.variables[name], data) for name in data.data_vars},
        **({"spread": spread} if spread else {}),
        characters=(characters := _characters(data)),
    )
    # Whatever a change of encoding does to the text, it does to the second copy, which `load` compares with the first.
    header = header.replace(";", r"\u003b").removesuffix("}") + f',"characters_as_text":"{characters}"}}'
    return _quote(header)


def _characters(data: xr.Dataset) -> str:
    """The characters beyond ASCII in the names and the text."""
    found = set("".join(map(str, data.variables)))
    for variable in data.variables.values():
        if variable.dtype.kind in "UO":
            found.update(*map(str, set(variable.values.ravel().tolist())))
    if "\0" in found:
        raise ValueError("a CSV cannot hold the character NUL; remove it from the text")
    return "".join(sorted(character for character in found if not character.isascii()))


def _layout(name: str, variable: xr.Variable, data: xr.Dataset) -> dict[str, Any]:
    """What the table does not show of a variable. Floats over every dimension, with no attributes, need nothing."""
    if name in (ROW_COLUMN, METADATA_COLUMN) or set(name) & set("\r\n"):
        raise ValueError(f"a CSV column cannot be called {name!r}; rename it")
    kind = variable.dtype.kind
    if kind not in "fiubUO" or variable.dtype.char == "g":
        raise ValueError(
            f"a CSV holds real numbers, booleans and text, but {name} is of type {variable.dtype}; "
            "convert it, or save as NetCDF (.nc)"
        )
    layout = {
        "dims": variable.dims,
        "type": "str" if kind == "U" else variable.dtype.name,
        "attributes": as_json(variable.attrs, f"{name}.attrs"),
        "has_nan": (kind == "O" or name in data.dims) and bool(pd.isna(variable.values).any()),
        "minus_infinities": _minus_infinities(variable) if kind == "f" else 0,
    }
    usual = {"dims": tuple(data.sizes), "type": "float64"}
    return {key: value for key, value in layout.items() if (value != usual[key] if key in usual else value)}


def _minus_infinities(variable: xr.Variable) -> int:
    return sum(int(np.isneginf(flat_values(variable, variable.sizes, *run)).sum()) for run in runs(0, variable.size))
