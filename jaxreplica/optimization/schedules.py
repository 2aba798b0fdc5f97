"""Schedules u_min(τ), and the mixture of thresholds that each has used by a given α."""

import bisect
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpy.polynomial import chebyshev

from jaxreplica.models.schedules import THRESHOLD
from jaxreplica.numerics.gauss_rules import Panel, compress, refine_panels
from jaxreplica.numerics.kinks import Room, find_kinks

_FIRST_PANELS = 128
_RULE_SIZES = (12, 16, 32, 64)
_SCAN_POINTS = 2**16
_LEAST_PULSE = 1e-7  # in height
FEW_PIECES = 64
"""Up to here the solver takes a staircase as it is. Its time grows with the number of thresholds that it is given."""
_MOST_PIECES = 10_000
_ROOM = Room(kinks=512, centres=64)
_MOST_SWITCHES = 4096
_TOO_ROUGH = "the schedule jumps too often to be integrated: give it as a Staircase"


class Mixture(NamedTuple):
    """Thresholds and their weights. One that is not `exact` stands for a continuous distribution."""

    thresholds: np.ndarray
    shares: np.ndarray
    exact: bool = True


def _gauss_rules(thresholds: np.ndarray, durations: np.ndarray) -> Iterator[Mixture]:
    """Ever larger Gauss rules for a distribution of thresholds, in which G_E is smooth however rough u_min(τ)."""
    for size in _RULE_SIZES:
        nodes, shares = compress(thresholds, durations, size)
        yield Mixture(nodes, shares, exact=nodes.size < size)


@dataclasses.dataclass(frozen=True, eq=False)
class Staircase:
    """A schedule that is constant in pieces. Call it on τ, a number or an array.

    Attributes:
        starts: The time at which each piece begins, rising from 0. The last piece never ends.
        thresholds: u_min in each piece.
    """

    starts: np.ndarray
    thresholds: np.ndarray

    def __post_init__(self) -> None:
        THRESHOLD.check(self.thresholds)
        starts, thresholds = np.array(self.starts, float), np.array(self.thresholds, float)
        if starts.ndim != 1 or not starts.size or starts.shape != thresholds.shape:
            raise ValueError(f"a staircase needs a start for each threshold, got {starts} and {thresholds}")
        if starts[0] != 0 or not np.all(np.diff(starts, append=np.inf) > 0):
            raise ValueError(f"the times of a staircase must rise from 0, got {starts}")
        object.__setattr__(self, "starts", starts)
        object.__setattr__(self, "thresholds", thresholds)

    def __call__(self, time: ArrayLike) -> Array:
        return jnp.asarray(self.thresholds)[jnp.searchsorted(self.starts[1:], jnp.asarray(time), side="right")]

    def shares(self, alpha: float) -> np.ndarray:
        """The share of the first α examples that each piece gave."""
        ends = np.append(self.starts, np.inf)
        return np.diff(np.minimum(ends, alpha) / alpha if alpha > 0 else np.sign(ends))

    def mixtures(self, alpha: float) -> Iterator[Mixture]:
        """The exact mixture. For a long staircase, Gauss rules that take the same time at any length come first."""
        if self.starts.size <= FEW_PIECES:
            yield Mixture(self.thresholds, self.shares(alpha))
        elif alpha == 0:
            yield Mixture(self.thresholds[:1], np.ones(1))
        else:
            used = int(np.searchsorted(self.starts, alpha))
            run = (used - 1) // FEW_PIECES
            recent, (thresholds, durations) = slice(run * FEW_PIECES, used), self._pasts[run]
            lengths = np.diff(self.starts[recent], append=alpha)
            yield from _gauss_rules(np.append(thresholds, self.thresholds[recent]), np.append(durations, lengths))
            distinct, which = np.unique(self.thresholds[:used], return_inverse=True)
            yield Mixture(distinct, np.bincount(which, self.shares(alpha)[:used]))

    @functools.cached_property
    def _pasts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each run of pieces, thresholds and durations with all the moments that a rule needs of those before."""
        pasts, lengths = [(np.zeros(0), np.zeros(0))], np.diff(self.starts)
        for end in range(FEW_PIECES, self.starts.size, FEW_PIECES):
            run, (thresholds, durations) = slice(end - FEW_PIECES, end), pasts[-1]
            nodes, shares = compress(
                np.append(thresholds, self.thresholds[run]), np.append(durations, lengths[run]), _RULE_SIZES[-1]
            )
            pasts.append((nodes, shares * self.starts[end]))
        return pasts


class Formula:
    """Any function of τ, sampled densely around whatever kinks and jumps it has up to a horizon."""

    starts = np.zeros(1)

    def __init__(self, function: Callable[[float], Any], horizon: float) -> None:
        self._function = function
        edges = horizon * np.linspace(0, 1, _FIRST_PANELS + 1) ** 2
        for time in edges.tolist():  # a value that is not allowed is named here
            self(time)
        times = horizon * (np.arange(_SCAN_POINTS) + 0.5) / _SCAN_POINTS
        scan, switches = _read(function, times, edges)
        edges = np.union1d(edges, switches)
        # The 1 keeps the accuracy that is asked of a jump's place within reach, however small the schedule's integral.
        while (raised := refine_panels(lambda time: 1 + self(time), edges.tolist(), 1e-13)) is not None:
            panels = [panel._replace(values=panel.values - 1) for panel in raised]
            if not (pulses := np.setdiff1d(_missed(panels, times, scan), edges)).size:
                self._panels = panels
                return
            edges = np.union1d(edges, pulses)
        raise ValueError(_TOO_ROUGH)

    def __call__(self, time: float) -> float:
        threshold = self._function(time)
        if np.ndim(threshold):
            raise ValueError(f"a schedule must give one number, but gave shape {np.shape(threshold)} at τ = {time:g}")
        try:
            THRESHOLD.check(threshold)
        except ValueError as error:
            raise ValueError(f"{error} from the schedule at τ = {time:g}") from None
        return float(threshold)

    def mixtures(self, alpha: float) -> Iterator[Mixture]:
        """Ever finer mixtures that stand for the thresholds up to α."""
        if alpha == 0:
            yield Mixture(np.array([self(0.0)]), np.ones(1))
            return
        last = bisect.bisect_left(self._panels, alpha, key=lambda panel: panel.left) - 1
        panels = [*self._panels[:last], Panel.of(self, self._panels[last].left, alpha)]
        thresholds = np.concatenate([panel.values for panel in panels])
        durations = np.concatenate([panel.weights for panel in panels])
        yield from _gauss_rules(thresholds, durations)


def _read(function: Callable[[Any], Any], times: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A function's values at many times, and where it switches formula within the edges, however briefly.

    The switches of a function that JAX can trace are in its program. Those of plain Python are watched as it runs.
    """

    def traced(time: Array) -> Array:
        return jnp.asarray(function(time), float)

    try:
        scan = np.asarray(jax.jit(jax.vmap(traced))(times))
    except Exception:  # whatever the function makes of a tracer
        return np.fromiter(map(function, times.tolist()), float), _python_switches(function, edges.tolist())
    found = jax.device_get(jax.jit(lambda: find_kinks(traced, 0.0, edges[-1], room=_ROOM))())
    if not found.complete:
        raise ValueError(_TOO_ROUGH)
    places = np.concatenate([found.places, *(found.centres + side * found.widths for side in (-1, 0, 1))])
    return scan, places[(places > 0) & (places < edges[-1])]


