"""The saddle point with a given number of steps: Newton's method from a start, and the derivatives of its root.

The number of unknowns is traced, and the recursion is by far the largest part of the program. So it is compiled once:
the Jacobian comes from differences, in the same loop that evaluates the equations, and Broyden's update keeps it
fresh near the root. It only guides the search. The root's own derivatives come from autodiff.
"""

import enum
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxreplica._backend.control import choose
from jaxreplica.numerics.elementwise import differentiate_forwards
from jaxreplica.saddle.newton import Solver
from jaxreplica.theory.rsb.free_entropy import BrokenSymmetry, State
from jaxreplica.theory.rsb.hierarchy import Point, hierarchy_at

_DIFFERENCE = 1e-4
_LONGEST_STEP = 1.5
_NEAR = 0.4
_REFINEMENT = 1.4
_FINEST = 4.0
_NARROWEST_GAP = 1e-4  # two breakpoints that are relatively closer are one
_EMPTY = -200.0  # φ falls as ln χ, so a narrow version space with less has shrunk to a point
_PATIENCE = 14  # from a good start Newton's own steps need fewer


class Outcome(enum.IntEnum):
    """How a search ended."""

    RUNNING = 0
    FOUND = 1
    VANISHED = 2  # a step has
    EMPTY = 3  # the version space is
    UNSETTLED = 4
    NOT_FINITE = 5
    INACCURATE = 6
    MERGED = 7  # two breakpoints have


class Search(NamedTuple):
    """What is asked of one search.

    Attributes:
        start: The first iterate.
        careful: Whether far from the root each unknown follows the sign of its own equation, so that it minimises in
            the overlaps and breakpoints and maximises in R. That needs no good start. Newton's own step does.
        pinned: Whether R stays where it starts.
        least_split: A smaller m_i d_i/χ_i is taken for none.
        tolerance: How far a finer lattice may move the coordinates.
    """

    start: Point
    careful: Array
    pinned: Array
    least_split: Array
    tolerance: Array


class Root(NamedTuple):
    """The end of a search, with the fineness of its last lattice and the number of passes along the chain."""

    point: Point
    state: State
    fineness: Array
    outcome: Array
    passes: Array


class _Iterate(NamedTuple):
    root: Root
    jacobian: Array
    step: Array  # the one that led here
    radius: Array
    refresh: Array  # whether the Jacobian is taken anew
    evaluated: Array  # whether the root's state is that of its point
    refined: Array  # whether the lattice has just become finer
    turn: Array


