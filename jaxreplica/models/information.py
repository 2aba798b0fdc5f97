"""Fisher's information of a real label about the mean of its field, tabulated over the overlap q:

I(q) = ∫Dt ∫dy (∂_m Z)²/Z,     Z = ∫Dz P(y | m + √v z),     m = √q t,  v = 1 − q.

That is a triple integral, and all that the Bayes rule needs of a teacher. The table is a Chebyshev series of
ln((I(q) − I(0))/q). Its variable goes as √v near q = 1, which suits a kink, and crowds the nodes towards q = 0, where
labels that hide the sign of u are not analytic.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.polynomial.chebyshev import chebpts1, chebvander

from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.search import sort
from jaxreplica.numerics.special import chebyshev_series, normal_density

Density = Callable[[Array, Array], Array]

NODES = 56
LABELS = 384
_NARROW = 0.05  # below this √v a grid of fields that all means share is too coarse, and each gets its own
_TOP = math.asinh(1 / _NARROW)
_CROWDING = 0.02
_ROOTS = math.sqrt(_CROWDING), math.sqrt(_CROWDING + _TOP)
_CHECKS = 11
_TOLERANCE = 3e-7
_SCAN = 1e-3 * np.sinh(np.linspace(-21, 21, 4096))
_COMPLAINTS = (
    "is NaN, infinite or negative somewhere: write it with stable functions",
    "does not sum to 1 over the labels y, at every u. Its arguments are (y, u), and for counts it needs values=. If it "
    "is that narrow, or its labels lie far from 0, shift and scale them",
    "is too rough to be integrated to seven digits. It must be smooth in y and depend on u: list its kinks in u in "
    "kinks=, give a label that is positive as its logarithm, and for weak noise raise fineness=",
)


class Table(NamedTuple):
    """The series; I(0); the centre, scale and ends of the labels' rule; and three faults, each at most 1 if sound."""

    series: Array
    blind: Array
    span: Array
    faults: Array

    def information(self, overlap: Array, variance: Array) -> Array:
        """I(q)."""
        root = jnp.sqrt(_CROWDING + _TOP - jnp.arcsinh(jnp.sqrt(variance) / _NARROW))
        x = 1 - 2 * (root - _ROOTS[0]) / (_ROOTS[1] - _ROOTS[0])
        return self.blind + overlap * jnp.exp(chebyshev_series(self.series, x))

    def integral(self, variance: Array) -> Array:
        """That of I from 0 to q."""
        places, weights = gauss_legendre(48, jnp.arcsinh(jnp.sqrt(variance) / _NARROW), _TOP)
        variances, slopes = with_slope(lambda x: (_NARROW * jnp.sinh(x)) ** 2)(places)
        return jnp.sum(weights * slopes * self.information(1 - variances, variances))

    def refuse_faults(self) -> None:
        """Raise ValueError with the first."""
        for fault, complaint in zip(self.faults, _COMPLAINTS, strict=True):
            if not fault <= 1:
                raise ValueError(f"the teacher's density P(y | u) {complaint}")


def labels_at(span: Array, values: tuple[float, ...], count: int) -> tuple[Array, Array]:
    """Nodes and weights for the labels: their values, or a trapezoid rule that is stretched twice, for heavy tails."""
    if values:
        return jnp.array(values), jnp.ones(len(values))
    centre, scale, low, high = span
    labels, slopes = with_slope(lambda x: centre + scale * jnp.sinh(jnp.sinh(x)))(jnp.linspace(low, high, count))
    return labels, slopes * (high - low) / (count - 1)


def _span(density: Density) -> Array:
    """From the quantiles of the labels."""
    fields = np.linspace(-8, 8, 257)
    masses = density(jnp.asarray(_SCAN[:, None]), jnp.asarray(fields)) @ np.exp(-(fields**2) / 2) * np.gradient(_SCAN)
    below, above = (jnp.cumsum(side) / jnp.sum(masses) for side in (masses, masses[::-1]))
    low, high = (jnp.asarray(_SCAN)[jnp.sum(side < jnp.array([[1e-14], [0.05]]), 1)] for side in (below, above))
    centre, scale = (low[1] - high[1]) / 2, -high[1] - low[1]  # the scan is even, so the upper ends are negated
    return jnp.stack(
        [centre, scale, *jnp.arcsinh(jnp.arcsinh(1.05 * (jnp.stack([low[0], -high[0]]) - centre) / scale))]
    )


