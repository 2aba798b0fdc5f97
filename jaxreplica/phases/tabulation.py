"""Landscapes as datasets: the `branches` of one model, and the `phase_diagram` of a family."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from jaxreplica._backend.compiling import bind
from jaxreplica._backend.progress import progress_bar
from jaxreplica.models import Model
from jaxreplica.models.model import located
from jaxreplica.numerics.status import Status
from jaxreplica.phases.events import SIDES, event_at
from jaxreplica.phases.landscape import check_model, explore, failures, read_range, warn_of
from jaxreplica.phases.planes import builder
from jaxreplica.phases.segments import NEAR, Segment, Span, State, Unresolved
from jaxreplica.results import make_dataset, named_arrays
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.solution import Observables, Solution, is_symmetry_broken
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.theory.rsb.ansatz import ansatz_of

_WATCHED = ("teacher_overlap", "generalization_error", "self_overlap", "free_entropy")
_FINEST = 1e-8  # the least relative spacing in α, which is reached only beside a fold or a cusp


def _bend(first: State, middle: State, last: State) -> float:
    """How far the middle state lies from the straight line between the other two."""
    errors = [abs(first[name] + last[name] - 2 * middle[name]) / 2 / max(1, abs(middle[name])) for name in _WATCHED]
    return max((error for error in errors if math.isfinite(error)), default=0.0)


def _between(segment: Segment, first: State, last: State, tolerance: float) -> Iterator[State]:
    """The states strictly between two, halving until straight lines are good enough."""
    if last.alpha < first.alpha * (1 + _FINEST):
        return
    middle = segment.state((first.alpha + last.alpha) / 2)
    rough = _bend(first, middle, last) > 2 * tolerance  # with the middle in, a quarter of this is left
    if rough:
        yield from _between(segment, first, middle, tolerance)
    yield middle
    if rough:
        yield from _between(segment, middle, last, tolerance)


def _sample(span: Span, marks: list[float], critical: list[State], tolerance: float) -> list[State]:
    alphas = {*span.segment.nodes(span.low, span.high), *(alpha for alpha in marks if span.low < alpha < span.high)}
    coarse = [span.segment.state(alpha) for alpha in sorted(alphas)]
    states = coarse[:1]
    for first, last in itertools.pairwise(coarse):
        states += [*_between(span.segment, first, last, tolerance), last]
    if span.kind == "dominant":
        # The equations are singular at a capacity, so the segments on its two sides stop just short of it.
        states[:0] = [state for state in critical if 0 < span.low / state.alpha - 1 < NEAR]
        states += [state for state in critical if 0 < state.alpha / span.high - 1 < NEAR]
    return states


def _complete(model: Model, alpha: Array, fields: Array) -> Array:
    completed = ansatz_of(model).complete(Observables(*fields), located(model), alpha, Solver(), jnp.asarray(True))
    return jnp.array(completed)


def _fields(model: Model, states: list[State]) -> dict[str, np.ndarray]:
    """The fields of a `Solution` along the states. A traced state has only its theory's, so the others are added."""
    status, complete = np.array([state.status for state in states], np.int32), bind(_complete, model)
    converged = status == Status.CONVERGED
    table = np.full((len(states), len(Observables._fields)), np.nan)
    for row, state in itertools.compress(zip(table, states, strict=True), converged):
        row[:] = complete(np.float64(state.alpha), np.array(state.fields))
    fields, named = Observables(*table.T), {}
    for name, like in ansatz_of(model).order_parameters_like(model).items():
        named[name] = np.full((len(states), *like.shape), np.nan)
        for index in np.flatnonzero(converged):
            named[name][index] = states[index].order_parameters.get(name, np.nan)
    solution: Any = {
        "stable": converged & ~np.asarray(is_symmetry_broken(fields, discrete=model.weights.discrete)),
        "converged": converged,
        "status": status,
        "residual": np.array([state.residual for state in states], float),
        "iterations": np.array([state.iterations for state in states], np.int32),
    }
    return named_arrays(Solution(**fields._asdict(), **solution, order_parameters=named))


