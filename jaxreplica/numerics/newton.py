"""A safeguarded Newton method that refines its own quadrature, and implicit differentiation of its root."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxreplica.numerics.quadrature import Quadrature
from jaxreplica.numerics.status import Status

Vector = Float[Array, " unknowns"]
Equations = Callable[[Vector, Quadrature], Vector]

# Level 0 only brings the iterate near. From level 2 on, the first step of a level measures the error of the one before.
_REFINEMENT = 1.5
_LAST_LEVEL = 7
_NEAR = 3e-2
_SETTLED = 2e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Solver:
    """Tolerance, quadrature and limits of a solve.

    Attributes:
        tolerance: A point has converged when a finer quadrature moves none of its order parameters by more than
            this, in logarithmic coordinates. The finer result is the one reported.
        nodes: Points in each quadrature panel. Doubling them doubles every quadrature.
        max_iterations: The most evaluations of the equations for one root.
    """

    tolerance: float = 1e-8
    nodes: int = 16
    max_iterations: int = 100

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, int | float) and 0 < self.tolerance < 1):
            raise ValueError(f"tolerance must be a number in (0, 1), got {self.tolerance!r}")
        for name, least, most in (("nodes", 2, 512), ("max_iterations", 1, 10**6)):
            value = getattr(self, name)
            if not (isinstance(value, int) and least <= value <= most):
                raise ValueError(f"{name} must be an integer in [{least}, {most}], got {value!r}")


class Root(NamedTuple):
    """The end of a Newton iteration, with the quadrature's fineness and the Jacobian of its last step."""

    point: Vector
    status: Array
    residual: Array
    iterations: Array
    fineness: Array
    jacobian: Array


class _State(NamedTuple):
    point: Vector  # the best iterate so far
    direction: Vector  # Newton's step from it
    jacobian: Array
    norm: Array  # of the residual there
    radius: Array  # the longest step now trusted
    level: Array
    fresh: Array  # whether the next evaluation is the first of its level
    iterations: Array
    status: Array
    running: Array


def solve_linear(matrix: Array, vector: Vector) -> Vector:
    """matrix⁻¹ vector. One or two unknowns are written out, which spares a library call for each point."""
    if vector.size == 1:
        return vector / matrix[0]
    if vector.size > 2:
        return jnp.linalg.solve(matrix, vector)
    (a, b), (c, d) = matrix
    return jnp.stack([d * vector[0] - b * vector[1], a * vector[1] - c * vector[0]]) / (a * d - b * c)


def _fineness(level: Array) -> Array:
    return jnp.exp((level - 1) * math.log(_REFINEMENT))


def _advance(state: _State, equations: Equations, solver: Solver) -> _State:
    length = jnp.max(jnp.abs(state.direction))
    trial = state.point + state.direction * jnp.where(length > state.radius, state.radius / length, 1.0)
    quadrature = Quadrature(jnp.where(state.running, _fineness(state.level), 0.0), solver.nodes)
    jacobian, residual = jax.jacfwd(lambda point: (equations(point, quadrature),) * 2, has_aux=True)(trial)
    direction = -solve_linear(jacobian, residual)
    norm, size = jnp.sqrt(jnp.sum(residual**2)), jnp.max(jnp.abs(direction))

    usable = jnp.all(jnp.isfinite(direction)) & jnp.all(jnp.isfinite(jacobian))
    better = usable & (state.fresh | (norm < state.norm))
    radius = jnp.where(
        better, jnp.where(length > state.radius, 1.5, 1.0) * state.radius, jnp.minimum(length, state.radius) / 3
    )
    converged = better & state.fresh & (state.level >= 2) & (size <= solver.tolerance)
    settled = better & (size <= jnp.where(state.level == 0, _NEAR, min(_SETTLED, 0.2 * math.sqrt(solver.tolerance))))
    # When no short step helps, the quadrature's own error may be in the way.
    stalled = ~better & ((radius < 1e-4) | (state.norm < 1e-7))
    refine = (settled | stalled) & ~converged
    lost = ~usable & state.fresh
    exhausted = refine & (state.level == _LAST_LEVEL)
    status = jnp.select(
        [converged, (lost | exhausted) & ~jnp.isfinite(norm), exhausted & (state.norm < 1e-3), lost | exhausted],
        [Status.CONVERGED, Status.NOT_FINITE, Status.INACCURATE_QUADRATURE, Status.SINGULAR],
        Status.ITERATION_LIMIT,
    )
    return _State(
        point=jnp.where(better, trial, state.point),
        direction=jnp.where(better, direction, jnp.where(stalled, 0.0, state.direction)),
        jacobian=jnp.where(better, jacobian, state.jacobian),
        norm=jnp.where(better, norm, state.norm),
        radius=jnp.where(refine, 1.0, radius),
        level=state.level + refine,
        fresh=refine,
        iterations=state.iterations + 1,
        status=status.astype(jnp.int32),
        running=~(converged | lost | exhausted) & (state.iterations + 1 < solver.max_iterations),
    )


def find_root(equations: Equations, start: Vector, solver: Solver, *, wanted: ArrayLike = True) -> Root:
    """Solve equations(point, quadrature) = 0 by Newton's method in a trust region, on ever finer quadratures.

    Nothing that `equations` closes over may carry derivatives; `implicit_root` restores them.

    Args:
        equations: Residuals whose natural scale, like that of the unknowns, is 1.
        start: The first iterate.
        solver: Tolerance and limits.
        wanted: If false, no work is done for this point, and it does not converge.
    """
    state = _State(
        point=start,
        direction=jnp.zeros_like(start),
        jacobian=jnp.eye(start.size),
        norm=jnp.float64(jnp.nan),
        radius=jnp.float64(1.0),
        level=jnp.int32(0),
        fresh=jnp.asarray(True),
        iterations=jnp.int32(0),
        status=jnp.int32(Status.ITERATION_LIMIT),
        running=jnp.asarray(wanted),
    )
    state = lax.while_loop(lambda state: state.running, lambda state: _advance(state, equations, solver), state)
    point = state.point + jnp.where(state.status == Status.CONVERGED, state.direction, 0.0)
    return Root(point, state.status, state.norm, state.iterations, _fineness(state.level), state.jacobian)


@eqx.filter_custom_jvp
def implicit_root(equations: Equations, root: Vector, quadrature: Quadrature) -> Vector:
    """A known root, with its derivatives in the leaves of the pytree `equations` by the implicit function theorem."""
    return root


@implicit_root.def_jvp
def _implicit_root_jvp(primals: tuple[Equations, Vector, Quadrature], tangents: tuple) -> tuple[Vector, Vector]:
    equations, _, quadrature = primals
    root = implicit_root(*primals)
    if not jax.tree.leaves(tangents[0]):
        return root, jnp.zeros_like(root)
    jacobian = jax.jacfwd(lambda point: equations(point, quadrature))(root)
    _, change = eqx.filter_jvp(lambda moved: moved(root, quadrature), (equations,), (tangents[0],))
    return root, jnp.zeros_like(root) if change is None else -solve_linear(jacobian, change)
