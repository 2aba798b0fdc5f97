"""One phase boundary, by continuation: the position of an event as a function of the height of its cut.

Heights run from 0 to 1. A line ends where its event cannot be found again, as where two events merge.
"""

import bisect
import itertools
from collections.abc import Callable

import numpy as np

from jaxreplica.phases.cuts import REACH, Mark

Finder = Callable[[float, Mark], Mark | None]
"""From a height and a guess to the event there."""

_FIRST_STEP = 2e-3
_LONGEST_STEP = 0.08
_STENCIL = 6
_MOST_RETRIES = 5
_ERRORS = [3, 4]  # among a mark's numbers


class Line:
    """The line through a mark, solved at so many heights that a polynomial through six keeps the `tolerance`."""

    def __init__(self, find: Finder, height: float, seed: Mark, window: tuple[float, float], tolerance: float) -> None:
        self.seed, self.heights, self._rows = seed, [height], [seed.numbers]
        self._find, self._window, self.tolerance = find, window, max(tolerance, seed.precision)
        self._finest = 1e-7 if seed.guide is not None else max(1e-6, 10 * seed.precision)
        for end in (1.0, 0.0):
            self._march(end)
        sound: set[tuple[float, float]] = set()
        for attempt in itertools.count():
            if (hole := self._refine(sound)) is None:
                break
            cut = bisect.bisect(self.heights, hole)
            kept = slice(cut) if hole > height else slice(cut, None)
            self.heights, self._rows = self.heights[kept], self._rows[kept]
            self._march(hole)
            if hole in self.heights and attempt < _MOST_RETRIES:  # only the guess was poor
                self._march(float(hole > height))

    def at(self, height: float, nodes: int = _STENCIL) -> np.ndarray:
        """The numbers of the mark at a height, from Lagrange's polynomial."""
        first = max(0, min(bisect.bisect(self.heights, height) - nodes // 2, len(self.heights) - nodes))
        known, rows = np.array(self.heights[first : first + nodes]), self._rows[first : first + nodes]
        with np.errstate(all="ignore"):
            factors = (height - known) / (known[:, None] - known)
            np.fill_diagonal(factors, 1.0)
            return factors.prod(1) @ rows

    def position(self, height: float) -> float:
        return float(self.at(height)[0])

    def solved(self, height: float, nodes: int = _STENCIL) -> tuple[Mark | None, np.ndarray]:
        """The event at a height, unless it is far from the polynomial, and how far each of its numbers is."""
        guess = self.at(height, nodes)
        if (found := self._find(height, self.seed._replace(numbers=guess))) is None:
            return None, guess
        # The errors are left out, as those of real labels have no bound.
        misses = np.nan_to_num(np.abs(np.delete(found.numbers, _ERRORS) - np.delete(guess, _ERRORS)))
        return found if misses.max() < REACH else None, misses

    def _add(self, height: float, mark: Mark) -> None:
        index = bisect.bisect(self.heights, height)
        self.heights.insert(index, height)
        self._rows.insert(index, mark.numbers)

    def _march(self, end: float) -> None:
        """Extend the line towards a height, until it ends or has left the window."""
        side, step, growth = -1 if end >= self.heights[-1] else 0, _FIRST_STEP, 3.0
        while (last := self.heights[side]) != end and step > self._finest:
            if not self._window[0] <= self._rows[side][0] <= self._window[1]:
                return
            height = end if abs(end - last) < 1.2 * step else last + step * np.sign(end - last)
            found, misses = self.solved(height, 3)
            if found is None:
                step, growth = abs(height - last) / (2 if len(self.heights) > 1 else 8), 0.5
            else:
                self._add(height, found)
                step = min(step * min(growth, 0.6 * (REACH / (misses.max() + 1e-9)) ** (1 / 3)), _LONGEST_STEP)
                growth = min(3 * growth, 3.0)

    def _refine(self, sound: set[tuple[float, float]]) -> float | None:
        """Halve each step until its middle was foreseen. Returns a height at which the event was not found."""
        while steps := [pair for pair in itertools.pairwise(self.heights) if pair not in sound]:
            for low, high in steps:
                if high - low < 4 * self._finest:
                    sound.add((low, high))
                    continue
                found, misses = self.solved(middle := (low + high) / 2)
                foreseen = found is not None and misses[0] < self.tolerance
                if (found := found or self.solved(middle, 2)[0]) is None:
                    return middle
                self._add(middle, found)
                if foreseen:
                    sound |= {(low, middle), (middle, high)}
        return None

    def holds(self, height: float, mark: Mark) -> bool:
        """Whether a mark lies on this line."""
        alike = (mark.kind, mark.sense) == (self.seed.kind, self.seed.sense)
        within = self.heights[0] <= height <= self.heights[-1]
        return alike and within and abs(self.position(height) - mark.position) < 10 * self.tolerance
