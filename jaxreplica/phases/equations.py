"""One theory of a model with α left free, seen from the host. Each program serves every value of its numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica._backend.compiling import bind
from jaxreplica._backend.disk_cache import call_kept
from jaxreplica.models import Model
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.phases.continuation import Node
from jaxreplica.phases.segments import State
from jaxreplica.saddle.newton import Solver, find_root
from jaxreplica.saddle.solution import FIELD_TYPES, Observables, Solution, is_symmetry_broken
from jaxreplica.saddle.theory import AbstractTheory
from jaxreplica.solver.solving import first_stage

FINENESS = 1.5  # about 12 digits

_TOLERANCE = 1e-7  # how far a finer quadrature may move a solution


def at_alpha(theory: Any, alpha: Any) -> Any:
    """The same theory at another α."""
    return eqx.tree_at(lambda theory: theory.alpha, theory, alpha)


def _linearise(theory: AbstractTheory, place: Array, fineness: Array) -> Array:
    def residual(place: Array) -> tuple[Array, Array]:
        value = at_alpha(theory, jnp.exp(place[-1])).residual(place[:-1], Quadrature(fineness))
        return value, value

    return jnp.column_stack(jax.jacfwd(residual, has_aux=True)(place))


def _observe(theory: AbstractTheory, point: Array, alpha: Array) -> tuple[Array, dict[str, Array]]:
    theory, quadrature = at_alpha(theory, alpha), Quadrature(jnp.float64(FINENESS))
    fields, score = theory.scored(order := theory.coordinates.order(point, quadrature), quadrature)
    return jnp.stack([jnp.asarray(one, jnp.float64) for one in (*fields, score)]), theory.coordinates.named(order)


def _is_least(theory: AbstractTheory, place: Array) -> Any:
    theory, quadrature = at_alpha(theory, jnp.exp(place[-1])), Quadrature(jnp.float64(FINENESS))
    return theory.is_least(theory.coordinates.order(place[:-1], quadrature), quadrature)


def _roots(theory: AbstractTheory, alpha: Array) -> Array:
    theory = at_alpha(theory, alpha)
    settle = functools.partial(find_root, theory.residual, solver=Solver(), step=theory.coordinates.step)
    roots = jax.lax.map(settle, theory.starts(Quadrature()))
    return jnp.where((roots.status == Status.CONVERGED)[:, None], roots.point, jnp.nan)


def observer(theory: AbstractTheory) -> Callable[[Any, float], State]:
    """From a root and its α to the state."""
    observe = bind(_observe, theory)

    def state(point: Any, alpha: float) -> State:
        numbers, named = observe(point := np.asarray(point, float), np.float64(alpha))
        (*fields, score), named = np.asarray(numbers).tolist(), jax.tree.map(np.asarray, named)
        return State(alpha, Observables(*fields), score, order_parameters=named, root=(theory, point))

    return state


def as_state(solution: Solution, alpha: float) -> State:
    """A solution at one α, on the host."""
    found = jax.device_get(solution)
    fields = Observables(*(float(getattr(found, name)) for name in Observables._fields))
    status = Status(int(found.status))
    return State(alpha, fields, 0.0, float(found.residual), int(found.iterations), status, found.order_parameters)


def as_solution(state: State, *, discrete: bool) -> Solution:
    """A state as `solve` would report it."""
    converged = state.status == Status.CONVERGED
    stable = converged and not is_symmetry_broken(state.fields, discrete=discrete)
    values = (*state.fields, stable, converged, state.status, state.residual, state.iterations)
    arrays: Any = {
        name: np.asarray(value, kind) for (name, kind), value in zip(FIELD_TYPES.items(), values, strict=True)
    }
    return Solution(**arrays | {"order_parameters": dict(state.order_parameters)})


def solved_state(model: Model, alpha: float) -> State:
    """The dominant state of the first stage of `solve`."""
    return as_state(call_kept(first_stage, model, np.asarray(alpha, float), "dominant", Solver(), None)[0], alpha)


class BranchEquations:
    """A theory's equations over a window of α. A place is the theory's coordinates, followed by ln α.

    Attributes:
        theory: At any α.
        window: The least and the greatest α to which its curves are followed.
        discrete: Whether its students are counted.
        freezes: Whether a negative entropy rules a solution out.
    """

    def __init__(
        self, theory: AbstractTheory, window: tuple[float, float], *, discrete: bool = False, freezes: bool = False
    ) -> None:
        self.theory, self.window, self.discrete, self.freezes = theory, window, discrete, freezes
        self.coordinates, self.observe = theory.coordinates, observer(theory)
        self._linearise, self._is_least = bind(_linearise, theory), bind(_is_least, theory)

    def __call__(self, place: np.ndarray, fineness: float = FINENESS) -> tuple[np.ndarray, np.ndarray]:
        """The residual and its Jacobian."""
        both = np.asarray(self._linearise(place, np.float64(fineness)))
        return both[:, -1], both[:, :-1]

    def roots(self, alpha: float) -> np.ndarray:
        """The places that the theory's starts lead to. They are NaN where they lead to none."""
        points = np.asarray(bind(_roots, self.theory)(np.float64(alpha)))
        return np.column_stack([points, np.full(len(points), math.log(alpha))])

    def depth(self, place: np.ndarray) -> float:
        """How far a place is from those at which the theory loses its digits."""
        return self.coordinates.depth(place[:-1])

    def room(self, place: np.ndarray) -> float:
        """Positive where curves are followed. They overshoot `existence` a little, so that its root is bracketed."""
        level, (low, high) = place[-1], np.log(self.window)
        return min(self.depth(place), level - low, high - level, self.theory.melting(place[:-1]) + 1e-3)

    def _at(self, node: Node) -> State:
        return self.observe(node.place[:-1], math.exp(node.place[-1]))

    def existence(self, node: Node) -> float:
        """Negative where a liquid has no entropy left, or where a frozen state has melted."""
        return self._at(node)["entropy"] if self.freezes else min(self.theory.melting(node.place[:-1]), 1e3)

    def stability_determinant(self, node: Node) -> float:
        """Positive on stable solutions. It changes sign at a fold."""
        return self.coordinates.stability_determinant(node.jacobian[:, :-1])

    def standing(self, node: Node) -> tuple[bool, bool]:
        """For a root with a positive determinant: whether it is a state, and whether it may be the dominant one.

        One that a lower minimum in q undercuts is still a state if it is stable to every small change.
        """
        if not self.coordinates.has_right_signature(node.place[:-1], node.jacobian[:, :-1]):
            return False, False
        if self.discrete:
            # Only a replica-symmetric liquid outlives its entropy, as the state at which algorithms stop.
            state = self._at(node)
            real = not (state["entropy"] < -1e-9 and state["replicon"] < -1e-6)
            return real, real
        if not self.theory.may_be_undercut or self._is_least(node.place):
            return True, True
        return self._at(node)["replicon"] > 0, False

    def state(self, node: Node, alpha: float) -> State:
        """What is reported of a solution, once a finer quadrature has confirmed it."""
        state, residual, status = self._at(node), self(node.place, 1.5 * FINENESS)[0], Status.CONVERGED
        if not np.isfinite([*residual, state.score, state["generalization_error"]]).all():
            status = Status.NOT_FINITE
        elif min(np.abs(np.linalg.pinv(node.jacobian) @ residual).max(), 1e3 * np.abs(residual).max()) > _TOLERANCE:
            status = Status.INACCURATE_QUADRATURE
        norm = float(np.linalg.norm(residual))
        return state._replace(alpha=alpha, residual=norm, iterations=node.iterations, status=status)
