"""The dataset that a CSV's table and metadata describe. It is filled a few rows at a time, to spare memory."""

import math
import unicodedata
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica.storage import csv_cells
from jaxreplica.storage.csv_cells import AMBIGUOUS, METADATA_COLUMN, MISSING, ROW_COLUMN, UNKNOWN_NAME
from jaxreplica.storage.csv_table import Rows, Table
from jaxreplica.storage.header import decode_header

_LONGEST_CELL = 32_767  # in Excel
_AS_UTF_8 = "open the original as UTF-8, and save it as UTF-8"


def read_csv(path: Path) -> xr.Dataset:
    """Read what `write_csv` wrote. Rows may be in any order, and added columns are ignored."""
    table = Table.of(path)
    header = _read_header(table)
    count = math.prod(header["sizes"].values())
    if count > path.stat().st_size:
        raise ValueError(f"it is too short for the {count:,} rows that were written: it is truncated")
    marks = _DecimalMarks()
    numbers = _Column(ROW_COLUMN, {"type": "int64"}, table, header, marks)
    layouts = header["coordinates"] | header["fields"]
    variables = {name: _Variable(name, layout, table, header, marks) for name, layout in layouts.items()}
    if len({variable.place for variable in variables.values()}) < len(variables):
        raise ValueError("a column is missing or renamed, among some whose names differ only in case or punctuation")

    rows, seen, metadata = 0, np.zeros(count, bool), set()
    with closing(table.parts()) as parts:
        for part in parts:
            rows, metadata = rows + part.lines.size, metadata | _metadata(table, part)
            if metadata:
                _check_one(metadata)
            points = numbers.read(part) - 1
            inside = (points >= 0) & (points < count)
            fresh = inside & ~seen[np.where(inside, points, 0)] & ~pd.Index(points).duplicated()
            seen[points[fresh]] = True
            for variable in variables.values():
                variable.fill(points[fresh], Rows(part.cells[fresh], part.lines[fresh]))
    if rows != count:
        cause = "it is truncated, or rows were deleted" if rows < count else "rows were added"
        raise ValueError(f"it has {rows} rows where {count} were written: {cause}")
    if not seen.all():
        raise ValueError(f"no row has {ROW_COLUMN} {seen.argmin() + 1}: it is truncated, or that column was edited")
    marks.check()
    return xr.Dataset(
        {name: variables[name].finished() for name in header["fields"]},
        coords={name: variables[name].finished() for name in header["coordinates"]},
        attrs=header["attributes"],
    )


def _metadata(table: Table, part: Rows) -> set[str]:
    cells = {cell.strip("\x1a").strip() for cell in set(part.cells[:, table.place(METADATA_COLUMN)])}
    return {cell for cell in cells if cell.lower() not in MISSING}


def _check_one(metadata: set[str]) -> None:
    if len(metadata) != 1:
        raise ValueError(
            f"the column {METADATA_COLUMN!r} must have one filled cell, but has {'several' if metadata else 'none'}: "
            "the file is truncated, edited, or joined to another"
        )


def _read_header(table: Table) -> dict[str, Any]:
    """The header, wherever a sort has left it, once the file's text is seen to be as it was written."""
    with closing(table.parts()) as parts:
        metadata = next(filter(None, (_metadata(table, part) for part in parts)), set())
    _check_one(metadata)
    text = metadata.pop()
    if len(text) == _LONGEST_CELL and not text.endswith("}"):
        raise ValueError(f"a spreadsheet cut its metadata short at {_LONGEST_CELL:,} characters; use the original")
    if text.startswith("{\\"):
        raise ValueError("its quotation marks are escaped by backslashes; in R, use write.csv or qmethod = 'double'")
    header = decode_header(text)
    written, found = (header.get(key, "") for key in ("characters", "characters_as_text"))
    if unicodedata.normalize("NFC", written) != unicodedata.normalize("NFC", found):
        raise ValueError(f"a change of encoding turned {written[:20]!r} in its text into {found[:20]!r}; {_AS_UTF_8}")
    return decode_header(_with_plain_spaces(text, written))


def _with_plain_spaces(text: str, written: str | None) -> str:
    """Undo the no-break spaces that a copy through a web page brings, if the file was written without any."""
    return text if written is None or "\xa0" in written else text.replace("\xa0", " ")


def _fault(name: str, part: Rows, cells: np.ndarray, cell: str, cause: object) -> ValueError:
    return ValueError(f"line {part.lines[cells.tolist().index(cell)]}: {cell[:40]!r} in the column {name!r} {cause}")


class _DecimalMarks:
    """What a file's numbers show its decimal mark to be. That settles those, such as 1,234, which cannot tell."""

    def __init__(self) -> None:
        self._shown: set[str] = set()
        self._doubts: dict[str, ValueError] = {}

    def note(self, name: str, part: Rows, cells: np.ndarray) -> None:
        """Look at some cells of a column of numbers."""
        text = "".join(cells)
        for mark in (mark for mark in ".," if mark in text):
            if mark not in self._shown and any(mark in cell and not AMBIGUOUS.fullmatch(cell) for cell in cells):
                self._shown.add(mark)
            if mark not in self._doubts:
                short = dict.fromkeys([cell for cell in cells if len(cell) < 14])
                if doubt := next((cell for cell in short if mark in cell and AMBIGUOUS.fullmatch(cell)), None):
                    cause = "may mark decimals or thousands; use one decimal mark and no thousands separator"
                    self._doubts[mark] = _fault(name, part, cells, doubt, cause)

    def check(self) -> None:
        """Raise `ValueError` for a number that the whole file has not settled."""
        for mark, doubt in self._doubts.items():
            if (self._shown or {"."}) != {mark}:
                raise doubt


