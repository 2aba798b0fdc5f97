"""Schedules u_min(τ), and the mixture of thresholds that each has used by a given α."""

import bisect
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models.schedules import THRESHOLD
from jaxreplica.numerics.adaptive import Panel, compress, refine_panels

_FIRST_PANELS = 128
_RULE_SIZES = (12, 16, 32, 64)


class Mixture(NamedTuple):
    """Thresholds and their weights. One that is not `exact` stands for a continuous distribution."""

    thresholds: np.ndarray
    shares: np.ndarray
    exact: bool = True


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
        """The one exact mixture."""
        yield Mixture(self.thresholds, self.shares(alpha))


class Formula:
    """Any function of τ, sampled densely around whatever kinks and jumps it has up to a horizon."""

    starts = np.zeros(1)

    def __init__(self, function: Callable[[float], Any], horizon: float) -> None:
        self._function = function
        panels = refine_panels(self, (horizon * np.linspace(0, 1, _FIRST_PANELS + 1) ** 2).tolist(), 1e-13)
        if panels is None:
            raise ValueError("the schedule jumps too often to be integrated: give it as a Staircase")
        self._panels = panels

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
        """Ever larger Gauss rules for the distribution of thresholds, in which G_E is smooth however rough u_min(τ)."""
        if alpha == 0:
            yield Mixture(np.array([self(0.0)]), np.ones(1))
            return
        last = bisect.bisect_left(self._panels, alpha, key=lambda panel: panel.left) - 1
        panels = [*self._panels[:last], Panel.of(self, self._panels[last].left, alpha)]
        thresholds = np.concatenate([panel.values for panel in panels])
        durations = np.concatenate([panel.weights for panel in panels])
        for size in _RULE_SIZES:
            nodes, shares = compress(thresholds, durations, size)
            yield Mixture(nodes, shares, exact=nodes.size < size)


def as_schedule(schedule: Any, horizon: float) -> Staircase | Formula:
    """From a staircase, a function of τ or one number."""
    if isinstance(schedule, Staircase):
        return schedule
    if callable(schedule):
        return Formula(schedule, horizon)
    if np.ndim(schedule):
        raise TypeError(f"schedule must be a function of τ, a Staircase or one number, got {schedule!r:.60}")
    return Staircase(np.zeros(1), np.array([schedule]))
