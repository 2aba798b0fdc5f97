"""The entropic term G_S, and the two coordinates in which each kind of weight space is solved."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeights, AbstractWeightSpace, Ising, Overlaps
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.price import gradient_at_zero, slope, with_slope
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import Conjugates, angle


@jax.custom_jvp
def _scale_and_spread(coordinate: Array) -> tuple[Array, Array]:
    """√q and 1 − q from ½ ln(q/(1 − q)), with slopes that cancel at neither end."""
    ratio = jnp.exp(jnp.minimum(coordinate, 300.0))
    root = jax.lax.rsqrt(1 + ratio**2)
    return ratio * root, root**2


@_scale_and_spread.defjvp
def _scale_and_spread_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    scale, spread = _scale_and_spread(*primals)
    return (scale, spread), (scale * spread * tangents[0], -2 * scale**2 * spread * tangents[0])


class FieldMoments(NamedTuple):
    """The teacher's field is `cosine` · t with variance `doubt`; the student's, `scale` · t with `spread`."""

    cosine: Array
    doubt: Array
    scale: Array
    spread: Array

    @staticmethod
    def at(point: Vector) -> "FieldMoments":
        """From the coordinates ½ ln(q/(1 − q)) and asinh(R/√(q − R²))."""
        cosine, sine = angle(point[1])
        return FieldMoments(cosine, sine**2, *_scale_and_spread(point[0]))

    @staticmethod
    def by_overlap(point: Vector) -> "FieldMoments":
        """From the coordinates atanh R and ½ ln((q − R²)/(1 − q)), so that q can vary at a fixed R."""
        overlap, sine = angle(point[0])
        bias, spread = sine**2 * jax.nn.sigmoid(2 * point[1]), sine**2 * jax.nn.sigmoid(-2 * point[1])
        return FieldMoments.of(Overlaps(overlap, overlap**2 + bias, spread, bias))

    @staticmethod
    def of(overlaps: Overlaps) -> "FieldMoments":
        scale = jnp.sqrt(overlaps.mutual)
        return FieldMoments(overlaps.teacher / scale, overlaps.bias / overlaps.mutual, scale, overlaps.spread)

    def overlaps(self) -> Overlaps:
        return Overlaps(self.cosine * self.scale, self.scale**2, self.spread, self.scale**2 * self.doubt)


class Entropic(NamedTuple):
    """The order parameters at a point, G_S there, the `Conjugates.coordinates` of its derivatives, and γ_S.

    Ising weights also give the mean entropy of a single weight in its field.
    """

    fields: FieldMoments
    entropy: Array
    conjugates: Vector
    replicon_factor: Array
    single_entropy: ArrayLike = math.nan


def has_ising_teacher(teacher: AbstractTeacher, weights: AbstractWeightSpace) -> bool:
    """Whether the student J = T exists among Ising students."""
    return isinstance(weights, Ising) and teacher.weight_kind != "spherical"


def ising_bound(point: Vector, binary_teacher: bool) -> Vector:
    """The coordinates past which an Ising student has a negative entropy and q ≈ 1, or else 1 − R < 1e-12."""
    variance = jnp.exp(2 * jnp.minimum(point[0], 14.0))
    # 1 − R is about exp(2q̂ − 2R̂) while R̂ > 2q̂, and exp(−R̂²/2q̂) after that.
    ratio = jnp.where(variance < 14, (14 + variance) / jnp.sqrt(variance), jnp.sqrt(56.0))
    return jnp.stack([14.0, jnp.arcsinh(ratio) if binary_teacher else 40.0])


def _ising(weights: Ising, binary_teacher: bool, point: Vector, quadrature: Quadrature) -> Entropic:
    """G_S = extr [ −q̂(1 − q)/2 − R R̂ + ψ ], ψ = E_T ∫Dz ln 2cosh(√q̂ z + R̂T), solved in the conjugates' coordinates.

    The extremum gives R = ∂ψ/∂R̂ and 1 − q = 2 ∂ψ/∂q̂, which Price's theorem turns into averages of the slopes.
    G_S is then q̂(1 − q)/2 and the mean entropy of one weight, neither of which cancels as q → 1.
    """
    noise = jnp.exp(point[0])
    signal = noise * jnp.sinh(point[1])
    side = jnp.where(signal < 0, -1.0, 1.0)
    centre, width = (signal, noise) if binary_teacher else (jnp.zeros(()), noise * jnp.cosh(point[1]))
    # Near R = 1 the weights that differ from the teacher's come from the Gaussian's tail, so the nodes move there.
    shift = jnp.clip(jnp.minimum(2 * width, jnp.abs(centre) / width) - 3, 0.0, 5.0)
    shift = jax.lax.stop_gradient(side * shift)
    middle = centre - shift * width

    def moments(field: Array) -> tuple[Array, ...]:
        mean, variance = with_slope(slope(weights.log_partition))(field)
        sign = jnp.where(field < 0, -1.0, 1.0)
        rare = variance / (2 + 2 * sign * mean)  # the chance of the weight's less likely value
        lag = 2 * side * jnp.where(sign == side, rare, 1 - rare)
        return 2 * sign * field * rare - jnp.log1p(-rare), mean, variance, mean**2, lag, lag**2, variance**2

    def folded(z: Array) -> list[Array]:
        tilt = jnp.exp(shift * z)
        above, below = moments(middle + width * z), moments(middle - width * z)
        return [a * tilt + b * (1 / tilt) for a, b in zip(above, below, strict=True)]

    features = Features([Step(jnp.abs(middle) / width, 0.5 / width)], support=(0.0, jnp.inf))
    single_entropy, mean, spread, mutual, lag, lag_squared, factor = (
        jnp.exp(-(shift**2) / 2) * part for part in panel_average(folded, features=features, quadrature=quadrature)
    )
    mean, mutual = jnp.where(shift == 0, mean, side - lag), jnp.where(shift == 0, mutual, 1 - spread)
    overlap = mean if binary_teacher else signal * spread
    bias = jnp.where(overlap**2 < 0.7, mutual - overlap**2, jnp.maximum(lag_squared - lag**2, 1e-12 * spread))
    bias = jnp.maximum(bias, (noise * spread) ** 2)  # a true bound, met where a small q̂ leaves only rounding
    entropy = single_entropy + noise**2 * spread / 2
    return Entropic(FieldMoments.of(Overlaps(overlap, mutual, spread, bias)), entropy, point, factor, single_entropy)


def entropic(
    teacher: AbstractTeacher,
    weights: AbstractWeightSpace,
    point: Vector,
    quadrature: Quadrature,
    *,
    by_overlap: bool = False,
) -> Entropic:
    """The entropic side of the saddle-point equations. An explicit G_S may be taken in `FieldMoments.by_overlap`."""
    if isinstance(weights, Ising):
        return _ising(weights, has_ising_teacher(teacher, weights), point, quadrature)
    assert isinstance(weights, AbstractWeights)
    fields = FieldMoments.by_overlap(point) if by_overlap else FieldMoments.at(point)
    overlaps = fields.overlaps()
    gradient = gradient_at_zero(lambda dq, dr: weights.entropy(overlaps.shifted(dq, dr)))
    conjugates = Conjugates.of(gradient, -1.0).coordinates()
    return Entropic(fields, weights.entropy(overlaps), conjugates, weights.replicon_factor(overlaps))


def entropy_at_overlap(
    teacher: AbstractTeacher, weights: AbstractWeightSpace, coordinate: Array, quadrature: Quadrature
) -> tuple[Array, Array, Array]:
    """R, √(1 − R²), and s₀(R): the entropy of all students at that angle. It is G_S at q = R², where q̂ = 0."""
    if isinstance(weights, Ising) and not has_ising_teacher(teacher, weights):
        signal = jnp.sinh(coordinate)

        def moments(t: Array) -> tuple[Array, Array]:
            psi, mean = with_slope(weights.log_partition)(signal * t)
            return 2 * (psi - signal * t * mean), 2 * t * mean

        features = Features([Step(0.0, 0.5 / jnp.cosh(coordinate))], support=(0.0, jnp.inf))
        entropy, cosine = panel_average(moments, features=features, quadrature=quadrature)
        return cosine, jnp.sqrt(1 - cosine**2), entropy
    cosine, sine = angle(coordinate)
    if isinstance(weights, Ising):
        size = 2 * jnp.where(coordinate < 0, -coordinate, coordinate)
        return cosine, sine, jnp.log1p(jnp.exp(-size)) + size * jax.nn.sigmoid(-size)
    assert isinstance(weights, AbstractWeights)
    return cosine, sine, weights.entropy(Overlaps(cosine, cosine**2, sine**2, jnp.zeros(())))
