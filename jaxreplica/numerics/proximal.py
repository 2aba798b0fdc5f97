"""Proximal maps."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Array

from jaxreplica.numerics.quadrature import Features


class ProximalMap(NamedTuple):
    """h ↦ argmin [V(λ) + (λ − h)²/2x], for one x.

    Attributes:
        minimise: Given h, the global minimiser λ and V(λ).
        features: Those of the minimiser as a function of h.
        zero: An h at which the minimiser changes sign, unless it does so at a break.
        jumps: Whether the minimiser jumps anywhere.
    """

    minimise: Callable[[Array], tuple[Array, Array]]
    features: Features
    zero: Array
    jumps: Array
