"""Newton's method on ever finer quadratures, and implicit differentiation of its root.

There is one loop for any number of unknowns. An `AbstractStep` says where each evaluation leads, and when a level of
quadrature has settled.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import choose, loop
from jaxreplica.numerics.quadrature import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.linear import Vector, solve_linear

Equations = Callable[[Vector, Quadrature], Any]

REFINEMENT = 1.5
"""The ratio of the finenesses of two levels of quadrature."""
LAST_LEVEL = 7

REPEATED = -2
"""The status of an iteration that has reached a known root."""

_RUNNING = -1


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


class Iterate(NamedTuple):
    """The state of the loop.

    Attributes:
        point: Where the equations are evaluated next.
        memory: What the step keeps of earlier evaluations.
        norm: That of the last residual.
        level: That of the quadrature.
        fresh: Whether the next evaluation is the first of its level or attempt, and so checks what came before.
        iterations: The evaluations so far.
        status: A `Status`, or a negative number while the loop runs.
    """

    point: Vector
    memory: Any
    norm: Array
    level: Array
    fresh: Array
    iterations: Array
    status: Array


class Move(NamedTuple):
    """What a step makes of one evaluation: the next `Iterate`, and whether that has a finer quadrature.

    `endings` has pairs of a flag and a status. The last one whose flag is true ends the loop.
    """

    point: Vector
    memory: Any
    norm: Array
    refine: Array
    fresh: Array
    endings: Sequence[tuple[ArrayLike, ArrayLike]]


class AbstractStep(eqx.Module):
    """A way to make Newton's steps safe, and to confirm their end."""

    @abc.abstractmethod
    def fineness(self, level: Array) -> Array:
        """That of the quadrature on a level."""

    @abc.abstractmethod
    def begin(self, start: Vector, near: ArrayLike) -> tuple[Vector, Any, ArrayLike, bool]:
        """The point, memory, level and freshness of the first `Iterate`."""

    @abc.abstractmethod
    def move(self, equations: Callable[[Vector], Any], state: Iterate, last: Array, solver: Solver) -> Move:
        """Evaluate the equations and their Jacobian once. If this is the `last` evaluation, the loop must end."""

    def arrives(self, before: Vector, after: Vector, roots: Array) -> Array:
        """For each of some roots, whether a move ends so near it that further ones could lead nowhere else."""
        return jnp.zeros(len(roots), bool)


def iterate(
    equations: Equations,
    start: Vector,
    solver: Solver,
    *,
    step: AbstractStep,
    wanted: ArrayLike = True,
    near: ArrayLike = False,
    known: Array | None = None,
) -> Iterate:
    """`find_root`, with all that the step knows at the end."""

    def advance(state: Iterate) -> Iterate:
        quadrature = Quadrature(jnp.where(state.status == _RUNNING, step.fineness(state.level), 0.0), solver.nodes)
        last, status = state.iterations + 1 >= solver.max_iterations, jnp.int32(_RUNNING)
        move = step.move(lambda point: equations(point, quadrature), state, last, solver)
        for ended, reason in move.endings:
            status = jnp.where(ended, jnp.int32(reason), status)
        level, point = state.level + move.refine, move.point
        if known is not None:
            reached = step.arrives(state.point, point, known)
            repeats = jnp.any(reached) & (status == _RUNNING)
            point, status = choose(repeats, (known[jnp.argmax(reached)], jnp.int32(REPEATED)), (point, status))
        return Iterate(point, move.memory, move.norm, level, move.fresh, state.iterations + 1, status)

    point, memory, level, fresh = step.begin(start, near)
    state = Iterate(
        point,
        memory,
        norm=jnp.float64(jnp.nan),
        level=jnp.asarray(level, jnp.int32),
        fresh=jnp.asarray(fresh),
        iterations=jnp.int32(0),
        status=jnp.where(wanted, _RUNNING, Status.ITERATION_LIMIT).astype(jnp.int32),
    )
    return loop(lambda state: state.status == _RUNNING, advance, state)


def find_root(
    equations: Equations,
    start: Vector,
    solver: Solver,
    *,
    step: AbstractStep,
    wanted: ArrayLike = True,
    near: ArrayLike = False,
    known: Array | None = None,
) -> Root:
    """Solve equations(point, quadrature) = 0 by safeguarded Newton steps, on ever finer quadratures.

    Nothing that `equations` or `step` closes over may carry derivatives; `implicit_root` restores them.

    Args:
        equations: The residuals, in the form that the step asks for.
        start: The first iterate.
        solver: Tolerance and limits.
        step: `Bracketed` or `Damped`.
        wanted: If false, no work is done for this point, and it does not converge.
        near: Whether the start is so good that the roughest quadrature would not improve it.
        known: Roots that need no second confirmation, or NaN. An iteration that reaches one ends on it as `REPEATED`.
    """
    end = iterate(equations, start, solver, step=step, wanted=wanted, near=near, known=known)
    return Root(end.point, end.status, end.norm, end.iterations, step.fineness(end.level))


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
