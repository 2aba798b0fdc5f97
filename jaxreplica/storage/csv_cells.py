"""How values are spelt in the cells of a CSV, in both directions."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

ROW_COLUMN = "jaxreplica_row"
METADATA_COLUMN = "jaxreplica_metadata"
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing"}
"""How pandas, R and spreadsheets write that a cell has no value, in small letters."""
AMBIGUOUS = re.compile(r"\s*'?[-−]?[1-9]\d{0,2}([.,])\d{3}\s*")
"""A number whose mark may stand for decimals or for thousands."""
UNKNOWN_NAME = re.compile(r"\s*#[^#]+\?\s*")
"""Excel's `#NAME?` in any language, which is what it makes of -inf."""

_BOOLEANS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}
# Words that other programs would turn into a value, and write back in another way.
_KEYWORDS = {*MISSING, *_BOOLEANS, "t", "f", "inf", "infinity"}
_DATE = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s./-]*\d[\d\s,./-]*", re.IGNORECASE)
# A spreadsheet that expects semicolons or tabs starts a cell after each, even between our quotation marks.
_INNER_FORMULA = r"""(?=[ "]*['=+@-])"""
_NEEDS_QUOTES = re.compile('[,;\t|"\r\n\v\f\x1c-\x1e\x85\u2028\u2029]')


def escape(text: str) -> str:
    """Put an apostrophe before text that another program could take for a formula or a value, or could trim."""
    safe = text[:1].isalpha() and text == text.strip() and text.lower() not in _KEYWORDS and not _DATE.fullmatch(text)
    text = re.sub(f"([;\t]){_INNER_FORMULA}", r"\1'", text)
    return text if safe else f"'{text}"


def unescape(cell: str, version: int) -> str:
    """Undo `escape`, as that version of the format did it."""
    text = cell.lstrip()[1:] if cell.lstrip().startswith("'") else cell.strip()
    return text if version == 1 else re.sub(f"([;\t])'{_INNER_FORMULA}", r"\1", text)


def quote(cell: str) -> str:
    """Keep a cell whole, whichever separators and line ends a reader knows."""
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def loosely(word: str) -> str:
    """A name or keyword, but for case and for what people and R put between or around its parts."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", word).casefold()).strip("_")


def spell(values: np.ndarray, names: Sequence[str] = ()) -> list[str]:
    """The cells of a column. Floats keep every digit, and integer codes with `names` become words."""
    items: list[Any] = values.tolist()
    if values.dtype.kind in "UO":
        cells = {item: quote(escape(item)) for item in set(items) if isinstance(item, str)}
        return [cells.get(item, "") for item in items]
    if values.dtype.kind == "b":
        return ["true" if item else "false" for item in items]
    if names and values.dtype.kind in "iu":
        return [str(names[item]) if 0 <= item < len(names) else str(item) for item in items]
    return list(map(repr, items))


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
    if (value := _BOOLEANS.get(cell.strip().lower())) is None:
        raise ValueError(
            "is neither true nor false; if a spreadsheet translated these words, replace them by true and false, "
            "or by 1 and 0"
        )
    return value
