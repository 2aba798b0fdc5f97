"""`branches`: every solution curve of a model, as a dataset."""

import itertools
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from jaxreplica._backend.compiling import bind
from jaxreplica.models import Ising, Model
from jaxreplica.models.model import located
from jaxreplica.numerics.status import Status
from jaxreplica.phases.landscape import explore, failures, warn_of
from jaxreplica.phases.pieces import NEAR, Piece, State
from jaxreplica.phases.ranking import Span
from jaxreplica.results import make_dataset
from jaxreplica.saddle.newton import Solver
from jaxreplica.solver.solving import with_losses
from jaxreplica.theory.base import Observables

_WATCHED = ("teacher_overlap", "generalization_error", "self_overlap", "free_entropy")
_FINEST = 1e-8  # the least relative spacing in α, which is reached only beside a fold or a cusp


def _bend(first: State, middle: State, last: State) -> float:
    """How far the middle state lies from the straight line between the other two."""
    errors = [abs(first[name] + last[name] - 2 * middle[name]) / 2 / max(1, abs(middle[name])) for name in _WATCHED]
    return max((error for error in errors if math.isfinite(error)), default=0.0)


def _between(piece: Piece, first: State, last: State, tolerance: float) -> Iterator[State]:
    """The states strictly between two, halving until straight lines are good enough."""
    if last.alpha < first.alpha * (1 + _FINEST):
        return
    middle = piece.state((first.alpha + last.alpha) / 2)
    rough = _bend(first, middle, last) > 2 * tolerance  # with the middle in, a quarter of this is left
    if rough:
        yield from _between(piece, first, middle, tolerance)
    yield middle
    if rough:
        yield from _between(piece, middle, last, tolerance)


def _sample(span: Span, marks: list[float], critical: list[State], tolerance: float) -> list[State]:
    alphas = {*span.piece.nodes(span.low, span.high), *(alpha for alpha in marks if span.low < alpha < span.high)}
    coarse = [span.piece.state(alpha) for alpha in sorted(alphas)]
    states = coarse[:1]
    for first, last in itertools.pairwise(coarse):
        states += [*_between(span.piece, first, last, tolerance), last]
    if span.kind == "dominant":
        # The equations are singular at a capacity, so the pieces on its two sides stop just short of it.
        states[:0] = [state for state in critical if 0 < span.low / state.alpha - 1 < NEAR]
        states += [state for state in critical if 0 < state.alpha / span.high - 1 < NEAR]
    return states


def _losses(model: Model, alpha: Array, energy: Array, overlap: Array) -> Array:
    fields = Observables(energy=energy, teacher_overlap=overlap)
    fields = with_losses(fields, located(model), alpha, Solver(), jnp.asarray(True))
    return jnp.array([fields.training_loss, fields.test_loss])


def _with_losses(model: Model, states: list[State]) -> list[State]:
    """A traced state has only its theory's fields. Add the losses that `solve` derives from them."""
    losses = bind(_losses, model)

    def complete(state: State) -> State:
        if state.status != Status.CONVERGED or not math.isnan(state["training_loss"]):
            return state
        training, test = losses(*np.array([state.alpha, state["energy"], state["teacher_overlap"]])).tolist()
        return state._replace(fields=state.fields._replace(training_loss=training, test_loss=test))

    return [complete(state) for state in states]


def _fields(states: list[State], *, counted: bool) -> dict[str, np.ndarray]:
    """The fields of a `Solution`, along the states."""
    status = np.array([state.status for state in states], np.int32)
    converged = status == Status.CONVERGED
    fields = {name: np.where(converged, [state[name] for state in states], np.nan) for name in Observables._fields}
    overcounted = counted & (fields["entropy"] < -1e-9) & ~np.isnan(fields["replicon"])
    return fields | {
        "stable": converged & ~(fields["replicon"] <= 0) & ~overcounted,
        "converged": converged,
        "status": status,
        "residual": np.array([state.residual for state in states], float),
        "iterations": np.array([state.iterations for state in states], np.int32),
    }


def branches(model: Model, alpha: tuple[float, float], /, *, tolerance: float = 1e-4) -> xr.Dataset:
    """Every solution of a model within a range of α, followed through its folds.

    Args:
        model: From `preset`, or a `Model` of your own parts.
        alpha: The range, as (low, high).
        tolerance: The most by which linear interpolation in α should miss R, q, φ and the generalization error.

    Returns:
        The fields of a `Solution` over the dimension `point`, with four coordinates. `branch` numbers the pieces,
        along each of which `alpha` rises. A piece has one `kind` ("dominant", "metastable" or "unstable") and one
        `phase` ("ordinary", "frozen", "perfect" or "opposite"). The α of each transition is among the points. The
        field `stable` is about replica symmetry, as in a `Solution`, and not about the kind.

    Warns:
        RuntimeWarning: If part of the range could not be settled. The attribute `doubts` repeats the message.

    Raises:
        ValueError: If the range is not a rising pair of finite numbers from 0 up.
        ArithmeticError: If the equations cannot be followed at all.
    """
    if not (isinstance(tolerance, int | float) and 1e-8 <= tolerance <= 1):
        raise ValueError(f"tolerance must be a number in [1e-08, 1], got {tolerance!r}")
    spans, events, critical, doubts = explore(model, alpha)
    marks = [event.alpha for event in events]
    sampled = [_sample(span, marks, critical, tolerance) for span in spans]
    states = _with_losses(model, [state for piece in sampled for state in piece])
    doubts = [*doubts, *failures(states)]
    warn_of(doubts)

    def along(values: list, kind: type) -> tuple[str, np.ndarray]:
        return "point", np.repeat(np.array(values, kind), [len(piece) for piece in sampled])

    return make_dataset(
        _fields(states, counted=isinstance(model.weights, Ising)),
        {"point": len(states)},
        coords={
            "alpha": ("point", np.array([state.alpha for state in states], float)),
            "branch": along(list(range(len(spans))), np.int32),
            "kind": along([span.kind for span in spans], str),
            "phase": along([span.piece.phase for span in spans], str),
        },
        attrs={"content": "branches", "doubts": "; ".join(map(str, doubts))},
    )
