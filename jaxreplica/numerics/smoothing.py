"""The Gaussian smoothing of a Boltzmann weight, ∫dλ N(λ; m, v) exp(−βV(λ)), on panels fitted to its peaks."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.bracketing import bracketed_root
from jaxreplica.numerics.elementwise import Elementwise
from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.kinks import FAR, nudge
from jaxreplica.numerics.quadrature import Quadrature


class Wells(NamedTuple):
    """The intervals on which V is smooth, and given the means, where the integrand peaks in each of them.

    `wild` says that V is not known to be regular up to their ends: it may have a logarithm or a root there. `bent`
    says that the integrand may rise again towards an end. Panels also end at the `cuts`, where V changes quickly.
    """

    low: Array
    high: Array
    peaks: Callable[[Array], Array]
    wild: bool = False
    bent: bool = False
    cuts: Array | None = None


class Smoothing(NamedTuple):
    """A rule for each mean: its points, their weights, V and −βV there."""

    points: Array
    weights: Array
    cost: Array
    log_weight: Array

    def _terms(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        exponent = self.log_weight - (self.points - mean[..., None]) ** 2 * (0.5 / variance)
        exponent = jnp.where(self.weights > 0, exponent, -jnp.inf)
        top = lax.stop_gradient(jnp.max(exponent, axis=-1))
        return self.weights * jnp.exp(exponent - top[..., None]), top

    def log_integral(self, mean: Array, variance: Array) -> Array:
        """The integral's logarithm, at or infinitesimally near the means and variance that the rule was made for."""
        terms, top = self._terms(mean, variance)
        return top + jnp.log(jnp.sum(terms, axis=-1)) - jnp.log(2 * jnp.pi * variance) / 2

    def average(self, mean: Array, variance: Array, values: Array) -> Array:
        """The average of values at the points, under the normalised integrand."""
        terms, _ = self._terms(mean, variance)
        return jnp.sum(terms * values, axis=-1) / jnp.sum(terms, axis=-1)

    def distortion(self, mean: Array, variance: Array) -> Array:
        """The relative entropy of the normalised integrand to the Gaussian of this variance about its own mean."""
        terms, _ = self._terms(mean, variance)
        chances, offset = terms / jnp.sum(terms, axis=-1, keepdims=True), self.points - mean[..., None]
        move, log_weight = (jnp.sum(chances * part, axis=-1) for part in (offset, self.log_weight))
        whole = log_weight - self.log_integral(mean, variance) - move**2 / (2 * variance)
        # That difference loses a small distortion to rounding. This form keeps it, but needs nodes that cover the
        # Gaussian too, so the difference corrects it wherever it stands clear of its own error.
        lack = (move / variance)[..., None] * (offset - move[..., None]) - (self.log_weight - log_weight[..., None])
        lack = jnp.minimum(jnp.where(terms > 0, lack, 0.0), 50.0)
        small = jnp.log1p(jnp.sum(chances * (jnp.expm1(lack) - lack), axis=-1))
        error = 1e-10 + 1e-14 * (jnp.abs(log_weight) + jnp.abs(mean) / jnp.sqrt(variance))
        return small + (whole - small) * (1 - 1 / (1 + ((whole - small) / lax.stop_gradient(error)) ** 4))


def _window(function: Elementwise, wells: Wells, beta: Array, mean: Array, variance: Array, depth: Array) -> Array:
    """For each mean and well: where the integrand has fallen by exp(−depth) below, its peak, and the same above."""
    function, low, high, beta, mean, variance = freeze((function, wells.low, wells.high, beta, mean, variance))
    peak = jnp.clip(lax.stop_gradient(wells.peaks(mean)), low + nudge(low), high - nudge(high))
    side = jnp.array([-1.0, 1.0]).reshape(2, *[1] * peak.ndim)
    room, base, offset = jnp.stack([peak - low, high - peak]), function(peak), peak - mean[..., None]

    def excess(log_distance: Array) -> tuple[Array, Array]:
        move = side * jnp.exp(log_distance)
        rise = beta * (function(peak + move) - base) + move * (offset + move / 2) / variance
        growth = move * (beta * function.derivative(peak + move) + (offset + move) / variance)
        return jnp.log(jnp.maximum(jnp.nan_to_num(rise, nan=jnp.inf), 0.0) / depth), growth / rise

    farthest = jnp.log(jnp.maximum(room - nudge(peak + side * room), 1e-14))
    start = jnp.broadcast_to(jnp.log(2 * depth * variance) / 2, room.shape)
    found = bracketed_root(
        excess, jnp.minimum(farthest, -25.0), farthest, start, tolerance=1e-3, wanted=jnp.isfinite(base)
    )
    if wells.bent:
        found = jnp.where(excess(farthest)[0] < 0, farthest, found)
    reach = jnp.where(found >= farthest, jnp.inf, jnp.exp(found))
    return jnp.stack([peak - reach[0], peak, peak + reach[1]], axis=-1)


