"""The potentials that a search ranges over, and the coordinates in which it moves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxreplica.models import Potential
from jaxreplica.models.potentials import AbstractPotential
from jaxreplica.models.rules import AbstractRule
from jaxreplica.optimization.network import SoftplusNetwork, fit_network

UNITS = 5
_BENDS = 2
# A convex height is a square, whose slope vanishes at 0, so each unit starts with this share of the greatest.
_SEED_HEIGHT = 1e-3


class Family(NamedTuple):
    """Potentials of one structure.

    Attributes:
        start: The first coordinates, which the optimiser sees as its parameters.
        function: From coordinates to V, differentiably. It is a pytree, so that equal families share a program.
        searched: The rule whose function is swapped at each step. It may leave out regimes, to compile sooner.
        finished: From V to the rule that is reported, which leaves out none.
    """

    start: PyTree
    function: Callable[[PyTree], Any]
    searched: Potential
    finished: Callable[[Any], Potential]


def choose_family(rule: AbstractRule, *, units: int | None, convex: bool, real: bool = False) -> Family:
    """The rule's own module if it has numbers and no `units` are asked for, and otherwise a network fitted to it."""
    own = rule.function if isinstance(rule, Potential) and units is None else None
    fixed = not jax.tree.leaves(eqx.filter(own, eqx.is_inexact_array))
    if real and fixed:
        raise ValueError(
            "the network is a cost of the stability, so it cannot fit real labels: in Python, give a Potential of "
            "your own Equinox module, or use tune for a number such as huber_width"
        )
    if not isinstance(rule, Potential | AbstractPotential):
        raise ValueError(
            f"the rule {type(rule).__name__} has no potential to start from: "
            "use a loss such as the preset 'logistic', or your own Potential"
        )
    if isinstance(own, SoftplusNetwork) and not (convex and jnp.any(own.heights < 0)):
        return _of_network(own, rule.temperature, convex)
    if isinstance(own, SoftplusNetwork) or fixed:
        return _of_network(fit_network(rule, units or UNITS, convex=convex), rule.temperature, convex)
    if convex:
        raise ValueError(
            "convex=True cannot constrain your own module: build it convex, or pass units= to start a network from it"
        )
    assert isinstance(rule, Potential)
    return _of_module(rule)


class _NetworkAt(eqx.Module):
    """From one vector to a network. Heights and sharpness span decades, so both move on logarithmic scales."""

    convex: bool = eqx.field(static=True)

    def __call__(self, point: Array) -> SoftplusNetwork:
        drifts = point.size % 3
        heights, places, logs = point[drifts:].reshape(3, -1)
        heights = jnp.sinh(heights) ** (2 if self.convex else 1)
        return SoftplusNetwork(heights, places, jnp.exp(logs), point[0] if drifts else None)


def _of_network(network: SoftplusNetwork, temperature: Any, convex: bool) -> Family:
    def rule(network: SoftplusNetwork, falls_for_ever: bool = convex and network.drift is None) -> Potential:
        minimum = math.inf if falls_for_ever else None
        return Potential(network, temperature=temperature, minimum=minimum, bends=0 if convex else _BENDS)

    heights = network.heights
    if convex:
        greatest = jnp.maximum(jnp.max(heights), 0.0 if network.drift is None else jnp.abs(network.drift))
        heights = jnp.sqrt(jnp.maximum(heights, _SEED_HEIGHT * greatest))
    drift = [] if network.drift is None else [network.drift]
    start = jnp.hstack([*drift, jnp.arcsinh(heights), network.places, jnp.log(network.sharpness)])
    return Family(start, _NetworkAt(convex), rule(network, falls_for_ever=True), rule)


def _of_module(rule: Potential) -> Family:
    numbers, rest = eqx.partition(rule.function, eqx.is_inexact_array)

    def with_function(function: Any) -> Potential:
        # A declared place of the minimum would go stale as the numbers move, so the scan finds it.
        minimum = math.inf if rule.falls_for_ever else None
        return Potential(function, temperature=rule.temperature, kinks=rule.kinks, minimum=minimum, bends=rule.bends)

    return Family(numbers, eqx.Partial(eqx.combine, rest), with_function(rule.function), with_function)
