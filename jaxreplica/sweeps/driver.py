"""`sweep`: from keywords to a dataset."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

from jaxreplica._backend.kernels import kernel_is_chosen
from jaxreplica.models import PARAMETERS, Model
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.results import package_version
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.sweeps.cluster import run_on_cluster
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.options import SweepOptions
from jaxreplica.sweeps.problem import Problem
from jaxreplica.sweeps.progress import progress_bar
from jaxreplica.sweeps.runner import Fields, Runner, Settings
from jaxreplica.sweeps.sinks import MemorySink, Sink, StoreSink

_DEFAULTS = SweepOptions()


def sweep(what: str | Model | Callable[..., Model], /, *, options: SweepOptions = _DEFAULTS, **axes: Any) -> xr.Dataset:
    """Solve a model at every point of a grid.

    The first sweep of a kind of model compiles it. New values and new grid sizes do not. The results are NumPy
    arrays: for gradients, use `solve`.

    Args:
        what: A preset's name; a model, whose only axis is `alpha`; or a function from keywords to a model. The
            function is given tracers, and is given `alpha` only if it has an argument of that name.
        options: Every setting that is not an axis.
        **axes: `alpha` and the parameters. A list or 1-D array is a dimension, a scalar is a scalar coordinate,
            and `DataArray`s broadcast by the names of their dimensions.

    Returns:
        A dataset with each field of a `Solution`, or those of `options.fields`, over the dimensions in the order
        given. A point that failed has NaN observables and says why in `status`. With a store, the fields are read
        from it as they are used.

    Raises:
        ValueError: A name is unknown, a value is out of range, the results cannot fit in memory, or the store
            holds something else.
        OSError: The store cannot be written, or the cluster is lost. What the store has finished is kept.
    """
    require_double_precision()
    if not isinstance(options, SweepOptions):
        raise TypeError(f"options is {options!r}, but must be a jaxreplica.SweepOptions")
    if isinstance(what, str | Model):
        for setting in dataclasses.fields(options):
            if setting.name in axes:
                raise ValueError(f"{setting.name} is not an axis; pass options=SweepOptions({setting.name}=...)")
    fields = [name for name in FIELD_TYPES if options.fields is None or name in (*options.fields, "status")]
    grid = make_grid(axes, fields=len(fields) if options.store is None else 0)
    if "alpha" not in grid.numbers:
        raise ValueError("a sweep needs numbers for alpha, the examples per weight, such as alpha=[0.5, 1, 2]")
    if taken := [name for name in (*grid.sizes, *grid.coordinates) if name in FIELD_TYPES]:
        raise ValueError(f"{taken[0]} is a field of the solution, so it cannot name an axis; rename the axis")
    PARAMETERS["alpha"].check(grid.numbers["alpha"].values)
    problem = Problem(what, grid, options.branch, options.solver, fields)
    attributes = {
        **problem.family.attributes,
        **({} if options.label is None else {"label": options.label}),
        "branch": options.branch,
        "solver": json.dumps(dataclasses.asdict(options.solver)),
        "jaxreplica_version": package_version(),
    }
    if options.store is None:
        sink = MemorySink(problem, attributes)
    else:
        sink = StoreSink(Path(options.store).expanduser(), problem, attributes)
    return sink.dataset(solve_grid(problem, sink, options))


def solve_grid(problem: Problem, sink: Sink, options: SweepOptions) -> dict[str, str]:
    """Solve the points that the sink lacks, on this machine or on the cluster, and give the attributes of the route."""
    if not (runs := sink.missing()):
        return {}
    settings = Settings(options.tile_size, kernel_is_chosen(), options.devices, options.workers)
    # Compiling comes before the bar, whose rate it would spoil.
    runner = Runner(problem, settings) if options.client is None else None
    size = problem.grid.size
    with progress_bar(size, shown=options.progress, done=size - sum(map(len, runs))) as bar:

        def receive(points: range, fields: Fields) -> None:
            sink.put(points, fields)
            bar.update(len(points))

        if runner is None:
            return run_on_cluster(options.client, problem, settings, runs, receive)
        runner.run(runs, sink.room, receive)
        return runner.program.attributes
