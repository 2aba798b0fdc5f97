"""The settings of a sweep, and the way from a problem to its dataset."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from jaxreplica._backend.kernels import kernel_is_chosen
from jaxreplica._backend.progress import progress_bar, waiting
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.results import is_store_name
from jaxreplica.saddle.newton import Solver
from jaxreplica.sweeps.cluster import run_on_cluster
from jaxreplica.sweeps.grid import check_fits
from jaxreplica.sweeps.problem import AbstractProblem
from jaxreplica.sweeps.runner import Runner, Settings
from jaxreplica.sweeps.sinks import MemorySink, Sink, StoreSink


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """Everything about a sweep that is not an axis.

    Attributes:
        solver: Tolerance, quadrature and limits, as for `solve`.
        branch: Which solution to report where there are several, as for `solve`.
        fields: The names of the only fields to compute and store, beside `status`. The default is all.
        label: A name for the model, kept in the dataset's attributes and shown on plots.
        progress: Whether work that lasts over two seconds shows a bar on stderr.
        tile_size: How many points are solved in step. The default suits the device: on a CPU it is mostly 1.
        workers: How many threads feed the device. The default is one for each CPU core, or a few for a GPU.
        store: A folder whose name ends in `.zarr`. Results stream to it, and the same sweep resumes from it.
        devices: The JAX devices that share the work. The default is all of this process's GPUs, or else its CPU.
        client: A `dask.distributed.Client`, whose workers then solve the points, each on its own default devices.
    """

    solver: Solver = field(default_factory=Solver)
    branch: str = "dominant"
    fields: Sequence[str] | None = None
    label: str | None = None
    progress: bool = True
    tile_size: int | None = None
    workers: int | None = None
    store: str | os.PathLike[str] | None = None
    devices: Sequence[Any] | None = None
    client: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.solver, Solver):
            raise TypeError(f"solver is {self.solver!r}, but must be a jaxreplica.Solver")
        if not isinstance(self.label, str | None):
            raise TypeError(f"label is {self.label!r}, but must be text")
        if self.fields is not None:
            object.__setattr__(self, "fields", _checked_fields(self.fields))
        for name in ("tile_size", "workers"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1")
        if self.store is not None:
            _check_store(self.store)
        if self.devices is not None:
            _check_devices(self.devices)
            object.__setattr__(self, "devices", tuple(self.devices))
        if self.client is not None:
            _check_client(self.client)
            if self.devices is not None or self.workers is not None:
                raise ValueError("a cluster has its own workers and devices; with a client, leave those options out")


def _checked_fields(fields: Any) -> tuple[str, ...]:
    names = (fields,) if isinstance(fields, str) or not isinstance(fields, Iterable) else tuple(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"fields is {fields!r:.60}, but must be a list of names, such as ['generalization_error']")
    return names


def _check_store(store: Any) -> None:
    if not isinstance(store, str | os.PathLike):
        raise TypeError(f"store is {store!r:.60}, but must be a path")
    if "://" in str(store) or not is_store_name(Path(store)):
        raise ValueError(f"store is {str(store)!r}, but must be a local path that ends in .zarr")


def _check_devices(devices: Any) -> None:
    if not isinstance(devices, Sequence) or not all(isinstance(device, jax.Device) for device in devices):
        raise TypeError(f"devices is {devices!r:.60}, but must be a list of JAX devices, such as jax.devices()[:2]")
    if len({device.platform for device in devices}) != 1 or len(set(devices)) != len(devices):
        raise ValueError(f"devices is {devices!r:.60}, but must hold one or more different devices of one platform")


def _check_client(client: Any) -> None:
    # Whoever has a client has imported its module.
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(client, distributed.Client):
        raise TypeError(f"client is {client!r:.60}, but must be a dask.distributed.Client")


DEFAULT_OPTIONS = SweepOptions()


def check_options(options: Any) -> None:
    """Refuse a sweep that cannot start."""
    require_double_precision()
    if not isinstance(options, SweepOptions):
        raise TypeError(f"options is {options!r}, but must be a jaxreplica.SweepOptions")


def tabulate(problem: AbstractProblem, options: SweepOptions) -> xr.Dataset:
    """The dataset of a problem, in memory or in the store."""
    attributes = problem.attributes | ({} if options.label is None else {"label": options.label})
    if options.store is None:
        check_fits(problem.grid.sizes.values(), sum(kind.size for kind in problem.fields.values()))
        sink = MemorySink(problem, attributes)
    else:
        sink = StoreSink(Path(options.store).expanduser(), problem, attributes)
    return sink.dataset(solve_grid(problem, sink, options))


def solve_grid(problem: AbstractProblem, sink: Sink, options: SweepOptions) -> dict[str, str]:
    """Solve the points that the sink lacks, on this machine or on the cluster, and give the attributes of the route."""
    if not (runs := sink.missing()):
        return {}
    settings = Settings(options.tile_size, kernel_is_chosen(), options.devices, options.workers)
    # Compiling comes before the bar, whose rate it would spoil.
    with waiting(shown=options.progress):
        runner = Runner(problem, settings) if options.client is None else None
    size = problem.grid.size
    with progress_bar(size, shown=options.progress, done=size - sum(map(len, runs)), in_logs=True) as bar:

        def advance(points: int, refining: bool) -> None:
            if refining and problem.refinement:
                bar.set_postfix_str(problem.refinement.note, refresh=False)
            bar.update(points)

        if runner is None:
            return run_on_cluster(options.client, problem, settings, runs, sink.put, advance)
        runner.run(runs, sink.put, advance, sink.arrays)
        return runner.program.attributes
