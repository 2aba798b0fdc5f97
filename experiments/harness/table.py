"""The numbers, on the screen and in a file."""

import csv
from pathlib import Path

from experiments.harness.report import Row
from experiments.harness.scripts import Outcome


def _line(row: Row) -> str:
    lectures, ours = (value if isinstance(value, str) else f"{value:.6g}" for value in (row.lectures, row.ours))
    note = f"\n      {row.note}" if row.note else ""
    return f"  {row.quantity:<66} {lectures:>10} {ours:>12}  {row.verdict}".rstrip() + note


def format_outcome(outcome: Outcome) -> str:
    """One script's block of the table."""
    heading = f"{outcome.script.title} ({outcome.script.name}, {outcome.seconds:.0f} CPU s)"
    return "\n".join([heading, _line(Row("", "lectures", "ours")), *map(_line, outcome.rows), ""])


def write_numbers(outcome: Outcome, out: Path) -> None:
    """Write one script's rows, at full precision, as `numbers.csv` in its folder."""
    folder = out / outcome.script.name
    folder.mkdir(exist_ok=True)
    with (folder / "numbers.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([Row._fields, *outcome.rows])
