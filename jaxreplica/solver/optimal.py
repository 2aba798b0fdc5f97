"""The analytic optimal potential, for users."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.model import validate
from jaxreplica.models.optimal import OptimalPotential
from jaxreplica.models.parameters import in_range
from jaxreplica.models.rules import Optimal
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Solver
from jaxreplica.solver.regimes import solve_optimal_potential
from jaxreplica.solver.roots import Point


@eqx.filter_jit
def _optimal_potential(model: Model, alpha: Array) -> OptimalPotential:
    valid = in_range(model) & PARAMETERS["alpha"].holds(alpha)
    root, potential = solve_optimal_potential(Point(*freeze((model, alpha)), Solver(), valid))
    return jax.tree.map(lambda leaf: jnp.where(root.status == Status.CONVERGED, leaf, jnp.nan), potential(model, alpha))


def optimal_potential(model: Model, alpha: ArrayLike) -> OptimalPotential:
    """The potential whose minimum reaches the Bayes error for this model's teacher at one α (section 3.4).

    Returns:
        V, callable on stabilities. It is scaled so that its susceptibility is 1, and tends to 0 at large Δ. Without
        noise it is infinite for Δ ≤ 0. The model's own rule plays no part. For your own teacher it is NaN at
        stabilities that only a label too unlikely to compute would reach, but `Potential` accepts it all the same.
    """
    validate(model)
    Optimal().check(model.teacher, model.weights)
    alpha = PARAMETERS["alpha"].convert(alpha)
    if alpha.ndim:
        raise ValueError(f"alpha must be one number, got shape {alpha.shape}: the optimal potential depends on it")
    return _optimal_potential(model, alpha)
