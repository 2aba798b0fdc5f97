"""One regime of a model: find its root without derivatives, then report it with them."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import loop, only_if
from jaxreplica.models import Model
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.guards import freeze, freeze_unless
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.bracketed import Bracketed
from jaxreplica.saddle.newton import Root, Solver, Vector, find_root, implicit_root
from jaxreplica.theory.base import AbstractTheory, Observables, Rank

_ABSOLUTE_TOLERANCE = 1e-12


class Point(NamedTuple):
    """A model and α without derivatives, the solver's settings, and whether every number is in range."""

    model: Model
    alpha: Array
    solver: Solver
    valid: Array


class States(NamedTuple):
    """The roots reached from each of a theory's starts, and their ranks."""

    roots: Root
    standing: Rank


class Regime(NamedTuple):
    """A theory that may describe a point.

    Attributes:
        build: Makes the theory from the model and α. It is called with and without derivatives.
        applies: Whether this is the point's regime.
        smooth: Whether the fields have derivatives there.
        smooth_in_temperature: Whether they have one in the temperature.
        confirm: Whether the fields need a second quadrature, because a part may hide features from the first.
        alone: Whether it has one state, and no rival wherever it applies.
        states: Its states, if the plan has had to find them already.
    """

    build: Callable[[Model, Array], AbstractTheory]
    applies: ArrayLike = True
    smooth: bool = True
    smooth_in_temperature: bool = True
    confirm: bool = False
    alone: bool = False
    states: States | None = None


class Plan(NamedTuple):
    """The candidates of a point.

    Attributes:
        candidates: Unless there are `several` states, at most one applies, and it has one root.
        otherwise: The status if none applies.
        several: Whether states compete.
    """

    candidates: list[Regime]
    otherwise: ArrayLike = Status.NOT_FINITE
    several: bool = False


def _stack(fields: Observables) -> Vector:
    return jnp.stack([jnp.asarray(field, jnp.float64) for field in fields])


def search(theory: AbstractTheory, solver: Solver, wanted: ArrayLike, guess: Vector | None = None) -> Root:
    """The stationary point of a theory, without derivatives. A `guess` that is not NaN replaces the theory's start."""
    theory, near = freeze(theory), False if guess is None else ~jnp.isnan(guess[0])
    start = only_if(jnp.logical_not(near) & wanted, lambda: theory.start(Quadrature(1.0, solver.nodes)))
    if start.size:
        start = start if guess is None else jnp.where(near, guess[: start.size], start)
        step = Bracketed(theory.bound, theory.mirrored, theory.strict)
        return find_root(theory.residual, start, solver, step=step, wanted=wanted, near=near)
    return Root(start, jnp.int32(Status.CONVERGED), jnp.float64(0.0), jnp.int32(0), jnp.float64(1.5))


def follow(theory: AbstractTheory, root: Root, solver: Solver, used: Array) -> tuple[Vector, Quadrature]:
    """The root with its derivatives in the theory's numbers, and the quadrature that it was confirmed on."""
    quadrature = Quadrature(jnp.where(used, root.fineness, 0.0), solver.nodes)
    return implicit_root(theory.residual, root.point, quadrature) if root.point.size else root.point, quadrature


def _confirm(theory: AbstractTheory, root: Root, solver: Solver, wanted: Array) -> tuple[Root, Observables]:
    """Refine until two quadratures agree on every field too, for parts that may hide features from the mesh."""
    most = 4

    def refine(state: tuple) -> tuple:
        count, fineness, previous, _ = state
        fineness = fineness * 1.5
        quadrature = Quadrature(jnp.where(unsettled(state), fineness, 0.0), solver.nodes)
        fields = _stack(theory.observables(root.point, quadrature))
        close = jnp.isclose(fields, previous, rtol=10 * solver.tolerance, atol=_ABSOLUTE_TOLERANCE, equal_nan=True)
        return count + 1, fineness, fields, jnp.all(close) & jnp.isfinite(fields[0]) & (count > 0)

    def unsettled(state: tuple) -> Array:
        return wanted & ~state[3] & (state[0] <= most)

    blank = jnp.zeros(len(Observables._fields))
    _, fineness, fields, agreed = loop(unsettled, refine, (0, root.fineness / 1.5**2, blank, jnp.asarray(False)))
    status = jnp.where(wanted & ~agreed, Status.INACCURATE_QUADRATURE, root.status)
    return root._replace(status=status.astype(jnp.int32), fineness=fineness), Observables(*fields)


def evaluate(
    candidate: Regime, root: Root, model: Model, alpha: Array, solver: Solver, *, confirm: bool, derivatives: bool
) -> tuple[Root, Observables]:
    """The fields at a candidate's root. Where it does not apply or failed, it costs little and passes no derivative."""
    frozen = candidate.build(*freeze((model, alpha)))
    if confirm or candidate.confirm:
        root, fields = _confirm(frozen, root, solver, (root.status == Status.CONVERGED) & candidate.applies)
        if not derivatives:
            return root, fields  # another pass would add nothing else
    used = (root.status == Status.CONVERGED) & candidate.applies
    theory = candidate.build(*freeze_unless(used, (model, alpha))) if candidate.smooth else frozen
    fields = theory.observables(*follow(theory, root, solver, used))
    return root, Observables(*(jnp.asarray(field, jnp.float64) for field in fields))
