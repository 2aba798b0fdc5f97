"""`phase_diagram`: the transitions at each value of a second parameter."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.models import Model, preset
from jaxreplica.phases.events import Transition, event_at
from jaxreplica.phases.landscape import check_model, explore, read_range, warn_of
from jaxreplica.phases.pieces import Doubt
from jaxreplica.results import make_dataset
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.progress import progress_bar

NO_EVENT = "none"
"""The kind of the entries that pad a short list of events."""

_FIELDS = [field.name for field in dataclasses.fields(Transition)]
_PADDING = event_at(NO_EVENT, np.nan, None, None)


def _models(what: Any, values: list[dict[str, Any]]) -> list[Model]:
    if isinstance(what, Model):
        raise TypeError("a model has no second parameter: give a preset's name or a function that builds models")
    if not (isinstance(what, str) or callable(what)):
        raise TypeError(f"phase_diagram takes a preset's name or a function that builds models, not {what!r:.60}")
    models: list[Any] = [(functools.partial(preset, what) if isinstance(what, str) else what)(**one) for one in values]
    for model in models:
        check_model(model)
    return models


def phase_diagram(
    what: str | Callable[..., Model], /, *, alpha: tuple[float, float], progress: bool = False, **parameters: Any
) -> xr.Dataset:
    """The `transitions` of a family of models. Only the first value of a parameter pays for compilation.

    Args:
        what: A preset's name, or a function from keywords to a model.
        alpha: The range, as (low, high).
        progress: Whether a long run shows a progress bar on stderr.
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
    models = _models(what, [point | grid.words for point in points])

    found, complete = [], []
    with progress_bar(grid.size, shown=progress) as bar:
        for point, model in zip(points, models, strict=True):
            try:
                _, events, _, doubts = explore(model, (low, high))
            except ArithmeticError as error:
                events, doubts = [], [Doubt(low, high, str(error))]
            warn_of(doubts, context="".join(f"{name} = {value:g}: " for name, value in point.items()))
            found.append(events)
            complete.append(not doubts)
            bar.update()

    count = max(1, *map(len, found))
    padded = [[*events, *[_PADDING] * (count - len(events))] for events in found]
    fields = {name: [[getattr(event, name) for event in events] for events in padded] for name in _FIELDS}
    name = getattr(what, "__name__", "")
    origin = {"preset": what} if isinstance(what, str) else {"label": name if name.isidentifier() else "custom model"}
    return make_dataset(
        fields | {"complete": complete},
        grid.sizes,
        coords=grid.coordinates,
        attrs={**origin, "content": "transitions", "alpha_range": [low, high]},
        own_dims=dict.fromkeys(_FIELDS, ("event",)),
    )
