"""`examples_needed`: the least α at which a learning curve reaches an error."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.progress import waiting
from jaxreplica.models import Model
from jaxreplica.models.model import validate
from jaxreplica.models.parameters import Parameter
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.numerics.guards import freeze, undefined_slope
from jaxreplica.saddle.theory import score_of
from jaxreplica.solver import Solution, Solver, Status, solve

ERRORS = ("generalization_error", "prediction_error", "mean_squared_error", "test_loss")
MAX_ALPHA = 1e4
_DEFAULT_SOLVER = Solver()
_ERROR, _MAX_ALPHA = Parameter("error", "", 0), Parameter("max_alpha", "", 1e-12)
_PERFECT = 1e-14  # a noise or a penalty of 0 leaves a perfect student about this much
_STRIDE, _FIRST_STRIDE = 0.2, 0.0123  # relative and absolute; no round number, at which a transition may lie, is met
_CLOSED = 2e-10  # the relative width of a final bracket
_BESIDE = 1e-7  # how far from a jump its two states are solved
_JUMP = 1e-3  # the least relative fall of the error within a final bracket that is a jump
_MOST_SOLVES = 500


class _Bracket(NamedTuple):
    """The search for one error. No α up to `low` reaches it, and nothing past `high` matters.

    Attributes:
        trial: The α to solve next.
        status: That at `high`, which is converged if the error is reached there, or else that of a search given up.
        last, last_gap: The α solved last, and by how much its error was too high.
        moves: The two latest changes of α.
        low_gap, high_gap: As `last_gap`.
        hopped: Whether the trial lies just past a failure.
    """

    trial: Array
    low: Array
    high: Array
    status: Array
    last: Array
    last_gap: Array
    moves: tuple[Array, Array]
    low_gap: Array
    high_gap: Array
    hopped: Array
    running: Array
    solves: Array


class Reach(NamedTuple):
    """The least α, whether the error falls past the aim by a jump there, and the status that stopped a search."""

    alpha: Array
    jumps: Array
    status: Array


@jax.jit
def _opening(error: Array) -> _Bracket:
    zero, far, none = (jnp.full(error.shape, value, float) for value in (0.0, np.inf, np.nan))
    status = jnp.full(error.shape, Status.CONVERGED, jnp.int32)
    status = jnp.where(_ERROR.holds(error), status, jnp.int32(Status.INVALID_PARAMETER))
    return _Bracket(
        zero, zero, far, status, none, none, (far, far), none, none, zero > 0, _ERROR.holds(error), jnp.int32(0)
    )


@jax.jit
def _advanced(old: _Bracket, value: Array, status: Array, error: Array, max_alpha: Array) -> _Bracket:
    """The search after a solve at its trial.

    It walks up from α = 0, and never past the place at which the secant meets the aim. A curve is convex around the
    bottom of a dip, and so lies above that secant: the walk cannot step over a dip that undercuts the aim.
    """
    here, gap = old.trial, value - jnp.maximum(error, _PERFECT)
    status = jnp.where((status == Status.CONVERGED) & jnp.isnan(value), jnp.int32(Status.NOT_FINITE), status)
    # A theory may have no untrained student.
    ends = (gap <= 0) | ((status != Status.CONVERGED) & (here > 0))
    low, low_gap = jnp.where(ends, old.low, here), jnp.where(ends, old.low_gap, gap)
    high, high_gap = jnp.where(ends, here, old.high), jnp.where(ends, gap, old.high_gap)

    secant = gap * (here - old.last) / (old.last_gap - gap)
    least, stride = _CLOSED / 2 * here, _STRIDE * here + _FIRST_STRIDE
    onward = jnp.minimum(here + jnp.where(secant > 0, jnp.clip(secant, least, stride), stride), max_alpha)
    inside = here + jnp.where(jnp.abs(secant) < least, jnp.where(ends, -least, least), secant)
    trusted = (low < inside) & (inside < high) & (jnp.abs(inside - here) < old.moves[0] / 2)
    trial = jnp.where(high == np.inf, onward, jnp.where(trusted, inside, (low + high) / 2))

    # The equations may be degenerate at a transition, so a failure is final only if it is still there just past it.
    status, closed = jnp.where(ends, status, old.status), low >= (1 - _CLOSED) * high
    hops = closed & (status != Status.CONVERGED) & (status != Status.NO_SUCH_STUDENT) & ~old.hopped
    trial = jnp.where(hops, (1 + _BESIDE) * high, trial)
    low, high = jnp.where(hops, (1 - _CLOSED / 2) * trial, low), jnp.where(hops, np.inf, high)
    status = jnp.where(hops, jnp.int32(Status.CONVERGED), status)

    running = (low < (1 - _CLOSED) * high) & (high > _PERFECT) & (low < max_alpha)
    status = jnp.where(running & (old.solves >= _MOST_SOLVES), jnp.int32(Status.ITERATION_LIMIT), status)
    running &= old.solves < _MOST_SOLVES
    moves = old.moves[1], jnp.where(high == np.inf, np.inf, jnp.abs(trial - here))
    new = _Bracket(trial, low, high, status, here, gap, moves, low_gap, high_gap, hops, running, old.solves)
    kept = jax.tree.map(lambda after, before: jnp.where(old.running, after, before), new[:-1], old[:-1])
    return _Bracket(*kept, solves=old.solves + 1)._replace(trial=jnp.where(old.running & running, trial, 0.0))


@jax.jit
def _closing(found: _Bracket, error: Array) -> Reach:
    answered = (found.status == Status.CONVERGED) | (found.status == Status.NO_SUCH_STUDENT)
    alpha = jnp.where(found.status == Status.CONVERGED, found.high, jnp.where(answered, np.inf, np.nan))
    falls = found.low_gap - found.high_gap > _JUMP * (error + found.low_gap) + 1e-8
    return Reach(alpha, falls & (alpha < np.inf), found.status)


def reach(
    model: Model, error: Array, field: str, max_alpha: Array, solved: Callable[[Model, Array], Solution]
) -> Reach:
    """The search, for numbers without derivatives. Unless they are traced, only the stages that it needs compile."""

    def step(bracket: _Bracket) -> _Bracket:
        solution = solved(model, bracket.trial)
        return _advanced(bracket, getattr(solution, field), solution.status, error, max_alpha)

    bracket = _opening(error)
    if is_traced((model, bracket, max_alpha)):
        return _closing(jax.lax.while_loop(lambda bracket: bracket.running.any(), step, bracket), error)
    while np.any(bracket.running):
        bracket = step(bracket)
    return _closing(bracket, error)


@eqx.filter_custom_jvp
def _root(numbers: tuple[Model, Array], found: Reach, *, field: str, solved: Any) -> Array:
    return found.alpha


@_root.def_jvp
def _root_jvp(primals: tuple[Any, Reach], tangents: tuple[Any, Any], *, field: str, solved: Any) -> tuple[Array, Array]:
    """The implicit function theorem: for the error at a crossing, and for the two states' free entropies at a jump."""
    (numbers, found), alpha = primals, _root(*primals, field=field, solved=solved)
    inside = (found.alpha > 0) & (found.alpha < np.inf)

    def balance(alpha: Array, numbers: tuple[Model, Array]) -> Array:
        shift = jnp.where(found.jumps, _BESIDE, 0.0)
        sides = solved(numbers[0], jnp.where(inside, alpha, 1.0) * jnp.stack([1 - shift, 1 + shift]))
        scores = score_of(sides)  # pyright: ignore[reportArgumentType]
        return jnp.where(found.jumps, scores[0] - scores[1], getattr(sides, field)[1] - numbers[1])

    value, slope = jax.jvp(lambda alpha: balance(alpha, numbers), (alpha,), (jnp.ones_like(alpha),))
    _, change = eqx.filter_jvp(functools.partial(balance, alpha), (numbers,), tangents[:1])
    # At a spinodal the free entropies differ, and say nothing of how it moves.
    regular = inside & (jnp.abs(value) < 1e-4 * jnp.abs(slope * alpha)) & jnp.isfinite(slope)
    undefined = ~regular & (found.alpha != 0)
    _, spoiled = eqx.filter_jvp(
        lambda own: undefined_slope(undefined.ravel(), own, alpha.size), (numbers,), tangents[:1]
    )
    return alpha, jnp.where(regular, change, 0.0) / jnp.where(regular, -slope, 1.0) + spoiled.reshape(alpha.shape)


