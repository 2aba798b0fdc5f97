"""The features of a potential that decide how it can be minimised."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models.potentials import Potential, SurveyedPotential
from jaxreplica.numerics.kinks import FAR
from jaxreplica.numerics.price import slope

_NEAR = 1e-9
_BESIDE_WALL = 0.01
_FAR_LEFT = -40.0
_BESIDE = 1e-12


class Shape(eqx.Module):
    """What descent must know of V.

    Attributes:
        least: The ends of the interval on which V is least, or NaN.
        jumps: Whether V has a finite jump, which no gradient sees.
        cornered: Whether its slope jumps.
        holds_at_zero: Whether it does so at Δ = 0, where a share of the examples then comes to rest.
        walled: Whether V is infinite for very wrong examples.
    """

    least: Array
    jumps: bool = eqx.field(static=True)
    cornered: bool = eqx.field(static=True)
    holds_at_zero: bool = eqx.field(static=True)
    walled: bool = eqx.field(static=True)


@eqx.filter_jit
def _derivatives(rule: Any, places: Any) -> Array:
    return jnp.stack([rule(places), slope(rule)(places), slope(slope(rule))(places)])


@eqx.filter_jit
def _scan(rule: Any) -> tuple[Array, Array]:
    """The one interval on which V is least, and a kink that was not found. Either is NaN if there is none."""
    single, kink = jnp.asarray(True), jnp.float64(jnp.nan)
    if isinstance(rule, Potential):
        rule = SurveyedPotential(rule, rule.survey())
        single, kink = ~rule.found.ambiguous, rule.found.faults.kink
    if (least := rule.least()) is None:
        return jnp.full(2, jnp.nan), kink
    return jnp.where(least.exists & single, jnp.stack(least[:2]), jnp.nan), kink


@eqx.filter_jit
def _breaks(rule: Any) -> list:
    return list(rule.breaks())


def is_walled(rule: Any) -> bool:
    """Whether V is infinite for very wrong examples, so that a random student cannot be a start."""
    return isinstance(rule, Potential) and bool(np.isinf(rule(_FAR_LEFT)))


def _kinks_of(rule: Any) -> np.ndarray:
    """Where V or one of its derivatives jumps, in ascending order."""
    kinks = np.unique(np.asarray(_breaks(rule), float))
    return kinks[kinks < FAR]


def shape_of(rule: Any) -> Shape:
    """Look at both sides of each kink of a potential. Raise `ValueError` if its program hides another."""
    kinks = _kinks_of(rule)
    (least, hidden), walled = _scan(rule), is_walled(rule)
    # The scan takes the steep rise of a barrier, just beside its wall, for a kink.
    if not np.isnan(hidden) and not (walled and np.any(np.abs(kinks - float(hidden)) < _BESIDE_WALL)):
        raise ValueError(f"the potential has a kink, jump or wall near stability {hidden:.2g}: declare it in kinks=")
    jumps = corners = np.zeros(0, bool)
    if kinks.size:
        values, slopes, _ = np.asarray(_derivatives(rule, np.stack([kinks - _NEAR, kinks + _NEAR])))
        finite = np.isfinite(values).all(axis=0)
        kinks, values, slopes = kinks[finite], values[:, finite], slopes[:, finite]
        steepest = np.abs(slopes).max(axis=0)
        jumps = np.abs(values[1] - values[0]) > 100 * _NEAR * (1 + steepest)
        corners = np.abs(slopes[1] - slopes[0]) > 1e-6
    at_zero = bool(np.any(corners & (kinks == 0)))
    return Shape(least, bool(jumps.any()), bool(corners.any()), at_zero, walled)


class Cost:
    """V, of a stability or a residual.

    Attributes:
        corners: The places at which its slope jumps upwards. Examples come to rest on them.
        rises: Those jumps.
    """

    def __init__(self, rule: Any) -> None:
        self.rule = rule
        kinks = _kinks_of(rule)
        sides = kinks + _BESIDE * (1 + np.abs(kinks)) * np.array([[-1], [1]])
        values, slopes, _ = np.asarray(_derivatives(rule, sides))
        if isinstance(rule, Potential) and (shape_of(rule).jumps or not np.isfinite(values).all()):
            raise ValueError(
                "a potential with a jump or an infinite wall cannot be minimised with a free norm: soften it"
            )
        rises = slopes[1] - slopes[0]
        self.corners, self.rises = kinks[rises > 1e-9], rises[rises > 1e-9]

    def off_corners(self, places: np.ndarray) -> np.ndarray:
        """The places, with any that is exactly on a corner moved to its right, where the slope is defined."""
        return np.where(np.isin(places, self.corners), places + 1e-15 * (1 + np.abs(places)), places)

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """V, V′ and V″ along a first axis."""
        return np.asarray(_derivatives(self.rule, places))
