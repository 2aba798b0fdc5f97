"""A safeguarded Newton method that refines its own quadrature, and implicit differentiation of its root."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import barrier, choose, loop
from jaxreplica.numerics.quadrature import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.steps import Bracket, Vector, solve_linear, take_step

Equations = Callable[[Vector, Quadrature], Vector]
Bound = Callable[[Vector], Vector | None]
Limits = Callable[[Vector], tuple[Vector, Vector] | None]

# Level 0 only brings the iterate near. From level 2 on, the first step of a level measures the error of the one before.
_REFINEMENT = 1.5
_ROUGH = 2 / 3
_LAST_LEVEL = 7
_NEAR = 3e-2
_SETTLED = 1.5e-4
_CLOSED = 1e-6
_ESCAPED = 30.0
_LIGHT = 1e-2
_RUNNING = -1
_PATIENCE = 35  # a root may repel in one order of nesting: after this many steps, the other gets its turn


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
    max_iterations: int = 200

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, int | float) and 0 < self.tolerance < 1):
            raise ValueError(f"tolerance must be a number in (0, 1), got {self.tolerance!r}")
        for name, least, most in (("nodes", 2, 512), ("max_iterations", 1, 10**6)):
            value = getattr(self, name)
            if not (isinstance(value, int) and least <= value <= most):
                raise ValueError(f"{name} must be an integer in [{least}, {most}], got {value!r}")


class Root(NamedTuple):
    """The end of a Newton iteration, with the norm of its last residual and the fineness of its last quadrature."""

    point: Vector
    status: Array
    residual: Array
    iterations: Array
    fineness: Array


class _State(NamedTuple):
    point: Vector
    refuge: Vector  # the last iterate at which the equations were finite
    outer: Bracket
    inner: Bracket
    norm: Array
    level: Array
    fresh: Array  # whether the next evaluation is the first after the level before had settled
    iterations: Array
    status: Array


def _unbounded(point: Vector) -> None:
    return None


def _limits(point: Vector, bound: Bound, mirrored: bool) -> tuple[Vector, Vector] | None:
    if (edge := bound(point)) is None:
        return None
    return jnp.where((np.arange(point.size) == point.size - 1) & mirrored, -edge, -1e100), edge


def _within(point: Vector, limits: Limits) -> Vector:
    return point if (ends := limits(point)) is None else jnp.clip(point, *ends)


def _fineness(level: Array) -> Array:
    return jnp.where(level == 0, _ROUGH, jnp.exp((level - 1) * math.log(_REFINEMENT)))


def _advance(
    state: _State, equations: Equations, solver: Solver, limits: Limits, alternate: bool, strict: bool
) -> _State:
    def swapped(iterations: Array) -> Array | bool:
        return alternate and iterations // _PATIENCE % 2 == 1

    quadrature = Quadrature(jnp.where(state.status == _RUNNING, _fineness(state.level), 0.0), solver.nodes)

    def bounded(point: Vector) -> tuple[Vector, tuple[Vector, Array]]:
        # An unknown that presses against its bound rests there while the others settle.
        free, ends = equations(point, quadrature), limits(point)
        residual = free if ends is None else jnp.clip(free, 10 * (ends[0] - point), 10 * (ends[1] - point))
        return residual, (residual, jnp.max(jnp.where((residual < free) | (residual > free), jnp.abs(free), 0.0)))

    jacobian, (residual, pressure) = jax.jacfwd(bounded, has_aux=True)(state.point)
    # Behind barriers, what follows is the same for every theory, and is neither repeated nor compiled twice.
    jacobian, residual, pressure = barrier((jacobian, residual, pressure))
    pressing = pressure > 0
    step = take_step(state.point, residual, jacobian, state.outer, state.inner, swapped=swapped(state.iterations))
    step = barrier(step)
    norm, size = jnp.sqrt(jnp.sum(residual**2)), jnp.max(jnp.abs(step.newton))

    finite = jnp.isfinite(norm + jnp.sum(jacobian + step.safe))
    close = finite & step.falling & (norm < 100 * size + 1e-4)  # a short step alone may only mean a huge Jacobian
    converged = close & ~pressing & state.fresh & (state.level >= 2) & (size <= solver.tolerance)
    # Where the Jacobian is singular to rounding, the residual can vanish far from the root.
    blur = solve_linear(jacobian, jnp.asarray(1e-16 * np.cos(2.0 * np.arange(residual.size))))
    lost = strict and converged & (jnp.max(jnp.abs(blur)) > max(solver.tolerance, 1e-7))
    settled = close & (size <= jnp.where(state.level == 0, _NEAR, min(_SETTLED, 1.5 * math.sqrt(solver.tolerance))))
    # A bracket that closes without a root points to the quadrature's own error, or to a jump.
    stalled = finite & (jnp.minimum(step.outer.high - step.outer.low, step.inner.high - step.inner.low) < _CLOSED)
    # Where the equations are nearly flat, the rough quadrature's error alone can keep the steps long.
    stalled |= (
        finite
        & (state.level == 0)
        & (norm < 1e-4)
        & ((state.iterations >= _PATIENCE) | (state.inner.radius > 2) | (state.outer.radius > 2))
    )
    refine = (settled | stalled) & ~converged
    finite, settled, converged, refine = barrier((finite, settled, converged, refine))
    point = jnp.where(
        finite, state.point + jnp.where(settled, step.newton, step.safe), (state.point + state.refuge) / 2
    )
    escaped = jnp.maximum(step.outer.radius, step.inner.radius) > _ESCAPED
    # Beside a capacity, a light pressure turns round once the other unknowns have settled more closely.
    escaped |= pressing & settled & ((pressure > _LIGHT) | (state.level >= 2))
    point = _within(point, limits)
    last = state.iterations + 1 >= solver.max_iterations

    status = jnp.int32(_RUNNING)
    for ended, reason in (
        (last, Status.ITERATION_LIMIT),
        (escaped, Status.SINGULAR),
        (refine & (state.level == _LAST_LEVEL), jnp.where(norm < 1e-2, Status.INACCURATE_QUADRATURE, Status.SINGULAR)),
        (~finite & (last | (jnp.max(jnp.abs(point - state.refuge)) < 1e-3) | jnp.isnan(point[0])), Status.NOT_FINITE),
        (converged, Status.CONVERGED),
        (lost, Status.SINGULAR),
    ):
        status = jnp.where(ended, jnp.int32(reason), status)
    brackets = choose(finite, (step.outer, step.inner), (state.outer, state.inner))
    return _State(
        point,
        jnp.where(finite, state.point, state.refuge),
        *choose(
            refine | (swapped(state.iterations + 1) != swapped(state.iterations)),
            (Bracket.unknown(), Bracket.unknown()),
            brackets,
        ),
        norm=norm,
        level=state.level + refine,
        fresh=settled,
        iterations=state.iterations + 1,
        status=status,
    )


def find_root(
    equations: Equations,
    start: Vector,
    solver: Solver,
    *,
    wanted: ArrayLike = True,
    bound: Bound = _unbounded,
    mirrored: bool = False,
    near: ArrayLike = False,
    strict: bool = False,
) -> Root:
    """Solve equations(point, quadrature) = 0 by safeguarded Newton steps, on ever finer quadratures.

    Nothing that `equations` closes over may carry derivatives; `implicit_root` restores them.

    Args:
        equations: Residuals that each fall as their own unknown grows. Both are of natural scale 1.
        start: The first iterate. Where the equations are not finite, the iteration retreats towards 0.
        solver: Tolerance and limits.
        wanted: If false, no work is done for this point, and it does not converge.
        bound: Gives the unknowns' greatest values, or None. An iteration that settles on one ends as singular.
        mirrored: Whether the last unknown's bound holds for its negative too. Such coordinates, the Ising
            conjugates, follow no order of extremisation, so a slow iteration also tries the other nesting. Elsewhere
            that would leave the start's basin.
        near: Whether the start is so good that the roughest quadrature would not improve it.
        strict: Whether a root is refused if rounding could move it. Not where a limit, such as q = 0, is a root.
    """
    limits = functools.partial(_limits, bound=bound, mirrored=mirrored)
    state = _State(
        point=_within(start, limits),
        refuge=jnp.zeros_like(start),
        outer=Bracket.unknown(),
        inner=Bracket.unknown(),
        norm=jnp.float64(jnp.nan),
        level=jnp.asarray(near, jnp.int32),
        fresh=jnp.asarray(False),
        iterations=jnp.int32(0),
        status=jnp.where(wanted, _RUNNING, Status.ITERATION_LIMIT).astype(jnp.int32),
    )
    state = loop(
        lambda state: state.status == _RUNNING,
        lambda state: _advance(state, equations, solver, limits, mirrored, strict),
        state,
    )
    return Root(state.point, state.status, state.norm, state.iterations, _fineness(state.level))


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