def examples_needed(
    model: Model,
    error: ArrayLike,
    *,
    field: str = "generalization_error",
    max_alpha: float = MAX_ALPHA,
    branch: str = "dominant",
    solver: Solver = _DEFAULT_SOLVER,
) -> Array:
    """The least α, in examples per weight, at which the student's error is at most this.

    If the error falls past it by a jump, that is the α of the jump. If the curve rises again, it is the first crossing.
    The function works under `jit`, `vmap` and `grad`, in the error and in every number of the model.

    Args:
        model: From `preset`, or a `Model` of your own parts.
        error: The aim: a number, or an array for an array of results.
        field: Which error: "generalization_error", "prediction_error", "mean_squared_error" or "test_loss".
        max_alpha: How far to look.
        branch: As for `solve`.
        solver: The settings of each solve.

    Returns:
        α. It is infinite if the error is out of reach up to `max_alpha`, and NaN if a solve failed before it was
        reached. Both have NaN derivatives.

    Warns:
        RuntimeWarning: With the status of such a solve, unless the call is traced.
    """
    aim, limit = check_aim(model, error, field, max_alpha)
    solved = functools.partial(solve, branch=branch, solver=solver)
    fixed_model, fixed_aim, limit = freeze((model, aim, limit))  # under `grad` alone these are concrete
    with waiting("searching"):
        found = reach(fixed_model, fixed_aim, field, limit, solved)
    if not is_traced(found) and (failed := np.isnan(found.alpha)).any():
        status = Status(np.asarray(found.status)[failed][0])
        message = f'a solve had the status "{status.label}" before the error was reached, so α is NaN. {status.advice}'
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _root((model, aim), found, field=field, solved=solved) if is_traced((model, aim)) else found.alpha


def check_aim(model: Model, error: ArrayLike, field: str, max_alpha: float) -> tuple[Array, Array]:
    """The error and `max_alpha` as arrays, if the arguments can be used."""
    validate(model)
    if field not in ERRORS:
        raise unknown_name("field", field, ERRORS)
    if np.ndim(max_alpha):
        raise ValueError(f"max_alpha must be one number, got shape {np.shape(max_alpha)}")
    return _ERROR.convert(error), _MAX_ALPHA.convert(max_alpha)
