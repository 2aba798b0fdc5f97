"""What a script hands in: one figure, its data, and numbers to set beside the lectures'."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import jaxreplica

FAILED = "FAILED"
_ANSWERS = (jaxreplica.Status.CONVERGED, jaxreplica.Status.NO_SUCH_STUDENT)


class Row(NamedTuple):
    """One line of the results. The verdict is "agrees", "differs" (for a known reason), `FAILED` or empty."""

    quantity: str
    lectures: float | str = ""
    ours: float | str = ""
    verdict: str = ""
    note: str = ""


def _verdict(agrees: bool, differs: str) -> str:
    if differs:
        return FAILED if agrees else "differs"
    return "agrees" if agrees else FAILED


class Report:
    """The output of one script.

    Attributes:
        quick: Whether the script should simulate less.
        figure: Saved once the script has ended, if anything was drawn on it.
        rows: The numbers and claims so far.
    """

    def __init__(self, folder: Path, *, quick: bool = False) -> None:
        self.quick, self._folder = quick, folder
        self.figure = Figure(layout="constrained")
        self.rows: list[Row] = []

    def axes(self, columns: int = 1, rows: int = 1) -> Any:
        """Size the figure and return its axes: one, or a flat array of them."""
        self.figure.set_size_inches(2.6 + 4.4 * columns, 1.0 + 3.6 * rows)
        axes = self.figure.subplots(rows, columns, squeeze=False).ravel()
        return axes if axes.size > 1 else axes[0]

    def save(self, name: str, data: xr.Dataset) -> xr.Dataset:
        """Write a dataset as CSV and return it. A point that the solver flagged fails the script."""
        self._folder.mkdir(parents=True, exist_ok=True)
        jaxreplica.save(data, self._folder / f"{name}.csv")
        if "status" in data:
            self._flag(f"points of {name}.csv that did not converge", ~data["status"].isin(_ANSWERS))
        if "complete" in data:
            self._flag(f"rows of {name}.csv that are not settled", ~data["complete"])
        return data

    def _flag(self, quantity: str, bad: xr.DataArray) -> None:
        if bad.any():
            first = bad[tuple(np.argwhere(bad.values)[0])]
            place = ", ".join(f"{name} = {value.item()}" for name, value in first.coords.items())
            self.rows.append(Row(quantity, "", int(bad.sum()), FAILED, f"The first is at {place}."))

    def number(
        self, quantity: str, ours: Any, *, lectures: float | None = None, within: float = 5e-4, differs: str = ""
    ) -> None:
        """Record a number.

        Args:
            quantity: What it is.
            ours: Our value.
            lectures: The lectures' value, if they give one.
            within: The absolute gap that counts as agreement. The default suits three printed decimals.
            differs: Why the two are known to disagree. It is then a failure if they agree.
        """
        ours = float(ours)
        verdict = "" if lectures is None else _verdict(abs(ours - lectures) <= within, differs)
        verdict = verdict if math.isfinite(ours) else FAILED
        self.rows.append(Row(quantity, "" if lectures is None else float(lectures), ours, verdict, differs))

    def claim(self, statement: str, holds: Any, *, differs: str = "") -> None:
        """Record whether a statement of the lectures holds, at every point if `holds` is an array."""
        holds = bool(np.size(holds) and np.all(holds))
        self.rows.append(Row(statement, "yes", "yes" if holds else "no", _verdict(holds, differs), differs))
