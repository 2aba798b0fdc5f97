"""The global minimum of φ in q, at one R."""

import math
from collections.abc import Callable

import numpy as np

SCAN = np.concatenate([[-7.0, -5.5, -4.0], np.linspace(-3.0, 4.0, 21), [5.0, 6.0, 7.5, 9.0, 11.0, 13.0]])
"""Values of ln((q − R²)/(1 − q)). Every scan has this many, so that one program serves them all."""

_ZOOMS = 4  # each narrows the spacing about 14 times


def lowest(
    function: Callable[[np.ndarray], np.ndarray], odds: np.ndarray, values: np.ndarray, *, known: float | None = None
) -> tuple[float, float]:
    """The least value of a function, and its place, found by zooming in on each dip of a scan.

    Args:
        function: Takes as many places as `SCAN` has.
        odds: The scan's places, rising.
        values: The function there.
        known: A value of the scan that is an exact minimum. Then any value well below it will do.
    """
    values = np.where(np.isnan(values), math.inf, values)
    found = [(float(values.min()), float(odds[values.argmin()]))]
    if known is not None and found[0][0] < known - 1e-6:
        return found[0]
    for index in np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])) + 1:
        if values[index] == known or 2 * values[index] - values[index - 1 : index + 2].max() > found[0][0]:
            continue
        places, best = odds, index
        for _ in range(_ZOOMS):
            places = np.linspace(places[best - 1], places[best + 1], SCAN.size)
            finer = function(places)
            best = int(np.clip(np.argmin(finer), 1, SCAN.size - 2))
            found.append((float(finer[best]), float(places[best])))
    return min(found)
