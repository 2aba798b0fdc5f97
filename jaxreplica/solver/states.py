"""Models with several states: look for all of them, and choose one."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import only_if
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.bracketed import Bracketed
from jaxreplica.saddle.newton import Root, Vector, find_root
from jaxreplica.solver.roots import Point, Regime, States, search
from jaxreplica.theory.base import AbstractKnownState, Rank
from jaxreplica.theory.replica_symmetric import AbstractSymmetric

BRANCHES = ("dominant", "uninformed", "informed")
_CUT_SHORT = (Status.ITERATION_LIMIT, Status.NOT_FINITE, Status.INACCURATE_QUADRATURE)


def _stationary(root: Root) -> Array:
    """Whether a root can be ranked. One on a spinodal cannot converge, but its score is as good as any."""
    return (root.status == Status.CONVERGED) | (jnp.isin(root.status, jnp.array(_CUT_SHORT)) & (root.residual < 1e-6))


def _peaks_at_kink(standing: Rank, distinct: Array) -> Array:
    """Whether the best of φ(R) may be a kink, between two roots that are each undercut by the other's minimum in q."""
    best = jnp.max(jnp.where(standing.valid, standing.score, -jnp.inf))
    undercut = distinct & ~standing.valid & (standing.score > best)
    highest = jnp.max(jnp.where(undercut, standing.score, -jnp.inf))
    return jnp.any(undercut & (standing.score < highest - 1e-9))


def find_states(candidate: Regime, point: Point, starts: Array | None = None) -> States:
    """Solve a candidate from these starts, or its own. A valid state is stationary, and its candidate applies."""
    if candidate.states is not None:
        roots, standing = candidate.states
        return States(roots, standing._replace(valid=standing.valid & candidate.applies))
    theory, solver = candidate.build(point.model, point.alpha), point.solver
    wanted = point.valid & candidate.applies

    def rank(root: Root, new: ArrayLike = True) -> States:
        found = wanted & _stationary(root) & new
        if candidate.alone:
            return States(root, Rank(jnp.float64(0.0), jnp.float64(0.0), found))
        standing = theory.standing(root.point, Quadrature(jnp.where(found, root.fineness, 0.0), solver.nodes))
        return States(root, standing._replace(valid=found & standing.valid & jnp.isfinite(standing.score)))

    def settle(start: Vector) -> Root:
        exists = ~jnp.any(jnp.isnan(start))  # a theory may know already that a start leads to no state
        step = Bracketed(theory.bound, theory.mirrored, theory.strict)
        root = find_root(theory.residual, start, solver, step=step, wanted=wanted & exists)
        return root._replace(status=jnp.where(exists, root.status, jnp.int32(Status.SINGULAR)))

    if candidate.alone or isinstance(theory, AbstractKnownState):
        return jax.tree.map(lambda leaf: leaf[None], rank(search(theory, solver, wanted)))
    # One start after another, so that a start that no point of a batch needs costs nothing.
    if starts is None:
        starts = only_if(wanted, lambda: theory.starts(Quadrature(1.0, solver.nodes)))
    roots = lax.map(settle, starts)
    # Most starts reach the same few states, and each of those is ranked once.
    converged, own = roots.status == Status.CONVERGED, jnp.arange(len(roots.status))
    same = jnp.all(jnp.abs(roots.point[:, None] - roots.point) < 1e-6, axis=-1) & converged
    first = jnp.where(jnp.any(same, axis=1), jnp.argmax(same, axis=1), own)
    standing = lax.map(lambda pair: rank(*pair).standing, (roots, first == own))
    hidden = (
        isinstance(theory, AbstractSymmetric)
        and theory.by_overlap
        and _peaks_at_kink(standing, converged & (first == own))
    )
    score, error, valid = (leaf[first] for leaf in standing)
    return States(roots, Rank(score, error, valid & jnp.logical_not(hidden)))


def in_doubt(states: States, doubted: ArrayLike, *, metastable: ArrayLike = False) -> States:
    """The same states, of which one may be missing. Where `doubted` the point fails.

    Where only a `metastable` state may be missing, it fails on every branch but the dominant one.
    """
    roots, standing = jax.tree.map(lambda leaf: leaf[:1], states)
    missing = States(
        roots._replace(
            status=jnp.where(doubted, Status.ITERATION_LIMIT, Status.SINGULAR).astype(jnp.int32)[None],
            residual=jnp.where(jnp.logical_or(doubted, metastable), jnp.inf, 1.0)[None],
        ),
        standing._replace(valid=jnp.zeros(1, bool)),
    )
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), states, missing)


def _unsettled(roots: Root, branch: str) -> Array:
    """The status of a search that might have ended on a better state than any that was found, or else 0."""
    cut_short = jnp.isin(roots.status, jnp.array(_CUT_SHORT)) & ~_stationary(roots)
    if branch != "dominant":
        cut_short |= roots.residual == jnp.inf
    return jnp.max(jnp.where(cut_short, roots.status, 0))


def _with_undercut(candidate: Regime, states: States, point: Point) -> States:
    """Also count a root that a lower minimum in q undercuts, if it is stable to every small change."""
    theory = candidate.build(point.model, point.alpha)
    if candidate.states is not None or not (isinstance(theory, AbstractSymmetric) and theory.by_overlap):
        return states
    roots, standing = states
    undercut = (roots.status == Status.CONVERGED) & ~standing.valid & jnp.isfinite(standing.score) & candidate.applies

    def replicon(pair: tuple[Vector, Array]) -> Array:
        return jnp.asarray(theory.observables(pair[0], Quadrature(pair[1], point.solver.nodes)).replicon)

    persists = undercut & (lax.map(replicon, (roots.point, jnp.where(undercut, roots.fineness, 0.0))) > 0)
    return States(roots, standing._replace(valid=standing.valid | (persists & jnp.any(standing.valid))))


def _merit(states: States, branch: str) -> Array:
    score, error, valid = states.standing
    doubt = 1e-9 * (states.roots.status != Status.CONVERGED)  # so that a converged copy of a state goes first
    if branch == "dominant":
        return jnp.where(valid, score - doubt, -jnp.inf)
    return jnp.where(valid, (error if branch == "uninformed" else -error) - doubt, -jnp.inf)


def choose_state(candidates: Sequence[Regime], point: Point, branch: str) -> list[tuple[Array, Root]]:
    """For each candidate, whether it holds the state asked for, and its best root.

    If no state is valid, the first candidate that applies is chosen, with a failed root.
    """
    found = [find_states(candidate, point) for candidate in candidates]
    if branch != "dominant":
        found = [_with_undercut(candidate, states, point) for candidate, states in zip(candidates, found, strict=True)]
    merits = [_merit(states, branch) for states in found]
    best = jnp.stack([jnp.max(merit) for merit in merits])
    applies, any_valid = jnp.stack([candidate.applies for candidate in candidates]), jnp.max(best) > -jnp.inf
    winner = jnp.where(any_valid, jnp.argmax(best), jnp.argmax(applies))

    unsettled = jnp.max(jnp.where(applies, jnp.stack([_unsettled(states.roots, branch) for states in found]), 0))

    chosen = []
    for index, (states, merit) in enumerate(zip(found, merits, strict=True)):
        root = jax.tree.map(lambda leaf, merit=merit: leaf[jnp.argmax(merit)], states.roots)
        status = jnp.where(~any_valid & (root.status == Status.CONVERGED), Status.SINGULAR, root.status)
        status = jnp.where(unsettled > 0, unsettled, status)
        chosen.append((applies[index] & (winner == index), root._replace(status=status.astype(jnp.int32))))
    return chosen