def _crowded_rule(nodes: int, low: Array, high: Array, fineness: Array) -> tuple[Array, Array]:
    """Gauss–Legendre, with nodes that crowd towards both ends as the fineness grows.

    That tames a singular end. It also moves the nodes of a panel whose edges are fixed, so that its error shows.
    """
    u, weights = gauss_legendre(nodes, 0.0, 1.0)
    crowding, length = 1 - jnp.maximum(fineness, 1.0) ** -3, (high - low)[..., None]
    points = low[..., None] + length * (u + crowding * u * (1 - u) * (2 * u - 1))
    return points, length * (weights * (1 + crowding * (6 * u * (1 - u) - 1)))


def _cut(left: Array, right: Array, cuts: Array) -> tuple[Array, Array]:
    """Panels that do not overlap, along the last axis, parted at the cuts. One outside them all adds an empty panel."""
    column, own = cuts[:, None], np.arange(cuts.size)
    inside = (column > (left + 4 * nudge(left))[..., None, :]) & (column < (right - 4 * nudge(right))[..., None, :])
    first = jnp.min(jnp.where(inside, column, jnp.inf), axis=-2)
    end = jnp.sum(jnp.where(inside, right[..., None, :], 0.0), axis=-1)
    following = jnp.min(jnp.where((cuts > column) | (cuts == column) & (own > own[:, None]), cuts, jnp.inf), axis=-1)
    stops = jnp.where(jnp.any(inside, axis=-1), jnp.where(following < end - 4 * nudge(end), following, end), cuts)
    return (
        jnp.concatenate([left, jnp.broadcast_to(cuts, stops.shape)], axis=-1),
        jnp.concatenate([jnp.where(first < jnp.inf, first, right), stops], axis=-1),
    )


def smoothing(
    function: Elementwise,
    wells: Wells,
    beta: Array,
    mean: Array,
    variance: Array,
    quadrature: Quadrature,
    *,
    cut_at_zero: bool = False,
) -> Smoothing:
    """A Gauss–Legendre panel on each side of each peak. Only edges that rest on a well's end carry derivatives."""
    # The depth follows the fineness so that the nodes move, and an error of this rule shows between two levels.
    fineness = lax.stop_gradient(jnp.asarray(quadrature.fineness))
    depth = 30 + 3 * jnp.log1p(fineness) ** 2
    edges = _window(function, wells, beta, mean, variance, depth)
    if cut_at_zero:
        left, peak, right = jnp.moveaxis(edges, -1, 0)
        zero = jnp.clip(0.0, left, right)
        edges = jnp.stack([left, jnp.minimum(peak, zero), jnp.maximum(peak, zero), right], axis=-1)
    low, high = wells.low[:, None], wells.high[:, None]
    edges = jnp.where(edges <= low + 4 * nudge(low), low, jnp.where(edges >= high - 4 * nudge(high), high, edges))
    panels = (2 * quadrature.nodes, edges[..., :-1], edges[..., 1:])
    if wells.cuts is not None:
        ends = (jnp.where(low < FAR, part, FAR).reshape(*mean.shape, -1) for part in panels[1:])
        panels = (panels[0], *_cut(*ends, cuts=wells.cuts))
    points, weights = _crowded_rule(*panels, fineness) if wells.wild else gauss_legendre(*panels)
    if wells.cuts is None:
        weights = jnp.where(low[..., None] < FAR, weights, 0.0)
    points, weights = (part.reshape(*mean.shape, -1) for part in (points, weights))
    points = jnp.where(weights > 0, points, 0.0)
    cost = function(points)
    absent = (cost == jnp.inf) | (weights <= 0)
    cost = jnp.where(absent, 0.0, cost)
    return Smoothing(points, jnp.where(absent, 0.0, weights), cost, -beta * cost)
