"""The cells of a CSV by column, whichever encoding, separator and padding a spreadsheet gave it."""

import codecs
import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxreplica.storage.csv_cells import METADATA_COLUMN, ROW_COLUMN, unescape


@dataclass(frozen=True)
class Table:
    """The rows below the line of names, without blank ones, and the line of the file on which each ends."""

    names: list[str]
    rows: list[list[str]]
    lines: list[int]

    def cells(self, name: str) -> list[str]:
        """One column as text. Its name may have changed case, or had spaces put for underscores."""
        places = [place for place, found in enumerate(self.names) if found == name]
        places = places or [place for place, found in enumerate(self.names) if _loosely(found) == _loosely(name)]
        if len(places) != 1:
            raise ValueError(f"the column {name!r} {'appears twice' if places else 'is missing'}")
        return [row[places[0]] if places[0] < len(row) else "" for row in self.rows]

    def values(self, name: str, parse: Callable[[str], object]) -> list[object]:
        """One column parsed, with the line and the cell in any error."""
        values = []
        for line, cell in zip(self.lines, self.cells(name), strict=True):
            try:
                values.append(parse(cell))
            except ValueError as error:
                raise ValueError(f"line {line}: {cell[:40]!r} in the column {name!r} {error}") from None
        return values


def read_table(path: Path) -> Table:
    """Find the line of names, and with it the separator, and read what follows."""
    stream = io.StringIO(_decode(path.read_bytes()), newline="")
    for first_line, line in enumerate(stream, start=1):  # noqa: B007
        if METADATA_COLUMN in _loosely(line):
            break
    else:
        raise ValueError(f"it has no column {METADATA_COLUMN!r}: jaxreplica did not write it, or it is truncated")
    for separator in ",;\t|":
        names = [unescape(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        if METADATA_COLUMN in map(_loosely, names):
            break
    else:
        raise ValueError("its columns are not split by commas, semicolons or tabs; import it as comma-separated")

    table = Table(names, [], [])
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                table.rows.append(row)
                table.lines.append(first_line + reader.line_num)
    except csv.Error as error:
        raise ValueError(f"a quotation mark before line {first_line + reader.line_num} is never closed") from error
    for number, row, place in zip(table.lines, table.rows, table.cells(ROW_COLUMN), strict=True):
        if any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"line {number} has more cells than there are columns; are decimal commas unquoted?")
        if not place.strip():
            raise ValueError(f"line {number} has no {ROW_COLUMN}: the file is truncated, or the line was added")
    return table


def _decode(content: bytes) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("it is a spreadsheet's workbook; export it as CSV")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig").removesuffix("\x1a")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