class _Column:
    """Turns the cells of one column into values."""

    def __init__(
        self, name: str, layout: dict[str, Any], table: Table, header: dict[str, Any], marks: _DecimalMarks
    ) -> None:
        self.name, self.layout, self.header, self.marks = name, layout, header, marks
        self.place, self.in_unicode = table.place(name, header["format_version"]), table.encoding.startswith("utf")
        self.type = np.dtype(layout.get("type", "float64"))
        self.held_as = np.dtype(object) if self.type.kind == "U" else self.type
        self.required = name in header["sizes"] and not layout.get("has_nan")
        self.repaired: ValueError | None = None

    def read(self, part: Rows) -> np.ndarray:
        """The values in these rows. An error names the line and the cell."""
        cells = part.cells[:, self.place]
        if self.type.kind in "fiu":
            self.marks.note(self.name, part, cells)
            with suppress(ValueError, OverflowError):  # unless they are all plain numbers
                return cells.astype(self.type)
        parse: Callable[[str], Any] = {
            "f": lambda cell: self._number(cell, part),
            "i": self._integer,
            "u": self._integer,
            "b": csv_cells.read_boolean,
        }.get(self.type.kind, self._text)
        values = dict.fromkeys(cells)
        for cell in values:
            try:
                values[cell] = parse(cell)
            except ValueError as error:
                raise _fault(self.name, part, cells, cell, error) from None
        return np.array([values[cell] for cell in cells], self.held_as)

    def _number(self, cell: str, part: Rows) -> float:
        if self.layout.get("minus_infinities") and UNKNOWN_NAME.fullmatch(cell):
            cause = "is a spreadsheet's error, and not only where -inf was written; replace each by its value"
            self.repaired = self.repaired or _fault(self.name, part, part.cells[:, self.place], cell, cause)
            return -np.inf
        return csv_cells.read_number(cell, required=self.required)

    def _integer(self, cell: str) -> int:
        return csv_cells.read_integer(cell, self.type, self.header["status_names"] if self.name == "status" else ())

    def _text(self, cell: str) -> Any:
        version = self.header["format_version"]
        if self.layout.get("has_nan") and cell.strip() in ("", "NA"):  # as text, both have an apostrophe
            return np.nan
        if not cell.strip():
            raise ValueError("has lost its text; if it was NA or null, read the file without taking those for missing")
        text, written = csv_cells.unescape(cell, version), self.header.get("characters")
        text = _with_plain_spaces(text, written)
        new = {character for character in text if not character.isascii()} - set(written or "")
        if "\ufffd" in new or (new and written is not None and not self.in_unicode):
            raise ValueError("has new characters in an encoding that cannot be told; save the file as UTF-8")
        return unicodedata.normalize("NFC", text) if new and version > 1 else text


class _Variable(_Column):
    """Gathers a column's values. The table repeats them along the dimensions that they lack, and repeats must agree."""

    def __init__(self, *column: Any) -> None:
        super().__init__(*column)
        self.sizes: dict[str, int] = self.header["sizes"]
        self.dims = self.layout.get("dims", list(self.sizes))
        self.shape = [self.sizes[dim] for dim in self.dims]
        self.values = np.empty(math.prod(self.shape), self.held_as)
        self.filled = np.zeros(self.values.size, bool) if len(self.dims) < len(self.sizes) else None

    def fill(self, points: np.ndarray, part: Rows) -> None:
        """Take the rows of these points, which have not come before."""
        found, places = self.read(part), np.zeros_like(points)
        indices = dict(zip(self.sizes, np.unravel_index(points, (*self.sizes.values(), 1)), strict=False))
        for dim in self.dims:
            places = places * self.sizes[dim] + indices[dim]
        if self.filled is None:
            self.values[places] = found
            return
        new = ~self.filled[places] & ~pd.Index(places).duplicated()
        self.values[places[new]], self.filled[places] = found[new], True
        kept = self.values[places]
        if (differs := (found != kept) & ((found == found) | (kept == kept))).any():
            raise ValueError(
                f"line {part.lines[differs][0]}: {self.name!r} is {found[differs].item(0)!r}, "
                f"but {kept[differs].item(0)!r} in another row that must share its value; was one of them edited?"
            )

    def finished(self) -> xr.Variable:
        """The variable, once every row has come."""
        if self.repaired and np.count_nonzero(self.values == -np.inf) != self.layout["minus_infinities"]:
            raise self.repaired
        values = self.values.astype(self.type, copy=False).reshape(self.shape)
        return xr.Variable(self.dims, values, self.layout.get("attributes"))
