"""The states of Ising students, liquid and frozen alike, as the peaks of one function of R:

−f(R) = min over β′ ≤ β, min over q, of φ(q, R; β′)/β′.

Its slope in β′ is minus the entropy over β′². So the minimum lies at β itself for a liquid, and at the glass
temperature for a frozen state. A frozen state near its spinodal is a valley of φ at that temperature, and so cannot be
found by cooling a liquid.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica.models.rules import split_temperature
from jaxreplica.numerics import Quadrature
from jaxreplica.saddle.marching import Reading, find_peaks
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.entropic import has_ising_teacher, ising_bound
from jaxreplica.theory.ising import COLDEST, Frozen

_MOST_PEAKS = 3  # for each sign of R
_FAINTEST = -16.0  # below this ln √q̂ nothing depends on it
_FIRMEST = 7.5  # past this ln √q̂ a liquid is within 1e-5 of its limit T → 0
_BORDERLINE = 0.02  # in ln β and in the relative entropy: nearer to freezing, a peak may be of either kind


class IsingPeaks(NamedTuple):
    """Where the states lie.

    Attributes:
        liquids: For each peak that may be a liquid, its coordinates. The other rows are NaN.
        frozen: The same for `Frozen`.
        exists: Which rows hold a peak.
        molten: Which peaks surely have a positive entropy.
        corners: For each sign of R, whether −f still rises where R is too near its end to resolve.
        complete: Whether the whole range of R was searched.
    """

    liquids: Array
    frozen: Array
    exists: Array
    molten: Array
    corners: Array
    complete: Array


def _coordinates(point: Vector, binary_teacher: bool) -> Vector:
    """Those of `Frozen`, from a place that is close to atanh(R/R_max) at every q̂, ln β′ and ln √q̂."""
    place, log_beta, log_noise = point
    if binary_teacher:
        ratio = place * jnp.sqrt(jnp.exp(-2 * log_noise) + 4 / (2.5 + jnp.abs(place)))
    else:
        ratio = jnp.sinh(place) * jnp.sqrt(jnp.exp(-2 * log_noise) + 1)
    return jnp.stack([log_noise, jnp.arcsinh(ratio), log_beta])


def ising_peaks(theory: Frozen, sides: tuple[float, ...], nodes: int, wanted: ArrayLike) -> IsingPeaks:
    """Walk from R = 0 to the end of its range, for each sign in `sides`."""
    binary = has_ising_teacher(theory.teacher, theory.weights)
    cold, beta = split_temperature(theory.loss.temperature)
    coldest, hottest = jnp.log(jnp.where(cold, 1 / COLDEST, beta)), -jnp.log1p(theory.alpha) - 20
    quadrature = Quadrature(jnp.where(wanted, 2 / 3, 0.0), nodes)

    def spare(point: Array) -> Array:
        """How much further ln β′ may rise."""
        return jnp.minimum(coldest - point[..., 2], _FIRMEST - point[..., 0])

    def read(point: Vector) -> Reading:
        own = _coordinates(point, binary)
        for_noise, for_ratio, entropy = theory.balance(own, quadrature)
        # The equation for R̂, on the scale that R̂ has for the weights.
        scale = lax.rsqrt(1 + jnp.exp(-2 * own[0]))
        driven, held = scale * jnp.exp(for_noise) * jnp.sinh(own[1] + for_ratio), scale * jnp.sinh(own[1])
        for_beta = jnp.minimum(jnp.maximum(entropy, hottest - own[2]), 3 * spare(own))
        for_noise = jnp.maximum(for_noise, _FAINTEST - own[0])
        end = ising_bound(own, binary)[1]
        room = 2 * jnp.abs(point[0]) * (end - jnp.abs(own[1])) + jnp.maximum(5 - jnp.abs(point[0]), 0.0)
        return Reading(
            jnp.stack([jnp.arcsinh(driven) - jnp.arcsinh(held), for_beta, for_noise]),
            room if binary else jnp.log(2 + theory.alpha) + 9 - jnp.abs(point[0]),
            entropy[None],
        )

    def stride(place: Array) -> Array:
        return 0.3 + 0.3 * jnp.abs(place)

    def walk(side: Array) -> tuple[Array, ...]:
        guess = theory.start(quadrature)
        # It starts just short of R = 0, where the peak of a blind student lies.
        start = jnp.stack([-0.02 * side, jnp.minimum(guess[2], coldest), guess[0]])
        return find_peaks(read, start, side, stride, most=_MOST_PEAKS, notes=1, wanted=wanted)

    points, notes, rising, complete = lax.map(walk, jnp.array(sides))
    points = jnp.stack([_coordinates(point, binary) for point in points.reshape(-1, 3)])
    entropy, log_beta = notes.ravel(), points[:, 2]
    beyond = jnp.stack([jnp.abs(point[1]) - ising_bound(point, binary)[1] for point in points])
    # Between walls that no student keeps to, the entropy is negative at every temperature.
    exists = (beyond < -1e-3) & (log_beta > hottest + 1)
    cooled = exists & (spare(points) < _BORDERLINE)
    further = jnp.where(points[:, 0] > _FIRMEST - _BORDERLINE, coldest - log_beta, 0.0)
    return IsingPeaks(
        liquids=jnp.where(cooled[:, None], jnp.stack([points[:, 0] + further, points[:, 1]], axis=1), jnp.nan),
        frozen=jnp.where(
            exists[:, None],
            jnp.where((cooled & (entropy > _BORDERLINE))[:, None], jax.vmap(theory.limit)(points), points),
            jnp.nan,
        ),
        exists=exists,
        molten=cooled & (entropy > _BORDERLINE) & (further == 0) & ~cold,
        corners=rising | jnp.any(beyond.reshape(len(sides), -1) >= -1e-3, axis=1),
        complete=jnp.all(complete),
    )