def branches(model: Model, alpha: tuple[float, float], /, *, tolerance: float = 1e-4) -> xr.Dataset:
    """Every solution of a model within a range of α, followed through its folds.

    Args:
        model: From `preset`, or a `Model` of your own parts.
        alpha: The range, as (low, high).
        tolerance: The most by which linear interpolation in α should miss R, q, φ and the generalization error.

    Returns:
        The fields of a `Solution` over the dimension `point`, with four coordinates. `branch` numbers the segments,
        along each of which `alpha` rises. A segment has one `kind` ("dominant", "metastable" or "unstable") and one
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
    spans, events, critical, doubts, _ = explore(model, alpha)
    marks = [event.alpha for event in events]
    sampled = [_sample(span, marks, critical, tolerance) for span in spans]
    states = [state for segment in sampled for state in segment]
    doubts = [*doubts, *failures(states)]
    warn_of(doubts)

    def along(values: list, kind: type) -> tuple[str, np.ndarray]:
        return "point", np.repeat(np.array(values, kind), [len(segment) for segment in sampled])

    return make_dataset(
        _fields(model, states),
        {"point": len(states)},
        coords={
            "alpha": ("point", np.array([state.alpha for state in states], float)),
            "branch": along(list(range(len(spans))), np.int32),
            "kind": along([span.kind for span in spans], str),
            "phase": along([span.segment.phase for span in spans], str),
        },
        attrs={"content": "branches", "doubts": "; ".join(map(str, doubts))},
    )


NO_EVENT = "none"
"""The kind of the entries that pad a short list of events."""

_FIELDS = ["kind", "alpha", *SIDES]
_PADDING = event_at(NO_EVENT, np.nan, None, None)


def origin_of(what: Any) -> dict[str, Any]:
    """What a dataset says of a preset's name, or of a function that builds models."""
    name = getattr(what, "__name__", "")
    return {"preset": what} if isinstance(what, str) else {"label": name if name.isidentifier() else "custom model"}


def phase_diagram(
    what: str | Callable[..., Model], /, *, alpha: tuple[float, float], progress: bool = True, **parameters: Any
) -> xr.Dataset:
    """The `transitions` along α at listed values of other parameters. For whole curves, use `phase_boundaries`.

    Args:
        what: A preset's name, or a function from keywords to a model.
        alpha: The range, as (low, high).
        progress: Whether a long run shows a progress bar at a terminal.
        **parameters: As for `sweep`: a list is a dimension, and a scalar is fixed.

    Returns:
        Each field of a `Transition`, over the parameters' dimensions and `event`, which counts in order of α. Short
        lists are padded with the kind "none" and NaN. `complete` says where the whole range was settled.

    Warns:
        RuntimeWarning: For each model that is not `complete`, with the place and the reason.

    Raises:
        ValueError: If a name is unknown, or a value or the range of α is not allowed.
    """
    low, high = read_range(alpha)
    grid = make_grid(parameters)
    if taken := {*grid.sizes, *grid.coordinates} & {*_FIELDS, "event", "complete"}:
        raise ValueError(f"{taken.pop()} is a name in the result, so it cannot name a parameter; rename it")
    numbers = grid.take(np.arange(grid.size))
    points = [{name: float(values[index]) for name, values in numbers.items()} for index in range(grid.size)]
    models = [builder(what)(**point | grid.words) for point in points]
    for model in models:
        check_model(model)

    found, complete = [], []
    with progress_bar(grid.size, shown=progress) as bar:
        for point, model in zip(points, models, strict=True):
            try:
                _, events, _, doubts, _ = explore(model, (low, high))
            except ArithmeticError as error:
                events, doubts = [], [Unresolved(low, high, str(error))]
            warn_of(doubts, context="".join(f"{name} = {value:g}: " for name, value in point.items()))
            found.append(events)
            complete.append(not doubts)
            bar.update()

    count = max(1, *map(len, found))
    padded = [[*events, *[_PADDING] * (count - len(events))] for events in found]
    fields = {name: [[getattr(event, name) for event in events] for events in padded] for name in _FIELDS}
    return make_dataset(
        fields | {"complete": complete},
        grid.sizes,
        coords=grid.coordinates,
        attrs={**origin_of(what), "content": "transitions", "alpha_range": [low, high]},
        own_dims=dict.fromkeys(_FIELDS, ("event",)),
    )
