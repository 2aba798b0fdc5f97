"""The capacity of a version space that is not convex. It is the ground state's limit x → ∞, and falls with k:

α_c = max_R min G_S/(−G_E),    with f_k = −(κ − yh)₊²/2 and χ_k = 1.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.saddle.newton import Solver
from jaxreplica.theory.rsb.climbing import Ending, Origin, climb
from jaxreplica.theory.rsb.free_entropy import BrokenSymmetry, State
from jaxreplica.theory.rsb.hierarchy import Point
from jaxreplica.theory.rsb.limit import summary

_DEPTH = 30.0  # ln(χ_0/(q_0 − R²)), at which x is as good as infinite
_PULL = 0.1


class _Critical(BrokenSymmetry):
    """The equations at x = ∞, where they depend on the m_i only through m_i/x. The coordinate so freed stands for α.

    It lowers α as it would lower x, so that the climb goes as it does for a ground state. α takes the place of φ.
    """

    def state(self, point: Point, fineness: Array) -> State:
        scale, along = point.coordinates[0], np.concatenate([[-1.0], np.repeat([0.0, 1.0], point.room), [0.0]])
        alpha = self.alpha * jnp.exp(-_PULL * scale)
        deep = point._replace(coordinates=point.coordinates + (scale + _DEPTH) * along)
        state = BrokenSymmetry(self.teacher, self.weights, self.loss, alpha).state(deep, fineness)
        order = state.order._replace(susceptibilities=jnp.ones_like(state.order.susceptibilities))
        return state._replace(order=order, value=alpha, energetic=0 * alpha, cost=0 * alpha, error=0 * alpha)


def broken_capacity(symmetric: BrokenSymmetry, tilt: Array, wanted: Array, solver: Solver) -> tuple[Array, Array]:
    """α_c and atanh R with the `wanted` steps, or NaN, without derivatives, from their symmetric values."""
    theory = _Critical(symmetric.teacher, symmetric.weights, symmetric.loss, symmetric.alpha)
    numbers = jnp.stack([tilt, theory.alpha, 0.0, 0.0, 0.0, jnp.cosh(tilt) ** -2])
    yes = jnp.asarray(True)
    found = climb(theory, Origin(numbers, yes, jnp.float64(-jnp.inf), ~yes, ~yes), wanted, solver)
    last = jnp.where(found.last.point.steps > 0, summary(found.last.state), numbers)
    best = jnp.select([found.ending == Ending.LIMIT, found.ending == Ending.STEPS], [found.estimate, last], jnp.nan)
    return best[1], best[0]
