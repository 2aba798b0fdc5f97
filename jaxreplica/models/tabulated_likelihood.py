"""A user's probability P(u), cut into panels on which it is a polynomial to rounding, and its Gaussian smoothing."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.polynomial.chebyshev import chebvander

from jaxreplica._backend.control import loop
from jaxreplica.numerics.elementwise import Elementwise
from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.kinks import Kinks
from jaxreplica.numerics.ordering import ascending, sort
from jaxreplica.numerics.special import normal_density

FARTHEST = 12.5
"""No Gaussian average of the theory gives weight to a field beyond this."""

_DEGREE = 32
_NODES = 20
_REACH, _WINDOW = 9.01, (-3.003, 3.003)  # the ends of a smoothing, and its own edges, in standard deviations
_LENGTHS = np.geomspace(1e-4, 2 * FARTHEST, 60)
_TOLERANCES = np.array([2e-12, 1e-8])  # on P, and on the change that its slope gives over half a panel
_NARROW = 0.1
_COARSE, _DENSE = 2 * _DEGREE + 1, 2049


@functools.cache
def _projection(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in [0, 1] with both ends, so that no jump hides between panels; and orthonormal polynomials on them."""
    points = -np.cos(np.linspace(0, np.pi, count))
    return (1 + points) / 2, np.linalg.qr(chebvander(points, _DEGREE))[0]


def _nudge(field: Array) -> Array:
    return 1e-14 * (1 + jnp.abs(field))


def _points(left: Array, right: Array, count: int) -> Array:
    """They stay just inside, since an end may be a kink."""
    low, high = (left + _nudge(left))[..., None], (right - _nudge(right))[..., None]
    return low + (high - low) * _projection(count)[0]


def _roughness(chance: Elementwise, left: Array, right: Array, count: int) -> Array:
    """At each point of each panel, how far P or its slope is from a polynomial, in units of what is allowed."""
    points, basis, length = _points(left, right, count), _projection(count)[1], (right - left)[..., None]
    values = jnp.stack([chance(points) / _TOLERANCES[0], chance.derivative(points) * length / (2 * _TOLERANCES[1])])
    return jnp.where(length > 1e-12, jnp.abs(values - values @ basis @ basis.T).max(axis=0), 0.0)


def lay_panels(chance: Elementwise, found: Kinks, count: int) -> Array:
    """The edges between `count` panels, besides the kinks. Each is as long as it can be, and spare ones are empty."""
    # A panel ends at a narrow feature, where its points are dense enough to see it.
    kinks = found.places
    stops = jnp.concatenate([kinks, jnp.where(found.widths < _NARROW, found.centres, FARTHEST)])

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, laid, edges = state
        rights = jnp.minimum(left + _LENGTHS, jnp.min(jnp.where(stops > left, stops, FARTHEST), initial=FARTHEST))
        smooth = _roughness(chance, jnp.full_like(rights, left), rights, _COARSE).max(axis=-1) < 0.25
        right = rights[jnp.maximum(jnp.argmin(jnp.append(smooth, False)) - 1, 0)]
        # The kinks are left out, as they move.
        own = ~jnp.any(right == kinks)
        return right, laid + own, jnp.where(own & (np.arange(count - 1) == laid), right, edges)

    start = (jnp.float64(-FARTHEST), jnp.int32(0), jnp.full(count - 1, FARTHEST, jnp.float64))
    return loop(lambda state: (state[0] < FARTHEST) & (state[1] < count - 1), advance, start)[2]


def panel_ends(edges: Array, kinks: Array) -> tuple[Array, Array]:
    """The left and right ends of all the panels."""
    ends = sort(jnp.concatenate([jnp.array([-FARTHEST, FARTHEST]), edges, kinks.clip(-FARTHEST, FARTHEST)]))
    return ends[:-1], ends[1:]


def scan_points(edges: Array, kinks: Array) -> Array:
    """Rising fields that resolve P, with a row for each panel. That of an empty one is NaN."""
    left, right = panel_ends(edges, kinks)
    return jnp.where((right - left)[:, None] > 1e-12, _points(left, right, _DENSE), jnp.nan)


