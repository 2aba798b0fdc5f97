"""The order parameters of k steps, and the entropy of the weights that have them. With d_i = q_i − q_{i−1},

sphere   G_S = ½ [ ln χ_k + Σ_i (1/m_i) ln(χ_{i−1}/χ_i) + (q_0 − R²)/χ_0 ],   χ_k = 1 − q_k,   χ_{i−1} = χ_i + m_i d_i,
Ising    G_S = extr [ −q̂_k/2 + ½ Σ_i (m_{i+1} − m_i) q_i q̂_i − R R̂ + E_T ∫Dz g_0(√q̂_0 z + R̂T) ],

where g_k = ln 2cosh, and the g_i follow Parisi's recursion in the increments of q̂.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.special import log_two_cosh, normal_density
from jaxreplica.theory.coordinates import angle
from jaxreplica.theory.rsb.recursion import FAR, REACH, Levels, longest_panels, run_chain

_MOST_PANELS = 1024


class Point(NamedTuple):
    """Unbounded coordinates of k steps, in arrays with room for more.

    Attributes:
        coordinates: ln((q_0 − R²)/χ_0), each ln(m_i d_i/χ_i), each −ln(1/m_i − 1/m_{i+1}), and atanh R.
        steps: k.
        ground: Whether q_k = 1, so that m_{k+1} is infinite and not 1.
    """

    coordinates: Array
    steps: Array
    ground: Array

    @property
    def room(self) -> int:
        """The most steps that the arrays hold."""
        return self.coordinates.size // 2 - 1

    @property
    def splits(self) -> Array:
        return self.coordinates[1 : self.room + 1]

    @property
    def gaps(self) -> Array:
        return self.coordinates[self.room + 1 : -1]

    @property
    def used(self) -> Array:
        """Which coordinates belong to the k steps."""
        return self.steps >= np.concatenate([[0], *[np.arange(1, self.room + 1)] * 2, [0]])


class Hierarchy(NamedTuple):
    """The order parameters. Arrays run over the levels 0 … k, and beyond k repeat the top level.

    Attributes:
        tilt: atanh R.
        teacher: R.
        bias: q_0 − R².
        variances: q_0, then d_i.
        spreads: 1 − q_i.
        susceptibilities: χ_i.
        periods: 1/m_{i+1}.
    """

    tilt: Array
    teacher: Array
    bias: Array
    variances: Array
    spreads: Array
    susceptibilities: Array
    periods: Array

    @property
    def breakpoints(self) -> Array:
        """m_i, with 1 where there is none."""
        return jnp.append(1.0, 1 / jnp.where(self.periods > 0, self.periods, 1.0)[:-1])

    @property
    def splits(self) -> Array:
        """m_i d_i/χ_i, from i = 1."""
        return (self.breakpoints * self.variances / self.susceptibilities)[1:]


def _tail_sums(terms: Array) -> Array:
    """For i = 0 … K, the sum of the terms of the levels above i."""
    return jnp.sum(jnp.where(np.arange(terms.size) >= np.arange(terms.size + 1)[:, None], terms, 0.0), axis=1)


def hierarchy_at(point: Point) -> Hierarchy:
    """The order parameters at a point. No difference of overlaps is formed by subtraction."""
    used, top = np.arange(point.room) < point.steps, jnp.where(point.ground, 0.0, 1.0)
    splits = jnp.where(used, jnp.exp(point.splits), 0.0)
    periods = top + _tail_sums(jnp.where(used, jnp.exp(-point.gaps), 0.0))
    susceptibilities = jnp.exp(_tail_sums(jnp.log1p(splits)))
    variances = splits * susceptibilities[1:] * periods[:-1]
    spreads, bias = top + _tail_sums(variances), jnp.exp(point.coordinates[0]) * susceptibilities[0]
    teacher, sine = angle(tilt := point.coordinates[-1])
    scale = sine**2 / (bias + spreads[0])
    variances = jnp.append(teacher**2 + scale * bias, scale * variances)
    return Hierarchy(tilt, teacher, scale * bias, variances, scale * spreads, scale * susceptibilities, periods)


class Entropy(NamedTuple):
    """The weights' side of the saddle-point equations.

    Attributes:
        order: The order parameters.
        value: G_S.
        increments: q̂_0, then q̂_i − q̂_{i−1}.
        signal: R̂/√q̂_0.
        shares: For each step, the share of its increment that the mean of q̂(q) over the step has reached.
        replicon_factors: γ_S of each level.
    """

    order: Hierarchy
    value: Array
    increments: Array
    signal: Array
    shares: Array
    replicon_factors: Array


def spherical_entropy(point: Point) -> Entropy:
    """On the sphere all is explicit. A ground state has no term ln χ_k."""
    order = hierarchy_at(point)
    chi, splits = order.susceptibilities, jnp.where(point.used[1 : point.room + 1], order.splits, 1.0)
    steps = jnp.sum(order.periods[:-1] * jnp.log1p(order.splits))
    return Entropy(
        order,
        (order.periods[-1] * jnp.log(chi[-1]) + steps + order.bias / chi[0]) / 2,
        jnp.append(order.bias / chi[0] ** 2, order.variances[1:] / (chi[:-1] * chi[1:])),
        order.teacher * lax.rsqrt(order.bias),
        ((1 + splits) * jnp.log1p(splits) - splits) / splits**2,
        chi**2,
    )


def ising_entropy(point: Point, binary_teacher: bool, fineness: Array) -> Entropy:
    """Ising weights are solved in the conjugates. A point stands for those that it has on the sphere."""
    sphere, used = spherical_entropy(point), point.used[: point.room + 1]
    increments, periods, m = sphere.increments, sphere.order.periods, sphere.order.breakpoints
    signal, conjugates = sphere.signal * jnp.sqrt(increments[0]), jnp.cumsum(increments)
    centre, variance = (signal, increments[0]) if binary_teacher else (0.0, increments[0] + signal**2)

    variances = jnp.where(used, jnp.append(variance, increments[1:]), 1.0)
    # The slope of every g_i is below 1, which bounds the drift.
    reach = REACH * jnp.sqrt(jnp.cumsum(variances)) + jnp.cumsum(m * increments) - increments[0]
    longest, everywhere = (
        longest_panels(variances, sphere.order.splits),
        jnp.tile(jnp.array([-FAR, FAR]), (len(used), 1)),
    )
    widths = jnp.minimum(jnp.sqrt(conjugates[-1] - conjugates + 0.25), periods / 2)[:, None]
    extent = centre + reach[:, None] * np.array([-1.0, 1.0])
    levels = Levels(point.steps, variances, m, extent, everywhere, longest, everywhere, longest, 0 * widths, widths)

    def top(fields: Array) -> tuple[Array, ...]:
        (value, mean), (_, spread) = with_slope(with_slope(log_two_cosh))(fields)
        return value, mean, spread, jnp.zeros_like(spread), spread**2

    def bottom(fields: Array, value: Array, mean: Array) -> tuple[Array, ...]:
        density = normal_density((fields - centre) * lax.rsqrt(variance)) * lax.rsqrt(variance)
        return density, density * value, density * mean * (1.0 if binary_teacher else fields * (signal / variance))

    chain = run_chain(levels, top, lambda _, fields: [jnp.zeros_like(fields)] * 4, bottom, fineness, _MOST_PANELS)
    overlap, steps = jnp.where(chain.fits, chain.first[1], jnp.nan), chain.increments[1:]
    spreads, chi = chain.last[0] + _tail_sums(steps), chain.last[0] + _tail_sums(m[1:] * steps)
    order = Hierarchy(
        jnp.arctanh(overlap), overlap, chain.increments[0] - overlap**2, chain.increments, spreads, chi, periods
    )
    pairs = jnp.sum(jnp.diff(1 / periods, prepend=0.0) * (1 - spreads) * conjugates)
    return sphere._replace(
        order=order,
        value=(pairs - conjugates[-1]) / 2 - overlap * signal + chain.first[0],
        shares=1 - chain.shares(levels),
        replicon_factors=jnp.where(np.arange(len(used)) < point.steps, chain.curvatures, chain.last[2]),
    )
