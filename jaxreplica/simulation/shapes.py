"""The features of a potential that decide how it can be minimised."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models.potentials import Potential, SurveyedPotential
from jaxreplica.numerics.price import with_slope

_NEAR = 1e-9
_FAR_LEFT = -40.0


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
def _probe(rule: Any, places: Array) -> tuple[Array, Array]:
    return with_slope(rule)(places)


@eqx.filter_jit
def _least(rule: Any) -> Array:
    least = (SurveyedPotential(rule, rule.survey()) if isinstance(rule, Potential) else rule).least()
    return jnp.full(2, jnp.nan) if least is None else jnp.where(least.exists, jnp.stack(least[:2]), jnp.nan)


def is_walled(rule: Any) -> bool:
    """Whether V is infinite for very wrong examples, so that a random student cannot be a start."""
    return isinstance(rule, Potential) and bool(np.isinf(rule(_FAR_LEFT)))


def shape_of(rule: Any) -> Shape:
    """Look at both sides of each kink that a potential declares."""
    kinks = np.asarray(rule.kinks if isinstance(rule, Potential) else rule.breaks(), float)
    jumps = corners = np.zeros(0, bool)
    if kinks.size:
        values, slopes = np.asarray(_probe(rule, jnp.asarray(np.stack([kinks - _NEAR, kinks + _NEAR]))))
        finite = np.isfinite(values).all(axis=0)
        kinks, values, slopes = kinks[finite], values[:, finite], slopes[:, finite]
        steepest = np.abs(slopes).max(axis=0)
        jumps = np.abs(values[1] - values[0]) > 100 * _NEAR * (1 + steepest)
        corners = np.abs(slopes[1] - slopes[0]) > 1e-6
    at_zero = bool(np.any(corners & (kinks == 0)))
    return Shape(_least(rule), bool(jumps.any()), bool(corners.any()), at_zero, is_walled(rule))
