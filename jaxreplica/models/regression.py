"""Costs of the residual y − λ of a real label."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.free_weights import FreeWeights
from jaxreplica.models.linear_teacher import LinearTeacher
from jaxreplica.models.parameters import number
from jaxreplica.models.rules import AbstractLoss, AbstractRule, Minimum
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Features
from jaxreplica.numerics.proximal import ProximalMap, shares_of_step


class AbstractResidualLoss(AbstractRule, AbstractLoss):
    """A convex cost of the residual r = y − λ, least at 0."""

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        if not (isinstance(teacher, LinearTeacher) and isinstance(weights, FreeWeights)):
            raise ValueError(f"the rule {type(self).__name__} fits real labels: it needs LinearTeacher and FreeWeights")

    def least(self) -> Minimum:
        zero = jnp.float64(0.0)
        return Minimum(zero, zero, zero, jnp.asarray(True))

    def _clipped(self, log_step: Array, pull: Array | float, keep: Array | float, slope: Array | float) -> ProximalMap:
        """Move by `pull` of the way to 0, which leaves `keep`, but no further than x · `slope`."""
        farthest = jnp.exp(log_step) * slope
        edge = farthest / pull

        def move(field: Array) -> Array:
            return jnp.where(field > edge, -farthest, jnp.where(field < -edge, farthest, -pull * field))

        def minimise(field: Array) -> tuple[Array, Array]:
            residual = jnp.where(jnp.abs(field) > edge, field + move(field), keep * field)
            return residual, self(residual)

        return ProximalMap(minimise, Features(breaks=[-edge, edge]), exact_move=move)


class SquaredResidual(AbstractResidualLoss):
    """V = r²/2."""

    def __call__(self, stability: Array) -> Array:
        return stability**2 / 2

    def proximal(self, log_step: Array) -> ProximalMap:
        pull, keep = shares_of_step(log_step)
        return ProximalMap(lambda h: (keep * h, self(keep * h)), Features(), exact_move=lambda h: -pull * h)


class AbsoluteResidual(AbstractResidualLoss):
    """V = |r|."""

    def __call__(self, stability: Array) -> Array:
        return jnp.abs(stability)

    def breaks(self) -> list[float]:
        return [0.0]

    def proximal(self, log_step: Array) -> ProximalMap:
        return self._clipped(log_step, 1.0, 0.0, 1.0)


class HuberResidual(AbstractResidualLoss):
    """V = r²/2 for |r| < δ, and δ(|r| − δ/2) beyond."""

    huber_width: Array = number("huber_width", 1.0)

    def __call__(self, stability: Array) -> Array:
        size, width = jnp.abs(stability), self.huber_width
        return jnp.where(size < width, stability**2 / 2, width * (size - width / 2))

    def breaks(self) -> list[Array]:
        return [-self.huber_width, self.huber_width]

    def proximal(self, log_step: Array) -> ProximalMap:
        return self._clipped(log_step, *shares_of_step(log_step), self.huber_width)
