"""The free entropy with k steps of replica symmetry breaking:

φ = extr [ G_S + α G_E ],    G_E = Σ_y ∫Dt Z*(y; Rt/√q_0, 1 − R²/q_0) f_0(y; √q_0 t),    f_k = ln Z(y; h, 1 − q_k),

where the f_i follow Parisi's recursion. A ground state on the sphere is the same in units of β: q_k = 1, χ_k = x, m_i
stands for βm_i, f_k is minus the Moreau envelope, and φ stands for −e.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.models.outputs import misses, wedge_of
from jaxreplica.models.rules import AbstractEnsemble, AbstractHeatedLoss, Constraint, split_temperature
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Quadrature, ndtr
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.special import normal_density
from jaxreplica.theory.rsb.hierarchy import Entropy, Hierarchy, Point, ising_entropy, spherical_entropy
from jaxreplica.theory.rsb.recursion import FAR, REACH, Chain, Levels, longest_panels, run_chain

_MOST_PANELS = 512
_LONGEST_STEP = 1e4  # a proximal map with a longer step is a projection for every field that matters


class State(NamedTuple):
    """What one pass along the chain tells about a point.

    Attributes:
        residual: The saddle-point equations. Each is positive where its own coordinate should grow.
        order: The order parameters.
        value: φ, or −e.
        energetic: G_E.
        cost: ⟨V⟩.
        error: The chance of a training error.
        replicons: 1 − α ⟨f_i″²⟩ γ_S, which is negative where level i would split.
    """

    residual: Array
    order: Hierarchy
    value: Array
    energetic: Array
    cost: Array
    error: Array
    replicons: Array


class BrokenSymmetry(eqx.Module):
    """The free entropy of a loss on spherical or Ising weights, for any number of steps."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    loss: AbstractHeatedLoss
    alpha: Array

    @property
    def temperature(self) -> Array:
        return jnp.float64(0.0) if self.loss.temperature is None else self.loss.temperature

    @property
    def is_cold(self) -> Array:
        return self.temperature == 0

    def entropy(self, point: Point, fineness: Array) -> Entropy:
        """The order parameters at a point, and G_S."""
        if self.weights.discrete:
            return ising_entropy(point, self.teacher.weight_kind != "spherical", fineness)
        return spherical_entropy(point)

    def _features(self, step: Array, blur: Array, softness: Array) -> tuple[Array, Array]:
        """The centres and widths of one f_i. It is close to minus the Moreau envelope of this step, βχ_i."""
        proximal = self.loss.proximal(jnp.log(step))
        steps, breaks, _ = proximal.features
        gaps = [*proximal.gaps, *[0.0] * (len(breaks) - len(proximal.gaps))]
        # Where two minimisers trade places, f turns within 1/m of the jump in its slope.
        sharp = [
            (at, jnp.minimum(blur, softness / jnp.maximum(gap, 1e-50))) for at, gap in zip(breaks, gaps, strict=True)
        ]
        return _columns([*sharp, *((at, jnp.hypot(width, blur)) for at, width in steps), (proximal.zero, blur)])

    def _levels(self, order: Hierarchy, point: Point) -> Levels:
        chi, above = order.susceptibilities, (np.arange(point.room + 1) > 0)[:, None]
        scale = jnp.where(
            point.ground, 1.0, jnp.where(self.is_cold, 1e100, split_temperature(self.loss.temperature)[1])
        )
        step, blurred = jnp.minimum(scale * chi, _LONGEST_STEP), order.spreads > 0
        blur, softness = blurred * jnp.sqrt(jnp.where(blurred, order.spreads, 1.0)), chi * order.periods
        first, variances = order.variances[0], jnp.where(point.used[: point.room + 1], order.variances, 1.0)
        labels = self.teacher.aligned_features(order.bias / first).scaled(lax.stop_gradient(order.teacher / first))
        (centres, widths), (label_centres, label_widths) = (
            jax.vmap(self._features)(step, blur, softness),
            _columns([*labels.steps, (0.0, FAR)]),
        )

        # A field feels V from as far as it would move to lower V, and its f shows that from a little further.
        low, high = (jnp.clip(end, -FAR, FAR) for end in self.loss.varies_between())
        varying = jnp.column_stack([low - jnp.sqrt(2 * step + REACH**2 * softness), high + REACH * blur])
        curved = jnp.column_stack([low - jnp.sqrt(2 * step), jnp.full_like(step, high)])
        # Only the steps from where f varies are summed, and no field strays far from its proximal point.
        sides, climbed = np.array([-1.0, 1.0]), jnp.cumsum(jnp.where(above[:, 0], order.variances, 1e-30))[:, None]
        free = REACH * jnp.sqrt(first + climbed) * sides
        moved = self.loss.proximal(jnp.log(lax.stop_gradient(step[0]))).minimise(lax.stop_gradient(free).ravel())[0]
        outermost = jnp.maximum(free * sides, moved.reshape(-1, 2) * sides + REACH * jnp.sqrt(climbed))
        reached = jnp.roll(varying, 1, axis=0) + REACH * jnp.sqrt(variances)[:, None] * sides
        longest = longest_panels(variances, order.splits)
        return Levels(
            steps=point.steps,
            variances=variances,
            breakpoints=order.breakpoints,
            extent=jnp.where(above, jnp.clip(reached, -outermost[:, :1], outermost[:, 1:]), free),
            varying=varying,
            longest=longest,
            curved=curved,
            longest_curved=longest / jnp.sqrt(jnp.append(1.0, 1 + order.splits)),
            centres=jnp.column_stack([centres, jnp.where(above, 0.0, label_centres)]),
            widths=jnp.column_stack([widths, jnp.where(above, FAR, label_widths)]),
        )

    def _top(self, chi: Array, ground: Array, fineness: Array, fields: Array) -> tuple[Array, ...]:
        """f_k, its slope, V, the chance of an error, and f_k″²."""

        def drawn(ensemble: AbstractEnsemble) -> tuple[Array, ...]:
            log_partition, averages = ensemble.thermal(chi, Quadrature(fineness)).at(fields)
            (value, force), (_, curvature) = with_slope(with_slope(lambda mean: log_partition(mean, chi)))(fields)
            return value, force, *averages, curvature**2

        def filling() -> tuple[Array, ...]:
            if self.loss.counts or (least := self.loss.least()) is None:
                return drawn(self.loss)
            if self.loss.temperature is None:
                return drawn(Constraint(least))
            return lax.cond(self.is_cold, lambda: drawn(Constraint(least)), lambda: drawn(self.loss))

        def unique() -> tuple[Array, ...]:
            (stability, cost), (response, _) = with_slope(self.loss.proximal(jnp.log(chi)).minimise)(fields)
            force, wrong = (stability - fields) / chi, 1.0 * misses(stability, wedge_of(self.loss))
            return -cost - chi * force**2 / 2, force, cost, wrong, ((response - 1) / chi) ** 2

        if self.weights.discrete:
            return filling()
        if self.loss.temperature is None and self.loss.least() is None:
            return unique()
        return lax.cond(ground, unique, filling)

    def _chain(self, levels: Levels, order: Hierarchy, point: Point, fineness: Array) -> Chain:
        """The averages along the chain. Its `first` are G_E and ∂G_E/∂R; its `last` are ⟨V⟩, the error and ⟨f_k″²⟩."""
        first, (cold, beta) = order.variances[0], split_temperature(self.loss.temperature)

        def flat(level: Array, fields: Array) -> tuple[Array, ...]:
            cost, spread = self.loss(fields), order.spreads[level]
            cost = jnp.where(jnp.isfinite(cost), cost, 0.0)
            wrong = ndtr(-fields * lax.rsqrt(jnp.where(spread > 0, spread, 1.0)))
            return -jnp.where(cold, 1.0 * point.ground, beta) * cost, cost, wrong, jnp.zeros_like(cost)

        def bottom(fields: Array, value: Array, force: Array) -> tuple[Array, ...]:
            gaussian = normal_density(fields * lax.rsqrt(first)) * lax.rsqrt(first)
            labels = with_slope(lambda mean: self.teacher.aligned(mean, order.bias / first))
            weight, weight_slope = (gaussian * part for part in labels(fields * (order.teacher / first)))
            return weight, weight * value, weight_slope * force

        def top(fields: Array) -> tuple[Array, ...]:
            return self._top(order.susceptibilities[-1], point.ground, fineness, fields)

        # Unless V is one step it needs a wide range of fields, and where its minimiser barely jumps a fine lattice too.
        room = _MOST_PANELS * (16 if not self.loss.counts else 1 if wedge_of(self.loss) is None else 4)
        return run_chain(levels, top, flat, bottom, fineness, room)

    def state(self, point: Point, fineness: Array) -> State:
        """The free entropy at a point, and its equations.

        They are combinations of its gradient, but are not taken from it. Every solution with fewer steps is a zero of
        the gradient too, and near one the gradient is a small difference of large terms. So the increments of
        q̂_i = α⟨f_i′²⟩ are compared, not the q̂_i. The equation for m_i says that q̂(q) has the same mean over the step
        on both sides, and is taken in the share of the increment that this mean has reached.
        """
        entropy = self.entropy(point, fineness)
        order, stepped = entropy.order, point.used[: point.room + 1]
        levels = self._levels(order, point)
        chain = self._chain(levels, order, point, fineness)
        # A wedge can leave a blind student without any force, and the rounding error must not count as one.
        floor = (wedge_of(self.loss) is not None) * 1e-14 * (np.arange(point.room + 1) == 0)
        increments = jnp.where(stepped, self.alpha * (chain.increments + floor), 1.0)
        signal = self.alpha * chain.first[1] * lax.rsqrt(increments[0])
        residual = jnp.concatenate(
            [
                jnp.log(increments / jnp.where(stepped, entropy.increments, 1.0)),
                jnp.log(entropy.shares / chain.shares(levels)) * (1 + 1 / jnp.where(stepped[1:], order.splits, 1.0)),
                (jnp.arcsinh(signal) - jnp.arcsinh(entropy.signal))[None],
            ]
        )
        at_top = np.arange(point.room + 1) >= point.steps
        curvatures = jnp.where(at_top, chain.last[2], chain.curvatures)
        jumps = point.ground & at_top & self.loss.proximal(jnp.log(order.susceptibilities[-1])).jumps
        return State(
            residual=jnp.where(chain.fits, jnp.where(point.used, residual, 0.0), jnp.nan),
            order=order,
            value=entropy.value + self.alpha * chain.first[0],
            energetic=chain.first[0],
            cost=chain.last[0],
            error=chain.last[1],
            replicons=jnp.where(jumps, -jnp.inf, 1 - self.alpha * curvatures * entropy.replicon_factors),
        )


def _columns(steps: list) -> tuple[Array, Array]:
    """The centres and the widths of some steps, any of which may stand for several."""
    pairs = [jnp.stack(jnp.broadcast_arrays(jnp.atleast_1d(centre), width)) for centre, width in steps]
    centres, widths = jnp.clip(jnp.concatenate(pairs, axis=1), -FAR, FAR)
    return centres, widths
