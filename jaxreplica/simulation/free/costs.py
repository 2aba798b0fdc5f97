"""A loss as the minimiser sees it: values and derivatives on the host, and its corners."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models import Potential
from jaxreplica.numerics.price import slope
from jaxreplica.simulation.shapes import kinks_of, shape_of

_BESIDE = 1e-12


@eqx.filter_jit
def _derivatives(rule: Any, places: Any) -> Array:
    return jnp.stack([rule(places), slope(rule)(places), slope(slope(rule))(places)])


class Cost:
    """V, of a stability or a residual.

    Attributes:
        corners: The places at which its slope jumps upwards. Examples come to rest on them.
        rises: Those jumps.
    """

    def __init__(self, rule: Any) -> None:
        self.rule = rule
        kinks = kinks_of(rule)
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