def _rule(edges: Array, nodes: float) -> tuple[Array, Array]:
    """Gauss–Legendre panels between rising edges, along the last axis."""
    points, weights = gauss_legendre(round(nodes), edges[..., :-1], edges[..., 1:])
    return points.reshape(*edges.shape[:-1], -1), weights.reshape(*edges.shape[:-1], -1)


def _informations(
    density: Density, labels: Array, widths: Array, kinks: np.ndarray, deviations: np.ndarray, fineness: float
) -> tuple[Array, Array]:
    """I at these rising values of √v, and the first two faults."""
    fields, weights = _rule(jnp.asarray(np.union1d(np.arange(-8.5, 8.6, 0.25), kinks.clip(-8.5, 8.5))), 16 * fineness)
    shared = density(labels, fields[:, None])
    lost = jnp.sum(weights * normal_density(fields) * jnp.abs(shared @ widths - 1))
    faults = jnp.stack([jnp.where(jnp.all((shared >= 0) & (shared < jnp.inf)), 0.0, 2.0), lost / 0.02])

    def wide(means: Array, deviation: Array) -> tuple[Array, Array]:
        z = (fields - means[:, None]) / deviation
        kernel = weights * normal_density(z) / deviation
        return kernel @ shared, (kernel * z) @ shared

    def narrow(means: Array, deviation: Array) -> tuple[Array, Array]:
        def smoothed(mean: Array) -> tuple[Array, Array]:
            kink = jnp.asarray(kinks)[jnp.argmin(jnp.abs(kinks - mean))]
            edges = sort(jnp.array([-8.5, -3.0, 3.0, 8.5, jnp.clip((kink - mean) / deviation, -5.9, 5.9)]))
            z, weights = _rule(edges, 16 * fineness)
            values = (weights * normal_density(z))[:, None] * density(labels, mean + deviation * z[:, None])
            return values.sum(axis=0), z @ values

        return lax.map(smoothed, means)

    def information(smooth: Callable[[Array, Array], tuple[Array, Array]], deviation: Array) -> Array:
        scale, near = jnp.sqrt(1 - deviation**2), jnp.stack([2.3 * deviation, 6 * deviation, 0.04, 0.17])
        graded = ((kinks[:, None] + jnp.concatenate([-near, jnp.zeros(1), near])).ravel() / (scale + 1e-30)).clip(
            -7.5, 7.5
        )
        t, weights = _rule(sort(jnp.concatenate([np.r_[-7.5, np.linspace(-4.8, 4.8, 17), 7.5], graded])), 10 * fineness)
        mass, moment = smooth(scale * t, deviation)
        return (weights * normal_density(t)) @ (moment**2 / (mass + 1e-100)) @ widths / deviation**2

    parts = (narrow, deviations[deviations < _NARROW]), (wide, deviations[deviations >= _NARROW])
    found = [lax.map(eqx.Partial(information, smooth), jnp.asarray(own)) for smooth, own in parts]
    return jnp.concatenate(found), faults


@eqx.filter_jit
def tabulate(function: Density, values: tuple[float, ...], kinks: tuple[float, ...], fineness: int) -> Table:
    """The table, which is checked between its nodes on a coarser quadrature."""
    span, places = _span(jnp.vectorize(freeze(function))) if not values else jnp.zeros(4), np.union1d(kinks, [0.0])

    def at(deviations: np.ndarray, fineness: float) -> tuple[Array, Array]:
        labels = labels_at(span, values, round(LABELS * fineness))
        return _informations(jnp.vectorize(function), *labels, places, deviations, fineness)

    roots = (np.interp(-chebpts1(count), (-1, 1), _ROOTS) for count in (NODES, _CHECKS))
    nodes, checks = (_NARROW * np.sinh(_CROWDING + _TOP - root**2) for root in roots)
    found, faults = at(np.append(nodes, 1.0), fineness)
    blind = jnp.where(found[-1] < 1e-20 * found[0], 0.0, found[-1])  # labels that hide the sign of u leave rounding
    logarithms = jnp.log(jnp.maximum(found[:-1] - blind, 1e-100) / (1 - nodes**2))
    table = Table(logarithms @ np.linalg.inv(chebvander(chebpts1(NODES), NODES - 1)).T, blind, span, faults)
    errors = table.information(jnp.asarray(1 - checks**2), jnp.asarray(checks**2)) / at(checks, 0.85 * fineness)[0] - 1
    return table._replace(faults=freeze(jnp.append(faults, jnp.max(jnp.abs(errors)) / _TOLERANCE)))
