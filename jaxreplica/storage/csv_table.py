"""The cells of a CSV by column, whichever encoding, separator and padding another program gave it."""

import csv
import itertools
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from jaxreplica.storage.csv_cells import METADATA_COLUMN, ROW_COLUMN, loosely, unescape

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
    def of(path: Path) -> "Table":
        """Find the line of names, and with it the separator."""
        encoding = _encoding(path)
        with _open(path, encoding) as stream:
            lines = enumerate(itertools.islice(stream, _MOST_TITLE_LINES))
            named = next(((number, line) for number, line in lines if METADATA_COLUMN in loosely(line)), None)
        if named is None:
            raise ValueError(f"it has no column {METADATA_COLUMN!r}: jaxreplica did not write it, or it is truncated")
        for separator in _SEPARATORS:
            try:
                names = next(csv.reader([named[1]], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            if METADATA_COLUMN in map(loosely, names):
                return Table(path, encoding, separator, named[0], names)
        raise ValueError("its columns are not split by commas, semicolons or tabs; import it as comma-separated")

    def place(self, name: str, version: int = 1) -> int:
        """Which column has this name. It may have changed case, or had spaces or points put for underscores."""
        places = [place for place, found in enumerate(self.names) if unescape(found, version) == name]
        # R puts an X before a name that does not start with a letter.
        for spelt in (name, f"X'{name}"):
            places = places or [place for place, found in enumerate(self.names) if loosely(found) == loosely(spelt)]
        if len(places) != 1:
            raise ValueError(f"the column {name!r} {'appears twice' if places else 'is missing'}")
        return places[0]

    def parts(self) -> Generator[Rows, None, None]:
        """The rows below the line of names, without blank ones, a few at a time."""
        numbers, width = self.place(ROW_COLUMN), len(self.names)
        for frame in self._frames():
            cells, lines = frame.to_numpy(), frame.index.to_numpy() + self.title_lines + 1
            for row in np.flatnonzero((cells[:, width:] != "").any(axis=1)):
                if not _is_blank(cells[row, width:]):
                    raise ValueError(f"line {lines[row]} {_TOO_WIDE}")
            numbered = np.array([not _is_blank([cell]) for cell in cells[:, numbers]])
            for row in np.flatnonzero(~numbered):
                if not _is_blank(cells[row]):
                    raise ValueError(
                        f"line {lines[row]} has no {ROW_COLUMN}: the file is truncated, or the line was added"
                    )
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
