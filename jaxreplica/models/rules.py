"""What theory asks of a learning rule, and the rules that are resolved by a solve of their own."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.parameters import number
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.proximal import ProximalMap


class AbstractRule(eqx.Module):
    """How the student is chosen."""


class Thermal(NamedTuple):
    """A student's weight on one example, for a cavity field of mean m and one fixed variance v.

    Attributes:
        features: Those of ∂ ln Z/∂m.
        error_steps: Further steps, of the chance of a training error.
        near: Given means, the function (m, v) ↦ ln Z, valid infinitesimally near them and v.
        averages: Given means, the thermal averages of V and of the event Δ < 0.
    """

    features: Features
    error_steps: list[Step]
    near: Callable[[Array], Callable[[Array, Array], Array]]
    averages: Callable[[Array], tuple[Array, Array]]


class AbstractEnsemble(eqx.Module):
    """A distribution of students, Z(m, v) = ∫Dz exp(−βV(m + √v z)) for each example."""

    @property
    @abc.abstractmethod
    def inverse_temperature(self) -> Array:
        """β, or NaN at zero temperature."""

    @abc.abstractmethod
    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        """Z and its averages at this variance."""


class Minimum(NamedTuple):
    """The stabilities [low, high] at which a potential takes its least value. Either end may be infinite."""

    low: Array
    high: Array
    value: Array
    exists: Array


class AbstractLoss(eqx.Module):
    """A cost V(Δ) whose sum over the examples can be minimised."""

    @abc.abstractmethod
    def proximal(self, log_step: Array) -> ProximalMap:
        """h ↦ argmin [V(Δ) + (Δ − h)²/2x], for x = exp(log_step)."""

    @abc.abstractmethod
    def least(self) -> Minimum | None:
        """Where V is least, or None if it surely has no least value."""


def split_temperature(temperature: Array | None) -> tuple[Array, Array]:
    """Whether T is 0, and a β that is finite and has finite slopes even then."""
    if temperature is None:
        return jnp.asarray(True), jnp.float64(1.0)
    cold = temperature == 0
    return cold, 1 / jnp.where(cold, 1.0, temperature)


class Annealed(AbstractRule):
    """Error counting in the annealed approximation, which averages Z in place of ln Z (lecture 2)."""

    temperature: Array | None = number("temperature")


class Bayes(AbstractRule):
    """The centre of mass of the posterior: no student generalises better (lecture 3)."""


class Optimal(AbstractRule):
    """The minimum of the potential that reaches the Bayes error. The potential depends on α (section 3.4)."""


class MaxStability(AbstractRule):
    """The student whose least stability is greatest. None exists past the capacity."""


class Adaline(AbstractRule):
    """V = (Δ − κ)²/2κ², minimised over κ too. Below α = 1 it is the pseudo-inverse."""
