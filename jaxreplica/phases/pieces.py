"""Solutions along α, in the form that every kind of model is reduced to."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import scipy

from jaxreplica.numerics.status import Status
from jaxreplica.theory.base import Observables

NEAR = 1e-5
"""The relative distance in α within which the ends of two pieces meet."""

Ending = Literal["open", "fold", "freezing", "rival", "lost"]
"""Why a piece ends: it leaves its theory's range, turns, has no entropy left, meets a lower minimum in q, or could
not be followed, as at a corner."""


class State(NamedTuple):
    """One solution. Of the stable ones at an α, the dominant has the greatest `score`."""

    alpha: float
    fields: Observables
    score: float
    residual: float = 0.0
    iterations: int = 0
    status: Status = Status.CONVERGED

    def __getitem__(self, name: str) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        return float(getattr(self.fields, name))


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """A stretch of one solution on which α grows and local stability does not change.

    Attributes:
        phase: "ordinary", or for Ising weights also "frozen", "perfect" (J = T) or "opposite" (J = −T).
        stable: Whether it is a local maximum of φ in R, and a minimum in q.
        alphas: Rising values of α, ends included, that resolve the piece.
        state: The solution at any α between the ends.
        endings: Why it ends where it does, below and above.
        eligible: Whether it can be dominant if it is stable, because no minimum in q lies lower.
        cusp: Whether φ has a cusp there, which makes it a state whatever lies beside it.
    """

    phase: str
    stable: bool
    alphas: np.ndarray
    state: Callable[[float], State]
    endings: tuple[Ending, Ending] = ("open", "open")
    eligible: bool = True
    cusp: bool = False

    @property
    def low(self) -> float:
        return float(self.alphas[0])

    @property
    def high(self) -> float:
        return float(self.alphas[-1])

    def nearest(self, alpha: float) -> State:
        """The state at α, or at the end that is nearest to it."""
        return self.state(min(max(alpha, self.low), self.high))

    def nodes(self, low: float, high: float) -> list[float]:
        """`low`, the resolving values of α that lie between, and `high`."""
        return [low, *self.alphas[(self.alphas > low) & (self.alphas < high)].tolist(), high]


class Doubt(NamedTuple):
    """A range of α in which something could not be located, and why."""

    low: float
    high: float
    reason: str

    def __str__(self) -> str:
        low, high = f"{self.low:.6g}", f"{self.high:.6g}"
        return f"{self.reason} " + (f"at alpha = {low}" if low == high else f"for alpha in [{low}, {high}]")


class LostCurveError(ArithmeticError):
    """Newton's method failed on a curve that it had already followed."""


def root_between(function: Callable[[float], float], low: float, high: float) -> float:
    """Where a function changes sign, to rounding error. It may jump there, even to infinity."""

    def bounded(x: float) -> float:
        if math.isnan(value := function(x)):
            raise LostCurveError
        return min(max(value, -1e3), 1e3)

    return float(scipy.optimize.brentq(bounded, low, high, xtol=1e-14, rtol=1e-13, maxiter=300))  # pyright: ignore[reportArgumentType]


def geometric(low: float, high: float) -> np.ndarray:
    """Values of α that are at most 10% apart."""
    return np.geomspace(low, high, 3 + int(10 * math.log(high / low)))
