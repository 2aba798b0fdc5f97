"""What every free energy offers the solver."""

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.numerics import Quadrature
from jaxreplica.saddle.newton import Vector

_FLOOR = 1e-100  # keeps the equations solvable where nothing at all is learnt


class Observables(NamedTuple):
    """The physical fields of a solution. One that a theory does not define stays NaN."""

    generalization_error: ArrayLike = math.nan
    prediction_error: ArrayLike = math.nan
    training_error: ArrayLike = math.nan
    teacher_overlap: ArrayLike = math.nan
    self_overlap: ArrayLike = math.nan
    norm: ArrayLike = 1.0
    susceptibility: ArrayLike = math.nan
    achieved_margin: ArrayLike = math.nan
    free_entropy: ArrayLike = math.nan
    energy: ArrayLike = math.nan
    entropy: ArrayLike = math.nan
    information_gain: ArrayLike = math.nan
    replicon: ArrayLike = math.nan
    mean_squared_error: ArrayLike = math.nan
    training_loss: ArrayLike = math.nan
    test_loss: ArrayLike = math.nan
    field_norm: ArrayLike = 1.0


class Rank(NamedTuple):
    """How a state compares with the other states of its model and α.

    Attributes:
        score: The dominant state has the greatest: φ, or at T = 0 the entropy, if any, less the energy.
        error: Its generalization error, by which it is informed or uninformed.
        valid: Whether it is a state at all, and not just a stationary point.
    """

    score: Array
    error: Array
    valid: Array

    @staticmethod
    def of(fields: Observables, valid: ArrayLike = True) -> "Rank":
        cold = jnp.nan_to_num(fields.entropy) - fields.energy
        score = jnp.where(jnp.isnan(fields.free_entropy), cold, fields.free_entropy)
        return Rank(score, jnp.asarray(fields.generalization_error), jnp.asarray(valid))


class AbstractTheory(eqx.Module):
    """A free energy at one α, in unbounded coordinates."""

    @abc.abstractmethod
    def start(self, quadrature: Quadrature) -> Vector:
        """A rough guess of the stationary point."""

    @abc.abstractmethod
    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        """The free energy's gradient, rearranged to be nearly linear in the coordinates."""

    @abc.abstractmethod
    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        """The fields at a stationary point."""

    def bound(self, point: Vector) -> Vector | None:
        """The greatest value of each coordinate at which the theory can be trusted, given the ones before it."""
        return None

    @property
    def mirrored(self) -> bool:
        """Whether the last coordinate's bound holds for its negative too."""
        return False

    @property
    def strict(self) -> bool:
        """Whether every state is a regular root, so that one which rounding could move is none."""
        return False

    def starts(self, quadrature: Quadrature) -> Array:
        """One guess in each basin that there may be, for a model with several states."""
        return self.start(quadrature)[None]

    @property
    def other_sheets(self) -> tuple[float, ...]:
        """Values of the second coordinate, beside the start's, from which it may settle elsewhere at the same R."""
        return ()

    def standing(self, point: Vector, quadrature: Quadrature) -> Rank:
        """The rank of a stationary point."""
        return Rank.of(self.observables(point, quadrature))


class AbstractKnownState(AbstractTheory):
    """A state that needs no solve, and so has no coordinates."""

    def start(self, quadrature: Quadrature) -> Vector:
        return jnp.zeros(0)

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return point


class Conjugates(NamedTuple):
    """q̂ = −2 ∂/∂q and R̂ = ∂/∂R of the energetic term. At the saddle the entropic term's are their negatives."""

    mutual: Array
    teacher: Array

    @staticmethod
    def of(gradient: tuple[Array, ...], factor: ArrayLike) -> "Conjugates":
        """From a term's derivatives in (q, R), times a factor."""
        return Conjugates(-2 * gradient[0] * factor + _FLOOR, gradient[1] * factor)

    def coordinates(self) -> Vector:
        """ln √q̂ and asinh(R̂/√q̂). Newton on the raw gradient diverges; on the difference of these it does not."""
        return jnp.stack([jnp.log(self.mutual) / 2, jnp.arcsinh(self.teacher / jnp.sqrt(self.mutual))])

    def climb(self, entropic: Vector) -> Array:
        """The equation for R, given the entropic `coordinates`, in a form free of α.

        Where no student with this R fits the examples, the other equation has no root. This one then still leads
        towards the R of the greatest capacity.
        """
        scale = jnp.exp(entropic[0])
        return jnp.arcsinh(self.teacher / self.mutual * scale**2) - jnp.arcsinh(jnp.sinh(entropic[1]) * scale)


def spread_tilts(alpha: Array) -> Array:
    """Values of atanh R from far against the teacher to far along it. The error falls no faster than 1/α."""
    far = jnp.log(2 + alpha) + 1.5
    return jnp.stack([-far, -1.8, -0.7, 0.7, 1.4, 2.2, far])


@jax.custom_jvp
def angle(coordinate: Array) -> tuple[Array, Array]:
    """The cosine tanh(z) and its sine, neither by subtraction."""
    decay = jnp.exp(-jnp.abs(coordinate))
    return jnp.tanh(coordinate), 2 * decay / (1 + decay**2)


@angle.defjvp
def _angle_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    cosine, sine = angle(*primals)
    return (cosine, sine), (sine**2 * tangents[0], -cosine * sine * tangents[0])
