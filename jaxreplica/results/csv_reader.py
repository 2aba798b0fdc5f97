"""The dataset in a CSV, whichever encoding, separator and padding another program gave it.

It is filled a few rows at a time, to spare memory.
"""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica.results.csv_writer import BOOLEANS, METADATA_COLUMN, MISSING, ROW_COLUMN, entry_name, unescape
from jaxreplica.results.metadata import decode_header

# Only a title or a label shows the encoding, which is too little to tell the code pages of one byte apart. Latin-1
# takes any bytes, so that a title in any of them does no harm. The header tells whether the labels came out right.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_SAMPLE_BYTES = 2**22
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 1000
_SPARE_COLUMNS = 8
_CELLS_AT_ONCE = 2**17
_TOO_WIDE = (
    "has more cells than there are columns; are decimal commas unquoted, or has a column no name, as R's row names?"
)


AMBIGUOUS = re.compile(r"\s*'?[-−]?[1-9]\d{0,2}([.,])\d{3}\s*")
"""A number whose mark may stand for decimals or for thousands."""
UNKNOWN_NAME = re.compile(r"\s*#[^#]+\?\s*")
"""Excel's `#NAME?` in any language, which is what it makes of -inf."""
_LONGEST_CELL = 32_767  # in Excel
_AS_UTF_8 = "open the original as UTF-8, and save it as UTF-8"


def loosely(word: str) -> str:
    """A name or keyword, but for case and for what people and R put between or around its parts."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", word).casefold()).strip("_")


def read_number(cell: str, *, required: bool = False) -> float:
    """A number with a decimal point or comma. Like the other readers, it raises `ValueError` with the remedy."""
    text = cell.strip().removeprefix("'").replace("−", "-").replace("=-inf", "-inf")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        if text.lower() in MISSING and not required:
            return np.nan
    if text.startswith(("#", "=")):
        raise ValueError("is a spreadsheet's formula or error; if the value was -inf, replace it by '-inf")
    raise ValueError("is not a number; save the column as plain numbers, with no thousands separator")


def read_integer(cell: str, dtype: np.dtype, names: Sequence[str] = ()) -> int:
    """A whole number, or one of the words that stand for 0, 1, 2 and so on."""
    text = cell.strip()
    if names and not text.removeprefix("-")[:1].isdecimal():
        if loosely(text) not in (known := [loosely(name) for name in names]):
            raise ValueError(f"is not one of: {', '.join(names)}")
        return known.index(loosely(text))
    value = int(text) if text.removeprefix("-").isdecimal() else read_number(cell)
    if not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)):
        raise ValueError(f"is not a whole number that fits {dtype}")
    return int(value)


def read_boolean(cell: str) -> bool:
    """True or false."""
    if (value := BOOLEANS.get(cell.strip().lower())) is None:
        raise ValueError(
            "is neither true nor false; if a spreadsheet translated these words, replace them by true and false, "
            "or by 1 and 0"
        )
    return value


class Rows(NamedTuple):
    """Some rows as text, and the number of each in the file, as a spreadsheet counts them."""

    cells: np.ndarray
    lines: np.ndarray


@dataclass(frozen=True)
class Table:
    """Where a file's table lies and how it is written. Its rows are read as they are needed."""

    path: Path
    encoding: str
    separator: str
    title_lines: int
    names: list[str]

    @staticmethod
    def of(path: Path, known: str = METADATA_COLUMN) -> "Table":
        """Find the line of names by a column that it is known to have, and with it the separator."""
        encoding, mentioned = _encoding(path), False
        with _open(path, encoding) as stream:
            for number, line in enumerate(itertools.islice(stream, _MOST_TITLE_LINES)):
                if loosely(known) not in loosely(line):
                    continue
                mentioned = True
                for separator in _SEPARATORS:
                    with suppress(csv.Error):
                        names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                        if loosely(known) in map(loosely, names) and len(names) > 1:
                            return Table(path, encoding, separator, number, names)
        if known != METADATA_COLUMN:
            raise ValueError(f"no line names a column {known!r} and others, between commas, semicolons or tabs")
        if mentioned:
            raise ValueError("its columns are not split by commas, semicolons or tabs; import it as comma-separated")
        raise ValueError(f"it has no column {METADATA_COLUMN!r}: jaxreplica did not write it, or it is truncated")

    def place(self, name: str, version: int = 1) -> int:
        """Which column has this name. It may have changed case, or had spaces or points put for underscores."""
        places = [place for place, found in enumerate(self.names) if unescape(found, version) == name]
        # R puts an X before a name that does not start with a letter.
        for spelt in (name, f"X'{name}"):
            places = places or [place for place, found in enumerate(self.names) if loosely(found) == loosely(spelt)]
        if len(places) != 1:
            raise ValueError(f"the column {name!r} {'appears twice' if places else 'is missing'}")
        return places[0]

    def parts(self, filled: str = ROW_COLUMN) -> Generator[Rows, None, None]:
        """The rows below the line of names, without blank ones, a few at a time. Each must fill a certain column."""
        numbers, width = self.place(filled), len(self.names)
        for frame in self._frames():
            cells, lines = frame.to_numpy(), frame.index.to_numpy() + self.title_lines + 1
            for row in np.flatnonzero((cells[:, width:] != "").any(axis=1)):
                if not _is_blank(cells[row, width:]):
                    raise ValueError(f"line {lines[row]} {_TOO_WIDE}")
            numbered = np.array([not _is_blank([cell]) for cell in cells[:, numbers]])
            for row in np.flatnonzero(~numbered):
                if not _is_blank(cells[row]):
                    raise ValueError(f"line {lines[row]} has no {filled}: the file is truncated, or the line was added")
            if (kept := numbered & (frame.index > 0)).any():
                yield Rows(cells[kept], lines[kept])

    def _frames(self) -> Iterator[pd.DataFrame]:
        """Every row from the line of names on. All stays text, since only the header knows what a column holds."""
        width = len(self.names) + _SPARE_COLUMNS
        with _open(self.path, self.encoding) as stream:
            for _ in range(self.title_lines):
                stream.readline()
            try:
                yield from pd.read_csv(
                    stream,
                    sep=self.separator,
                    names=range(width),
                    dtype=object,
                    na_filter=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    chunksize=1 + _CELLS_AT_ONCE // width,
                )
            except pd.errors.ParserError as error:
                if wide := re.search(r"fields in line (\d+)", str(error)):
                    raise ValueError(f"line {int(wide[1]) + self.title_lines} {_TOO_WIDE}") from error
                raise ValueError("a quotation mark is never closed: the file is truncated, or was edited") from error


