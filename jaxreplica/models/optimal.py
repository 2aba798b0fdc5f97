"""The potential whose minimum is as good as the Bayes rule (section 3.4)."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.rules import AbstractLoss
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.price import slope, with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.quadrature import REACH
from jaxreplica.numerics.search import bracketed_root, implicit_elementwise

_FARTHEST = 1e6


class OptimalPotential(AbstractLoss):
    """V, parametrically in t: F(t) = (1 − R²)/R · ∂_m ln Z*(+; Rt, 1 − R²), Δ = t + F, V′(Δ) = −F.

    Attributes:
        teacher: The teacher that it is made for.
        overlap: The Bayes overlap R.
        teacher_variance: 1 − R².
        in_tail: Whether V is wanted even where no example lies.
    """

    teacher: AbstractTeacher
    overlap: Array
    teacher_variance: Array
    in_tail: bool = eqx.field(static=True, default=False)

    def _envelope(self, t: Array) -> Array:
        field = (self.overlap * t, self.teacher_variance)
        evidence = self.teacher.tail_evidence(*field)[0] if self.in_tail else self.teacher.evidence(*field)
        return -self.teacher_variance / self.overlap**2 * evidence

    def _force(self, t: Array) -> Array:
        return -slope(self._envelope)(t)

    def _parameter(self, weight: ArrayLike, target: Array, reach: float = _FARTHEST) -> tuple[Array, Array]:
        """The t with t + weight · F(t) = target, and whether there is one."""
        frozen, fixed_weight, fixed_target = freeze((self, jnp.asarray(weight), target))
        root = bracketed_root(
            with_slope(lambda t: t + fixed_weight * frozen._force(t) - fixed_target), -reach, reach, fixed_target
        )
        found = jnp.abs(root) < reach
        root = jnp.where(found, root, 0.0)
        return implicit_elementwise(lambda t: jnp.where(found, t + weight * self._force(t) - target, t), root), found

    def _point(self, t: Array) -> tuple[Array, Array]:
        force = self._force(t)
        return t + force, self._envelope(t) - force**2 / 2

    def _at(self, stability: ArrayLike) -> tuple[Array, Array]:
        """V(Δ), and the t that belongs to Δ."""
        stability = jnp.asarray(stability, jnp.float64)
        t, found = self._parameter(1.0, stability)
        # The wall is written as a comparison with 0, so that `Potential` finds it.
        beyond = jnp.where((stability > 0) & (stability > 1), 0.0, jnp.inf)
        return jnp.where(found, self._point(t)[1], beyond + 0 * self.teacher_variance), t

    def __call__(self, stability: ArrayLike) -> Array:
        """V(Δ), elementwise. Without noise it is infinite for Δ ≤ 0. It is NaN where it rests on a floored evidence."""
        cost, t = dataclasses.replace(self, in_tail=True)._at(stability)
        return cost + jnp.where(self.teacher.tail_evidence(self.overlap * t, self.teacher_variance)[1], 0.0, jnp.nan)

    def as_minimised(self, stability: ArrayLike) -> Array:
        """V as the rule `optimal` minimises it. It is defined everywhere, and differs only where no example lies."""
        return self._at(stability)[0]

    def proximal(self, log_step: Array) -> ProximalMap:
        """Δ + x V′(Δ) = h is t + (1 − x) F(t) = h. It has one root near x = 1, which is where the saddle lies."""
        weight = -jnp.expm1(log_step)
        crossing, found = self._parameter(1.0, jnp.float64(0.0), 2 * REACH)
        return ProximalMap(
            lambda field: self._point(self._parameter(weight, field)[0]),
            Features(self.teacher.evidence_steps(self.teacher_variance)).scaled(self.overlap),
            jnp.where(found, crossing + weight * self._force(crossing), 2 * REACH),
        )

    def least(self) -> None:
        return None
