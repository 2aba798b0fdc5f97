"""How values are spelt in the cells of a CSV, in both directions."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

ROW_COLUMN = "jaxreplica_row"
METADATA_COLUMN = "jaxreplica_metadata"

_BOOLEANS = {
    **dict.fromkeys(["true", "1", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["false", "0", "no", "falsch", "faux", "falso", "onwaar"], False),
}
_MISSING = {"", "na", "n/a", "#n/a", "null"}
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet could take for a formula or a number, or could trim."""
    return text if text[:1].isalpha() and text == text.strip() else f"'{text}"


def unescape(cell: str) -> str:
    """Undo `escape`."""
    return cell.lstrip()[1:] if cell.lstrip().startswith("'") else cell.strip()


def spell(values: np.ndarray, names: Sequence[str] = ()) -> list[object]:
    """The cells of a column. Floats keep every digit, and integer codes with `names` become words."""
    items = values.tolist()
    if values.dtype.kind in "UO":
        return [escape(item) for item in items]
    if values.dtype.kind == "b":
        return ["true" if item else "false" for item in items]
    if names and values.dtype.kind in "iu":
        return [names[item] if 0 <= item < len(names) else item for item in items]
    return items


def decimal_mark(cells: Iterable[str]) -> str | None:
    """What the numeric cells of a file show its decimal mark to be, or None if they show both.

    It settles the cells, such as 1,234, that cannot tell by themselves.
    """
    marks = {mark for cell in cells for mark in ".," if mark in cell and not _AMBIGUOUS.fullmatch(cell.strip())}
    return None if len(marks) > 1 else next(iter(marks), ".")


def parser(
    dtype: np.dtype, mark: str | None, *, names: Sequence[str] = (), required: bool = False
) -> Callable[[str], object]:
    """A function from a cell to its value, which raises `ValueError` with the remedy.

    Args:
        dtype: The column's type.
        mark: The file's `decimal_mark`.
        names: The words that stand for the integers 0, 1, 2 and so on.
        required: Whether an empty cell is an error, and not NaN.
    """
    codes = {name: code for code, name in enumerate(names)}

    def number(cell: str) -> float:
        text = cell.strip().removeprefix("'").replace("−", "-").replace("=-inf", "-inf")
        if (doubt := _AMBIGUOUS.fullmatch(text)) and doubt[1] != mark:
            raise ValueError("may mark decimals or thousands; use one decimal mark and no thousands separator")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            if text.lower() in _MISSING and not required:
                return np.nan
            raise ValueError(_why_not_a_number(text)) from None

    def integer(cell: str) -> int:
        text = cell.strip().lower()
        if text in codes:
            return codes[text]
        if names and not text.isdecimal():
            raise ValueError(f"is not one of: {', '.join(names)}")
        value = int(text) if text.removeprefix("-").isdecimal() else number(cell)
        if not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)):
            raise ValueError(f"is not a whole number that fits {dtype}")
        return int(value)

    def boolean(cell: str) -> bool:
        if (value := _BOOLEANS.get(cell.strip().lower())) is None:
            raise ValueError("is neither true nor false")
        return value

    return {"f": number, "i": integer, "u": integer, "b": boolean}.get(dtype.kind, unescape)


def _why_not_a_number(text: str) -> str:
    if text.startswith(("#", "=")):
        return "is a spreadsheet's formula or error; if the value was -inf, replace it by '-inf, with the apostrophe"
    return "is not a number; save the column as plain numbers, with no thousands separator"
