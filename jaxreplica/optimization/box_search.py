"""The minimum of a function of a few bounded numbers: a scan, then Newton's method on its exact gradient."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From the numbers to the value and its gradient. Either may be NaN."""

Kind = Literal["interior", "edge", "flat", "unsettled"]
_Finding = Literal["interior", "flat", "idle", "unsettled"]  # idle: one number has no effect nearby

_DECADES = 8  # the logarithmic scale of a range from 0 reaches this far down
_INSET = 1e-2  # the search stays this far from a lower end of 0, where slopes may not exist
_SETTLED = 1e-6
_NOISE = 1e-10  # relative, of a value
_IDLE = 1e-12  # the relative slope and curvature below which the value does not depend on a number
_DEGENERATE = 1e-5
_MOST_STEPS = 60


class Box:
    """Coordinates z for numbers in [low, high]: logarithmic for a range of positive numbers, else nearly linear."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.low, self.high = low, high
        self.unit = np.where(low > 0, low, np.where(low == 0, high * 10.0**-_DECADES, high - low))
        self.bottom, self.top = np.where(low == 0, _INSET, 0.0), self.coordinates(high)
        self.stride = np.minimum(self.top / 2, 1.0)

    def coordinates(self, numbers: np.ndarray) -> np.ndarray:
        return np.log1p((numbers - self.low) / self.unit)

    def numbers(self, z: np.ndarray) -> np.ndarray:
        return np.where(z >= self.top, self.high, self.low + self.unit * np.expm1(z))

    def scan(self) -> np.ndarray:
        """Rows of coordinates that are evenly spaced, and of those whose numbers are."""
        even = self.coordinates(np.linspace(self.low, self.high, 7)[1:-1])
        return np.vstack([np.linspace(self.bottom, self.top, 11), even])


class _Place(NamedTuple):
    z: np.ndarray
    value: float
    gradient: np.ndarray


def _moved(z: np.ndarray, index: int, to: float) -> np.ndarray:
    return np.where(np.arange(z.size) == index, to, z)


class _Search:
    def __init__(self, function: Function, box: Box) -> None:
        self.function, self.box = function, box

    def at(self, z: np.ndarray) -> _Place:
        value, gradient = self.function(self.box.numbers(z))
        return _Place(z, math.inf if math.isnan(value) else value, gradient * self.box.unit * np.exp(z))

    def best_of_scan(self) -> _Place:
        """One number at a time, from the middle of the ranges or, if that fails, from their diagonal."""
        rows = self.box.scan()
        best = self.at(rows[-3])
        if best.value == math.inf:
            best = min(map(self.at, rows), key=lambda place: place.value)
        for index in [*range(best.z.size), *range(best.z.size - 1)]:
            line = [self.at(_moved(best.z, index, z)) for z in rows[:, index]]
            best = min([best, *line], key=lambda place: (not np.isfinite(place.gradient).all(), place.value))
        return best

    def curvature(self, here: _Place) -> np.ndarray:
        """The Hessian, from differences of the gradient."""
        ends = (here.z + 1e-3 * self.box.stride * np.array([[-1], [1]])).clip(self.box.bottom, self.box.top)
        sides = [[self.at(_moved(here.z, index, z)).gradient for index, z in enumerate(side)] for side in ends]
        hessian = np.subtract(sides[1], sides[0]) / (ends[1] - ends[0])[:, None]
        return (hessian + hessian.T) / 2

    def pinned(self, here: _Place) -> np.ndarray:
        return ((here.z <= self.box.bottom) & (here.gradient > 0)) | ((here.z >= self.box.top) & (here.gradient < 0))

    def newton_step(self, here: _Place) -> tuple[np.ndarray, _Finding]:
        """The step, and what the place is. It is `unsettled` unless it is a minimum to within a short step."""
        hessian, step = self.curvature(here), np.zeros_like(here.z)
        if not (np.isfinite(hessian).all() and np.isfinite(here.gradient).all()):
            return step, "unsettled"
        bends, slopes = np.abs(np.diag(hessian)), np.abs(here.gradient) / self.box.stride
        idle = 1e-3 * bends + slopes <= _IDLE * abs(here.value)  # differencing magnifies the slopes' rounding
        free = ~idle & ~(self.pinned(here) & (slopes > _SETTLED / 10 * bends))
        scales = np.sqrt(bends + slopes)[free]
        values, vectors = np.linalg.eigh(hessian[np.ix_(free, free)] / np.outer(scales, scales))
        forces = -(here.gradient[free] / scales) @ vectors
        step[free], left = (vectors @ (forces / np.maximum(np.abs(values), floor)) / scales for floor in (1e-4, 1e-2))
        if np.any(np.abs(left) > _SETTLED * self.box.stride[free]) or np.any(values < -_DEGENERATE):
            return step, "unsettled"
        return step, "flat" if np.any(values < _DEGENERATE) else "idle" if idle.any() else "interior"

    def descend(self, here: _Place) -> tuple[_Place, _Finding]:
        for _ in range(_MOST_STEPS):
            (step, kind), before = self.newton_step(here), here
            step /= max(1.0, np.max(np.abs(step) / self.box.stride) / 2)
            for share in 0.25 ** np.arange(10):
                trial = self.at((here.z + share * step).clip(self.box.bottom, self.box.top))
                if trial.value <= here.value + _NOISE * abs(here.value) and step.any():
                    here = trial
                    break
            if kind != "unsettled":
                return here, kind
            if here is before:
                break
        # Steps wander for ever where the gradient is rounding error.
        level = np.abs(here.gradient) * self.box.stride <= _NOISE * abs(here.value)
        return here, "idle" if np.all(level | self.pinned(here)) and np.isfinite(here.gradient).all() else "unsettled"

    def to_edges(self, here: _Place, kind: _Finding) -> tuple[np.ndarray, Kind]:
        """Move each number to the end of its range if it presses against it, or if that end alone is as good."""
        top, allowed = self.box.top, here.value + _NOISE * abs(here.value)
        z, flat = np.where(self.pinned(here) & (here.z < top), 0.0, here.z), kind == "flat"
        if allowed < self.at(z).value < math.inf:
            return z, "unsettled"  # the minimum is between an end and the search's own bound
        for index in range(z.size):
            good = [end for end in (0.0, top[index]) if self.at(_moved(z, index, end)).value <= allowed]
            flat |= len(good) == 2
            if len(good) == 1 and kind == "idle":
                z = _moved(z, index, good[0])
        on_edge = np.any((z == 0) | (z == top))
        return z, "flat" if flat or (kind == "idle" and not on_edge) else "edge" if on_edge else "interior"


def minimise_in_box(function: Function, box: Box) -> tuple[np.ndarray, Kind]:
    """The best numbers that were found, and the kind of minimum that they are."""
    search = _Search(function, box)
    here = search.best_of_scan()
    here, found = search.descend(here) if math.isfinite(here.value) else (here, "unsettled")
    z, kind = (here.z, found) if found == "unsettled" else search.to_edges(here, found)
    return box.numbers(z), kind
