"""The free entropy with k steps of replica symmetry breaking:

φ = extr [ G_S + α G_E ],    G_E = Σ_y ∫Dt Z*(y; Rt/√q_0, 1 − R²/q_0) f_0(y; √q_0 t),    f_k = ln Z(y; h, 1 − q_k),
G_S = ½ [ ln χ_k + Σ_i (1/m_i) ln(χ_{i−1}/χ_i) + (q_0 − R²)/χ_0 ],    χ_k = 1 − q_k,    χ_{i−1} = χ_i + m_i d_i.

The f_i follow Parisi's recursion, and d_i = q_i − q_{i−1}. A ground state is the same in units of β: q_k = 1, χ_k = x,
m_i stands for βm_i, f_k is minus the Moreau envelope, the term ln χ_k is dropped, and φ stands for −e.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.models.outputs import misses, wedge_of
from jaxreplica.models.rules import AbstractCounting
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature, ndtr
from jaxreplica.numerics.price import slope, with_slope
from jaxreplica.numerics.special import normal_density
from jaxreplica.theory.base import angle
from jaxreplica.theory.rsb.recursion import REACH, Chain, Levels, run_chain

_MOST_PANELS = 512
_LONGEST_STEP = 1e4  # a proximal map with a longer step is a projection for every field that matters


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
        return np.concatenate([[0], *[np.arange(1, self.room + 1)] * 2, [0]]) <= self.steps


class Hierarchy(NamedTuple):
    """The order parameters. Arrays run over the levels 0 … k, and beyond k repeat the top level.

    Attributes:
        teacher: R.
        sine: √(1 − R²).
        bias: q_0 − R².
        variances: q_0, then d_i.
        spreads: 1 − q_i.
        susceptibilities: χ_i.
        periods: 1/m_{i+1}.
    """

    teacher: Array
    sine: Array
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
    teacher, sine = angle(point.coordinates[-1])
    scale = sine**2 / (bias + spreads[0])
    variances = jnp.append(teacher**2 + scale * bias, scale * variances)
    return Hierarchy(teacher, sine, scale * bias, variances, scale * spreads, scale * susceptibilities, periods)


def spherical_entropy(order: Hierarchy) -> Array:
    """G_S."""
    chi = order.susceptibilities
    steps = jnp.sum(order.periods[:-1] * jnp.log1p(order.splits))
    return (order.periods[-1] * jnp.log(chi[-1]) + steps + order.bias / chi[0]) / 2


class State(NamedTuple):
    """What one pass along the chain tells about a point.

    Attributes:
        residual: The saddle-point equations. Each is positive where its own coordinate should grow.
        value: φ, or −e.
        energetic: G_E.
        cost: ⟨V⟩.
        error: The chance of a training error.
        replicons: 1 − α ⟨f_i″²⟩ χ_i², which is negative where level i would split.
    """

    residual: Array
    value: Array
    energetic: Array
    cost: Array
    error: Array
    replicons: Array


class BrokenSymmetry(eqx.Module):
    """The free entropy of students on the sphere, for any number of steps."""

    teacher: AbstractTeacher
    rule: AbstractCounting
    alpha: Array

    @property
    def temperature(self) -> Array:
        return jnp.float64(0.0) if self.rule.temperature is None else self.rule.temperature

    @property
    def is_cold(self) -> Array:
        return self.temperature == 0

    def _unit(self, ground: Array) -> Array:
        """The factor of V in f_k."""
        return jnp.where(ground, 1.0, self.rule.finite_beta)

    def _levels(self, order: Hierarchy, point: Point) -> Levels:
        """Roughly, f_i is minus the Moreau envelope of step βχ_i, blurred over √(1 − q_i). That places its features."""
        chi, level = order.susceptibilities, np.arange(point.room + 1)
        step = jnp.minimum(lax.stop_gradient(self._unit(point.ground)) * chi, _LONGEST_STEP)
        sharp = ~(order.spreads > 0)
        blur, softness = jnp.where(sharp, 0.0, jnp.sqrt(jnp.where(sharp, 1.0, order.spreads))), chi * order.periods

        def features(step: Array, blur: Array, softness: Array) -> tuple[Array, Array]:
            proximal = self.rule.proximal(jnp.log(step))
            breaks = proximal.features.breaks
            gaps = [*proximal.gaps, *[0.0] * (len(breaks) - len(proximal.gaps))]
            # Where two minimisers trade places, f turns within 1/m of the jump in its slope.
            widths = [jnp.minimum(blur, softness / jnp.maximum(gap, 1e-50)) for gap in gaps]
            return jnp.stack([*breaks, proximal.zero]), jnp.stack([*widths, blur])

        centres, widths = jax.vmap(features)(step, blur, softness)
        first = order.variances[0]
        labels = self.teacher.aligned_features(order.bias / first).scaled(lax.stop_gradient(order.teacher / first))
        for centre, width in labels.steps:
            centre, width = jnp.broadcast_arrays(jnp.clip(jnp.atleast_1d(centre), -1e3, 1e3), jnp.minimum(width, 1e3))
            centres = jnp.column_stack([centres, jnp.where(level[:, None] == 0, centre, 0.0)])
            widths = jnp.column_stack([widths, jnp.where(level[:, None] == 0, width, 1e3)])

        breaks = jnp.stack([jnp.asarray(place) for place in self.rule.breaks()])
        low, high = jnp.min(breaks), jnp.max(breaks)
        variances = jnp.where(level <= point.steps, order.variances, 1.0)
        deviation = jnp.sqrt(variances)
        varying = jnp.column_stack([low - jnp.sqrt(2 * step + REACH**2 * softness), high + REACH * blur])
        climbed = jnp.cumsum(jnp.where(level > 0, order.variances, 1e-30))
        free = REACH * jnp.sqrt(first + climbed)
        extent = jnp.column_stack([-free, jnp.maximum(free, high + REACH * jnp.sqrt(climbed))])
        # Only the steps from where f varies are summed.
        reached = jnp.roll(varying, 1, axis=0) + REACH * deviation[:, None] * np.array([-1.0, 1.0])
        extent = jnp.where(level[:, None] > 0, jnp.clip(reached, extent[:, :1], extent[:, 1:]), extent)
        splits = jnp.append(0.0, order.splits)
        # The equation for m_i is a difference of third order in a small split, and needs a better sum.
        longest = deviation * (5.0 + 2 * splits / (0.3 + splits))
        curved = jnp.column_stack([low - jnp.sqrt(2 * step), jnp.full_like(step, high)])
        shorter = longest / jnp.sqrt(1 + splits)
        return Levels(
            point.steps, variances, order.breakpoints, extent, varying, longest, curved, shorter, centres, widths
        )

    def chain(self, order: Hierarchy, point: Point, fineness: Array) -> Chain:
        """The averages along the chain. Its `first` are G_E and ∂G_E/∂R; its `last` are ⟨V⟩, the error and ⟨f_k″²⟩."""
        chi, first, wedge = order.susceptibilities[-1], order.variances[0], wedge_of(self.rule)

        def heated(fields: Array) -> tuple[Array, ...]:
            thermal = self.rule.thermal(chi, Quadrature(fineness))
            near = thermal.near(fields)
            (value, force), (_, curvature) = with_slope(with_slope(lambda mean: near(mean, chi)))(fields)
            return value, force, *thermal.averages(fields), curvature**2

        def cold(fields: Array) -> tuple[Array, ...]:
            stability, cost = self.rule.proximal(jnp.log(chi)).minimise(fields)
            force = (stability - fields) / chi
            return -cost - chi * force**2 / 2, force, cost, 1.0 * misses(stability, wedge), jnp.zeros_like(cost)

        def flat(level: Array, fields: Array) -> tuple[Array, ...]:
            cost, spread = self.rule(fields), order.spreads[level]
            wrong = ndtr(-fields * lax.rsqrt(jnp.where(spread > 0, spread, 1.0)))
            return -self._unit(point.ground) * cost, cost, wrong, jnp.zeros_like(cost)

        def bottom(fields: Array, value: Array, force: Array) -> tuple[Array, ...]:
            gaussian = normal_density(fields * lax.rsqrt(first)) * lax.rsqrt(first)
            labels = with_slope(lambda mean: self.teacher.aligned(mean, order.bias / first))
            weight, weight_slope = (gaussian * part for part in labels(fields * (order.teacher / first)))
            return weight, weight * value, weight_slope * force

        def top(fields: Array) -> tuple[Array, ...]:
            return lax.cond(point.ground, cold, heated, fields)

        return run_chain(self._levels(order, point), top, flat, bottom, fineness, _MOST_PANELS)

    def state(self, point: Point, fineness: Array) -> State:
        """The free entropy at a point, and its equations.

        They are combinations of its gradient, but are not taken from it. Every solution with fewer steps is a zero of
        the gradient too, and near one the gradient is a small difference of large terms. So the increments of
        q̂_i = α⟨f_i′²⟩ are compared, not the q̂_i. The equation for m_i says that q̂(q) has the same mean over the step
        on both sides, and is taken as the share of the increment that this mean has reached.
        """
        order = hierarchy_at(point)
        chain, chi, used = self.chain(order, point, fineness), order.susceptibilities, point.used
        stepped = used[: point.room + 1]
        splits, variances = jnp.where(stepped[1:], order.splits, 1.0), jnp.where(stepped, order.variances, 1.0)
        increments = jnp.where(stepped, chain.increments, 1.0)
        entropic = jnp.append(order.bias / chi[0] ** 2, variances[1:] / (chi[:-1] * chi[1:]))
        share = jnp.where(stepped, 2 * chain.distortions / (order.breakpoints**2 * variances * increments), 1.0)[1:]
        entropic_share = ((1 + splits) * jnp.log1p(splits) - splits) / splits**2
        signal = self.alpha * chain.first[1] * lax.rsqrt(self.alpha * increments[0])
        residual = jnp.concatenate(
            [
                jnp.log(self.alpha * increments / entropic),
                jnp.log(entropic_share / share) * (1 + 1 / splits),
                (jnp.arcsinh(signal) - jnp.arcsinh(order.teacher * lax.rsqrt(order.bias)))[None],
            ]
        )
        curvatures = jnp.where(np.arange(point.room + 1) < point.steps, chain.curvatures, chain.last[2])
        jumps = point.ground & (np.arange(point.room + 1) >= point.steps)
        return State(
            jnp.where(chain.fits, jnp.where(used, residual, 0.0), jnp.nan),
            spherical_entropy(order) + self.alpha * chain.first[0],
            chain.first[0],
            chain.last[0],
            chain.last[1],
            jnp.where(jumps, -jnp.inf, 1 - self.alpha * curvatures * chi**2),
        )