def _eliminate(jacobian: Array, residual: Array, careful: Array) -> Array:
    """The step −J⁻¹r, by Gauss–Jordan elimination from the stiffest unknown to R.

    If `careful`, every pivot is made negative, and so large that its unknown takes no overlong step by itself.
    """
    size = residual.size
    room, rows = size // 2 - 1, np.arange(size)
    order = jnp.asarray(np.concatenate([[0], np.arange(room, 0, -1), np.arange(2 * room, room, -1), [size - 1]]))

    def clear(turn: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (matrix, solved), unknown = state, order[turn]
        column = matrix[:, unknown]
        chosen = jnp.where(careful, unknown, jnp.argmax(jnp.where(solved < 0, jnp.abs(column), -1.0)))
        row, pivot = matrix[chosen], column[chosen]
        safe = -jnp.maximum(jnp.maximum(jnp.abs(pivot), jnp.abs(row[-1]) / _LONGEST_STEP), 1e-12)
        row = row / jnp.where(careful, safe, pivot)
        matrix = jnp.where((rows == chosen)[:, None], row, matrix - column[:, None] * row)
        return matrix, jnp.where(rows == chosen, unknown, solved)

    start = (jnp.column_stack([jacobian, -residual]), jnp.full(size, -1))
    matrix, solved = lax.fori_loop(0, size, clear, start)
    return jnp.sum(jnp.where(solved == rows[:, None], matrix[:, -1], 0.0), axis=1)


def _directions(point: Point) -> tuple[Array, np.ndarray]:
    """The unknowns in use, first in a list of all, and the direction in which each unknown is varied.

    The first keeps every m_i/χ_i. At the capacity the equations hardly change along it, and a difference must see that.
    """
    size, steps = point.coordinates.size, point.steps
    turn = np.arange(size)
    unknowns = jnp.where(turn <= steps, turn, jnp.where(turn <= 2 * steps, turn - steps + point.room, size - 1))
    directions = np.eye(size)
    directions[0, point.room + 1 : -1] = -1.0
    return unknowns, directions


def _evaluate(theory: BrokenSymmetry, iterate: _Iterate) -> tuple[Root, Array]:
    """The state at an iterate, and the Jacobian there if it is to be taken anew."""
    root, (unknowns, directions) = iterate.root, _directions(iterate.root.point)
    point, size = root.point, len(directions)

    def one(turn: Array, found: tuple[State, Array]) -> tuple[State, Array]:
        state, columns = found
        unknown = unknowns[jnp.maximum(turn - 1, 0)]
        moved = point.coordinates + jnp.where(turn > 0, _DIFFERENCE, 0.0) * jnp.asarray(directions)[unknown]
        new = theory.state(point._replace(coordinates=moved), root.fineness)
        change = (new.residual - state.residual)[:, None] / _DIFFERENCE
        return choose(turn == 0, new, state), jnp.where((np.arange(size) == unknown) & (turn > 0), change, columns)

    begin, end = iterate.evaluated.astype(jnp.int32), jnp.where(iterate.refresh, 2 * point.steps + 3, 1)
    state, columns = lax.fori_loop(begin, end, one, (root.state, jnp.zeros((size, size))))
    jacobian = columns @ np.linalg.inv(directions.T) - jnp.diag(1.0 * ~point.used)
    return root._replace(state=state, passes=root.passes + end - begin), jacobian


def _advance(theory: BrokenSymmetry, search: Search, solver: Solver, iterate: _Iterate) -> _Iterate:
    root, fresh = _evaluate(theory, iterate)
    point, residual, last = root.point, root.state.residual, iterate.step
    length = jnp.max(jnp.abs(last))
    surprise = residual - iterate.root.state.residual - iterate.jacobian @ last
    update = jnp.where(iterate.refined, 0.0, jnp.outer(surprise, last) / (last @ last + 1e-300))
    jacobian = jnp.where(iterate.refresh, fresh, iterate.jacobian + update)

    # A split that presses against its least size rests there while the other unknowns settle.
    is_split = point.used & np.isin(np.arange(residual.size), np.arange(1, point.room + 1))
    floor = jnp.where(is_split, jnp.log(search.least_split), -jnp.inf)
    resting = (point.coordinates <= floor) & (residual < 0)
    held = resting | (search.pinned & (np.arange(residual.size) == residual.size - 1))
    system = jnp.where(held[:, None], -np.eye(residual.size), jacobian), jnp.where(held, 0.0, residual)
    newton, careful = jax.vmap(lambda careful: _eliminate(*system, careful))(np.array([False, True]))
    # Where a minimum has just ceased to exist, Newton's steps swing about its place for ever.
    late = iterate.turn >= _PATIENCE
    step = jnp.where(search.careful & ~(jnp.max(jnp.abs(newton)) < jnp.where(late, 0.03, _NEAR)), careful, newton)
    size = jnp.max(jnp.abs(step))

    finite = jnp.isfinite(size)
    # Rounding blurs the equation of a breakpoint as the inverse cube of its split.
    tolerance = search.tolerance + 3e-14 * jnp.exp(-3 * jnp.min(jnp.where(is_split, point.coordinates, 0.0)))
    settled = size <= tolerance
    stale = finite & ~iterate.refresh & ~settled & ~(size < jnp.where(iterate.refined, _NEAR, 0.7 * length))
    turned = (step @ last < -0.5 * jnp.linalg.norm(step) * jnp.linalg.norm(last)) & (size > 0.7 * length)
    radius = jnp.clip(iterate.radius * jnp.where(stale, 1.0, jnp.where(turned, 0.5, 1.4)), 0.1, _LONGEST_STEP)
    step = jnp.maximum(point.coordinates + step * jnp.minimum(1.0, radius / size), floor) - point.coordinates
    # The step that would follow is as much shorter as this one was, or more.
    nearly = settled | (~iterate.refresh & (size * size <= 0.3 * tolerance * length))
    found = settled & iterate.refined
    refine = nearly & ~found

    periods = root.state.order.periods
    closed = jnp.any(point.used[1 : point.room + 1] & (periods[:-1] - periods[1:] < _NARROWEST_GAP * periods[1:]))
    outcome = jnp.int32(Outcome.RUNNING)
    for ended, reason in (
        ((4 * iterate.turn >= solver.max_iterations) | (~search.careful & late & (size > 0.02)), Outcome.UNSETTLED),
        (~finite & (length < 0.05), Outcome.NOT_FINITE),
        (refine & (root.fineness * _REFINEMENT > _FINEST * solver.nodes / 16), Outcome.INACCURATE),
        (found, Outcome.FOUND),
        (closed, Outcome.MERGED),
        (jnp.any(resting) & (size < 0.05), Outcome.VANISHED),
        (theory.is_cold & ~point.ground & (root.state.value < _EMPTY) & (point.coordinates[0] > 6), Outcome.EMPTY),
    ):
        outcome = jnp.where(ended, jnp.int32(reason), outcome)

    move = jnp.where(finite, jnp.where(stale, 0.0, step), -last / 2)
    return _Iterate(
        root._replace(
            point=point._replace(coordinates=point.coordinates + move),
            fineness=root.fineness * jnp.where(refine, _REFINEMENT, 1.0),
            outcome=outcome,
        ),
        jacobian,
        step=jnp.where(finite, jnp.where(stale, last, step), last / 2),
        radius=jnp.where(finite, radius, length / 2),
        refresh=~finite | stale | ~(size < _NEAR),
        evaluated=stale,
        refined=refine,
        turn=iterate.turn + 1,
    )


def blank_root(point: Point) -> Root:
    """A root at this point that has not been looked for."""
    zero, levels = jnp.float64(0.0), jnp.zeros(point.room + 1)
    state = State(jnp.zeros_like(point.coordinates), hierarchy_at(point), zero, zero, zero, zero, levels)
    return Root(point, state, jnp.float64(1.0), jnp.int32(Outcome.RUNNING), jnp.int32(0))


def find_root(theory: BrokenSymmetry, search: Search, solver: Solver) -> Root:
    """The saddle point near a start. Nothing here may carry derivatives: `with_derivatives` restores them."""
    size, no = search.start.coordinates.size, jnp.asarray(False)
    root = blank_root(search.start)._replace(fineness=jnp.float64(solver.nodes / 16))
    start = _Iterate(root, jnp.zeros((size, size)), jnp.zeros(size), jnp.float64(1.0), ~no, no, no, jnp.int32(0))
    return lax.while_loop(
        lambda iterate: iterate.root.outcome == Outcome.RUNNING,
        lambda iterate: _advance(theory, search, solver, iterate),
        start,
    ).root


@eqx.filter_custom_jvp
def with_derivatives(theory: BrokenSymmetry, root: Root) -> tuple[Array, State]:
    """A root's coordinates and state, with their derivatives in the theory's numbers, or 0 unless it was found."""
    return root.point.coordinates, root.state


@with_derivatives.def_jvp
def _with_derivatives_jvp(primals: tuple[BrokenSymmetry, Root], tangents: tuple) -> tuple[tuple, tuple]:
    theory, root = primals
    coordinates, state = with_derivatives(theory, root)
    moving, fixed = eqx.partition(theory, jax.tree.map(eqx.is_array, tangents[0], is_leaf=lambda leaf: leaf is None))
    (numbers, to_theory), (flat, to_state), size = ravel_pytree(moving), ravel_pytree(state), coordinates.size

    def jacobian(inputs: Array, fixed: BrokenSymmetry, root: Root) -> Array:
        def function(inputs: Array) -> Array:
            own = eqx.combine(to_theory(inputs[size:]), fixed)
            return ravel_pytree(own.state(root.point._replace(coordinates=inputs[:size]), root.fineness))[0]

        count, unknowns = 2 * root.point.steps + 2, _directions(root.point)[0]

        def one(turn: Array, columns: Array) -> Array:
            along = np.arange(inputs.size) == jnp.where(turn < count, unknowns[turn], turn - count + size)
            return jnp.where(along, jax.jvp(function, (inputs,), (1.0 * along,))[1][:, None], columns)

        end = jnp.where(root.outcome == Outcome.FOUND, count + numbers.size, 0)
        return lax.fori_loop(0, end, one, jnp.zeros((flat.size, inputs.size)))

    slopes = differentiate_forwards(jacobian, jnp.concatenate([coordinates, numbers]), fixed, root)
    idle = jnp.diag(1.0 * ~(root.point.used & (root.outcome == Outcome.FOUND)))
    response = -jnp.linalg.solve(slopes[:size, :size] - idle, slopes[:size, size:])
    change = ravel_pytree(tangents[0])[0]
    return (coordinates, state), (
        response @ change,
        to_state((slopes[:, size:] + slopes[:, :size] @ response) @ change),
    )