class Faults(NamedTuple):
    """A field at which each thing is wrong, or NaN."""

    undefined: Array
    outside: Array
    rough: Array
    lopsided: Array
    falling: Array


def find_faults(chance: Elementwise, edges: Array, kinks: Array) -> Faults:
    """Look at P on a grid that is thirty times denser than the one that laid the panels."""
    fields = scan_points(edges, kinks)
    values, slopes = chance(fields), chance.derivative(fields)

    def nearest(wrong: Array) -> Array:
        wrong &= ~jnp.isnan(fields)
        return jnp.where(wrong.any(), fields.ravel()[jnp.argmin(jnp.where(wrong, jnp.abs(fields), jnp.inf))], jnp.nan)

    roughness = _roughness(chance, *panel_ends(edges, kinks), _DENSE)
    # Each value is compared with the one before, its panel's first, and the earlier panels' greatest. A running maximum
    # over the whole scan would be too long an array for a printed kernel.
    known = jnp.where(jnp.isnan(values + fields), 0.0, values)
    earlier = jnp.maximum(jnp.pad(lax.cummax(known.max(axis=1))[:-1], (1, 0)), known[:, 0])
    highest = jnp.maximum(earlier[:, None], jnp.pad(known[:, :-1], ((0, 0), (1, 0))))
    return Faults(
        nearest(~jnp.isfinite(values + slopes)),
        nearest(jnp.abs(values - 0.5) > 0.5 + 1e-13),
        nearest(roughness > jnp.maximum(1, 0.99 * roughness.max())),
        nearest(jnp.abs(values + chance(-fields) - 1) > 1e-11),
        nearest(values < highest - 1e-11),
    )


def _insert(edge: float, ends: Array, pieces: Array) -> tuple[Array, Array]:
    """Put an edge among rising ends. `pieces` numbers the stretch of P that each interval between them lies in."""
    index, place = jnp.arange(ends.shape[-1] + 1), jnp.sum(ends[..., :-1] <= edge, axis=-1, keepdims=True)

    def opened(values: Array, index: Array) -> Array:
        before, after = jnp.concatenate([values, values[..., -1:]], -1), jnp.concatenate([values[..., :1], values], -1)
        return jnp.where(index < place, before, after)

    return jnp.where(index == place, edge, opened(ends, index)), opened(pieces, index[:-1])


def smoothing_rule(edges: Array, kinks: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Fields u and weights w along two new axes, with Σ w P(u) = ∫Dz P(mean + √variance · z).

    The nodes are fixed in z, so derivatives fall on P and not on the Gaussian, whose own would cancel as the
    variance vanishes. Only the edges on kinks move.
    """
    mean, width = mean[..., None], jnp.sqrt(variance)[..., None]
    places = jnp.concatenate([jnp.array([-1e100]), lax.stop_gradient(edges), kinks, jnp.array([1e100])])
    order = ascending(places)
    places, moves = places[order], (order > edges.size) & (order <= edges.size + kinks.size)
    ends = (places - mean) / width
    moves &= jnp.abs(ends) < _REACH
    ends = (jnp.where(moves, places, 0.0) - mean) / width, lax.stop_gradient(ends.clip(-_REACH, _REACH))
    ends = jnp.where(moves, *ends)
    pieces = jnp.broadcast_to(jnp.arange(places.size - 1), ends[..., 1:].shape)
    for edge in _WINDOW:
        ends, pieces = _insert(edge, ends, pieces)
    points, weights = gauss_legendre(_NODES, ends[..., :-1], ends[..., 1:])
    fields = mean[..., None] + width[..., None] * points
    if kinks.size:  # rounding must not carry the nodes of a sliver across its kink
        low, high = (places + _nudge(places))[pieces], (places - _nudge(places))[pieces + 1]
        fields += lax.stop_gradient(jnp.clip(fields, low[..., None], high[..., None]) - fields)
    return fields, weights * normal_density(points)