class _Watched(np.float64):
    """A time, or a number computed from it. Each comparison, sign and whole part on the way is added to `path`."""

    path: list[bytes]

    def __new__(cls, value: float, path: list[bytes]) -> "_Watched":
        (self := super().__new__(cls, value)).path = path
        return self

    def apply(self, operation: Callable[..., Any], *given: Any, **named: Any) -> Any:
        given, named = jax.tree.map(lambda one: float(one) if isinstance(one, _Watched) else one, (given, named))
        result = operation(*given, **named)
        if operation in (operator.floordiv, operator.mod, np.floor_divide, np.mod):
            self.path.append(np.floor_divide(*given).tobytes())
        # Rounding must not make a level number seem to change sign.
        whole = isinstance(result, int | np.integer) or operation in (np.floor, np.ceil)
        self.path.append(np.asarray(result if whole else np.greater(result, 1e-14)).tobytes())
        return _Watched(result, self.path) if isinstance(result, float) else result

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **named: Any) -> Any:
        return self.apply(ufunc if method == "__call__" else getattr(ufunc, method), *given, **named)

    def __array_function__(self, function: Any, types: Any, given: Any, named: Any) -> Any:
        if function is np.interp and len(given) > 1:
            self.apply(np.searchsorted, given[1], self)
        return self.apply(function, *given, **named)


def _watch(operation: Callable[..., Any]) -> None:
    name = operation.__name__
    setattr(_Watched, f"__{name}__", lambda self, *other: self.apply(operation, self, *other))
    setattr(_Watched, f"__r{name}__", lambda self, other: self.apply(operation, other, self))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "abs", "neg"):
    _watch(getattr(operator, _name))
for _operation in (int, math.floor, math.ceil):
    _watch(_operation)


def _python_switches(function: Callable[[Any], Any], edges: list[float]) -> np.ndarray:
    """Where the path through a function changes, by bisection between times that take different paths."""

    def path_at(time: float) -> tuple[float, list[bytes]]:
        path: list[bytes] = []
        with suppress(TypeError):  # from a library that takes only plain numbers
            function(_Watched(time, path))
        return time, path

    pending, switches = list(itertools.pairwise(map(path_at, edges))), []
    while pending:
        left, right = pending.pop()
        if left[1] != right[1] and right[0] - left[0] > 1e-15 * edges[-1]:
            middle = path_at((left[0] + right[0]) / 2)
            pending += [(left, middle), (middle, right)]
        elif left[1] != right[1]:
            switches.append(right[0])
        if len(switches) > _MOST_SWITCHES:
            raise ValueError(_TOO_ROUGH)
    return np.array(switches)


def _missed(panels: list[Panel], times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A time in each stretch where a function is not what its panels make of it: a pulse between their points."""
    lefts, rights, samples = (np.array(column) for column in zip(*panels, strict=True))
    count = samples.shape[1]
    series = chebyshev.chebfit(chebyshev.chebpts2(count), samples.T, count - 1)
    own = np.searchsorted(lefts, times, side="right") - 1
    expected = chebyshev.chebval(2 * (times - lefts[own]) / (rights - lefts)[own] - 1, series[:, own], tensor=False)
    wrong = ~(abs(values - expected) <= _LEAST_PULSE)
    return times[wrong & np.diff(wrong, prepend=False)]


def as_schedule(schedule: Any, horizon: float) -> Staircase | Formula:
    """From a staircase, a function of τ or one number."""
    if isinstance(schedule, Staircase):
        if schedule.starts.size > _MOST_PIECES:
            raise ValueError(
                f"a staircase may have at most {_MOST_PIECES:,} pieces, but this has {schedule.starts.size:,}: "
                "use fewer, or give a smooth schedule as a function of τ"
            )
        return schedule
    if callable(schedule):
        return Formula(schedule, horizon)
    if np.ndim(schedule):
        raise TypeError(f"schedule must be a function of τ, a Staircase or one number, got {schedule!r:.60}")
    return Staircase(np.zeros(1), np.array([schedule]))