def _encoding(path: Path) -> str:
    import charset_normalizer

    with path.open("rb") as stream:
        start = stream.read(_SAMPLE_BYTES)
        while not start[-4:].isascii() and (more := stream.read(64)):  # so as not to end inside a character
            start += more
    if start.startswith(_WORKBOOKS):
        raise ValueError("it is a spreadsheet's workbook; export it as CSV")
    # No chunk is scored as prose: by that score, labels made of symbols lose to their own mojibake.
    found = charset_normalizer.from_bytes(start, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    if (best := found.best()) is None:
        raise ValueError("its encoding is unknown; save it as CSV in UTF-8")
    return best.encoding


def _open(path: Path, encoding: str) -> TextIO:
    return path.open(encoding="utf_8_sig" if encoding == "utf_8" else encoding, errors="replace", newline="")


def _is_blank(cells: np.ndarray | list[str]) -> bool:
    return not "".join(cells).strip().strip("\x1a")  # old programs end a file with Ctrl-Z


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
    fields = {name: variables[name].finished() for name in header["fields"]}
    for name, layout in header.get("spread", {}).items():
        entries = [fields.pop(entry_name(name, place)) for place in np.ndindex(*layout["own"].values())]
        values = np.stack([entry.values for entry in entries]).reshape(*layout["own"].values(), *entries[0].shape)
        field = xr.Variable((*layout["own"], *entries[0].dims), values, layout["attributes"])
        fields[name] = field.transpose(*layout["dims"])
    return xr.Dataset(
        fields, {name: variables[name].finished() for name in header["coordinates"]}, header["attributes"]
    )


def read_columns(path: Path, known: str, wanted: Callable[[str], bool], *, text: bool = False) -> dict[str, np.ndarray]:
    """The numbers in a user's own table: the column `known`, which may be `text`, and the named ones that are `wanted`.

    `wanted` is asked about each name as `loosely` spells it.
    """
    try:
        table, marks = Table.of(path, known), _DecimalMarks()
        others = [name for name in table.names if loosely(name) not in ("", loosely(known)) and wanted(loosely(name))]
        places = {name: table.place(name) for name in (known, *others)}
        columns: dict[str, list[Any]] = {name: [] for name in places}
        with closing(table.parts(known)) as parts:
            for part, (name, place) in ((part, column) for part in parts for column in places.items()):
                cells = part.cells[:, place]
                if text and name == known:
                    columns[name] += [cell.strip() for cell in cells]
                    continue
                marks.note(name, part, cells)
                for cell in cells:
                    try:
                        columns[name].append(read_number(cell, required=True))
                    except ValueError as error:
                        raise _fault(name, part, cells, cell, error) from None
        marks.check()
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    return {name: np.array(values) for name, values in columns.items()}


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
            "b": read_boolean,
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
        return read_number(cell, required=self.required)

    def _integer(self, cell: str) -> int:
        return read_integer(cell, self.type, self.header["status_names"] if self.name == "status" else ())

    def _text(self, cell: str) -> Any:
        version = self.header["format_version"]
        if self.layout.get("has_nan") and cell.strip() in ("", "NA"):  # as text, both have an apostrophe
            return np.nan
        if not cell.strip():
            raise ValueError("has lost its text; if it was NA or null, read the file without taking those for missing")
        text, written = unescape(cell, version), self.header.get("characters")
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
