"""The commands `sweep` and `transitions`."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica._backend.progress import progress_bar
from jaxreplica.cli.delivery import Outputs, check_outputs, deliver, ending_at_once, importing_matplotlib, output_flags
from jaxreplica.cli.flags import (
    PRESET_NOTE,
    Source,
    check_name,
    epilog,
    flag,
    one_value_each,
    parameter_flags,
    read_axes,
    solver_flags,
)
from jaxreplica.cli.tables import cells, grid_table, summarize, table_lines
from jaxreplica.plot.axes import title
from jaxreplica.results import is_store_name, make_dataset
from jaxreplica.saddle.solution import FIELD_TYPES
from jaxreplica.saddle.states import BRANCHES
from jaxreplica.solver import Solver
from jaxreplica.sweeps import SweepOptions, check_fits, connect, sweep
from jaxreplica.theory.rsb.ansatz import ansatz_of

_USUAL_COLUMNS = ["generalization_error", "training_error", "teacher_overlap"]
_STATES = ("overlap_below", "overlap_above", "error_below", "error_above")


def _field_names(text: str | None, source: Source, axes: dict[str, Any]) -> list[str]:
    names = [] if text is None else [name.strip().replace("-", "_") for name in text.split(",")]
    if others := [name for name in names if name not in FIELD_TYPES]:
        model = source.model(**{name: np.ravel(values).item(0) for name, values in axes.items() if name != "alpha"})
        for name in others:
            check_name("field", name, [*FIELD_TYPES, *ansatz_of(model).order_parameters_like(model)])
    return names


@click.command(
    "sweep", epilog=epilog("sweep gibbs --alpha 0.1:100:50:log --temperature 0.2,0.5 --plot curves.png", PRESET_NOTE)
)
@click.argument("preset")
@parameter_flags
@click.option(
    "--branch",
    type=click.Choice(BRANCHES),
    default="dominant",
    show_default=True,
    help="which solution to report where there are several",
)
@click.option("--workers", type=int, metavar="N", help="threads that solve (default: one for each usable core)")
@click.option("--scheduler", metavar="ADDRESS", help="solve on a dask cluster, as in tcp://host:8786")
@solver_flags
@click.option(
    "--fields",
    "columns",
    metavar="NAMES",
    help=f"the table's columns, with commas between; the first is plotted. From: {', '.join(FIELD_TYPES)}",
)
@click.option(
    "--only",
    "kept",
    metavar="NAMES",
    help="compute and save only these fields, and the status. They are then the table's columns too",
)
@output_flags(
    csv="every field and digit",
    out="every field, as .nc or .csv, or stream to a .zarr store that can resume",
    plot="the first field",
)
def sweep_command(
    preset: str,
    typed: dict[str, str],
    branch: str,
    workers: int | None,
    scheduler: str | None,
    solver: Solver,
    columns: str | None,
    kept: str | None,
    **flags: Any,
) -> int:
    """Solve a preset over a grid of parameters."""
    if workers is not None and scheduler is not None:
        raise ValueError("--scheduler is not allowed with argument --workers")
    outputs = Outputs(**flags)
    store = outputs.out if outputs.out and is_store_name(outputs.out) else None
    axes = read_axes(typed, streamed=store is not None)
    source = Source.of(preset, axes)
    only = _field_names(kept, source, axes) or None
    fields = _field_names(columns, source, axes) or only or _USUAL_COLUMNS
    if only and (absent := [name for name in fields if name not in (*only, "status")]):
        raise ValueError(f"--fields shows {absent[0]}, which --only leaves out; add it there")
    floats = sum(name not in FIELD_TYPES or FIELD_TYPES[name].kind == "f" for name in set(only or FIELD_TYPES))
    check_outputs(outputs, numbers=max(1, floats * math.prod(map(np.size, axes.values()))), streams=True)
    if outputs.plot:
        try:
            check_fits(np.size(values) for values in axes.values())
        except ValueError:
            raise ValueError("this grid is too big for --plot; draw slices of it later, with plot --at") from None

    options = SweepOptions(
        solver=solver,
        branch=branch,
        fields=only,
        progress=not outputs.no_progress,
        label=source.label,
        store=store,
        workers=workers,
    )
    with (
        ending_at_once(),
        nullcontext() if scheduler is None else connect(scheduler) as client,
        importing_matplotlib() if outputs.plot else nullcontext(),
    ):
        data = sweep(source.what, options=dataclasses.replace(options, client=client), **axes)

    summary, failed = summarize(data)
    brief = outputs.format is None and bool(outputs.out or outputs.plot)
    deliver(
        outputs,
        data,
        draw=lambda figure: plot.fill_figure(data, fields[0], figure=figure),
        table=lambda: grid_table(data, fields, brief=brief),
        summary=summary,
    )
    return int(failed)


if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _read_ranges(typed: dict[str, str]) -> tuple[dict[str, tuple[float, float]], dict[str, Any]]:
    """The parameters that are typed as low:high, and the others. Any list of α stands for the range that it spans."""
    ranged = [name for name, text in typed.items() if text.count(":") == 1 or (name == "alpha" and {*text} & {*":,"})]
    axes = read_axes({name: text.replace(":", ",") if text.count(":") == 1 else text for name, text in typed.items()})
    ranges = {name: np.atleast_1d(axes.pop(name)) for name in ranged or ["alpha"]}
    for name, values in ranges.items():
        if values.size < 2 or not np.all(np.diff(values) > 0):
            raise ValueError(f"{flag(name)} {typed[name]}: give a rising range low:high, such as 0.1:10")
    if len(ranges) > 2:
        raise ValueError(f"at most two parameters can be ranges, but got {' and '.join(map(flag, ranges))}")
    if list(ranges) != ["alpha"]:
        one_value_each(axes, "{} can be a list only if --alpha is the one range")
    return {name: (values[0], values[-1]) for name, values in ranges.items()}, axes


def _lines_table(data: xr.Dataset) -> Iterator[str]:
    """The two ends of each line."""
    numbers = data["line"].values
    ends = data.isel(point=(np.diff(numbers, prepend=-1) != 0) | (np.diff(numbers, append=-1) != 0))
    names = ["line", "kind", *(axis[0] for axis in data.attrs["plane"]), "landmark"]
    return table_lines({name: cells(ends[name].values) for name in names})


def _across_parameters(source: Source, outputs: Outputs, ranges: dict[str, Any], fixed: dict[str, Any]) -> int:
    """The boundaries in two ranges, or the transitions in one that is not of α."""
    from jaxreplica.phases import phase_boundaries, transitions

    if outputs.plot and len(ranges) == 1:
        raise ValueError("--plot needs a range of --alpha, or two ranges for a phase diagram")
    with ending_at_once(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        if len(ranges) == 2:
            data = phase_boundaries(source.what, progress=not outputs.no_progress, **ranges, **fixed)
            count, noun, table = np.unique(data["line"]).size, "line", _lines_table(data)
        else:
            with progress_bar(None, shown=False) if outputs.no_progress else nullcontext():
                events = transitions(source.what, **ranges, **fixed)
            names = {"kind": "kind", next(iter(ranges)): "value"} | dict(zip(_STATES, _STATES, strict=True))
            columns = {name: np.array([getattr(event, own) for event in events]) for name, own in names.items()}
            data, count, noun = make_dataset(columns, {"event": len(events)}, coords=fixed), len(events), "transition"
            table = table_lines({name: cells(v, "#.9g" if name in ranges else ".6g") for name, v in columns.items()})
    data.attrs.pop("label", None)
    data.attrs |= source.attributes
    summary = [*(f"jaxreplica: warning: {one.message}" for one in caught), f"{count} {noun}{'s' * (count != 1)}."]
    deliver(
        outputs,
        data,
        draw=lambda figure: plot.phase_diagram(data, ax=figure.add_subplot()),
        table=lambda: table,
        summary="\n".join(summary),
    )
    return int(bool(caught))


def _events_table(data: xr.Dataset, found: np.ndarray) -> Iterator[str]:
    names = [*map(str, data["complete"].dims), "kind", "alpha", *_STATES]
    columns = {name: data[name].broadcast_like(data["kind"]).values[found] for name in names}
    return table_lines({name: cells(values, "#.10g" if name == "alpha" else ".6g") for name, values in columns.items()})


@click.command(
    "transitions",
    epilog=epilog(
        "transitions gibbs --alpha 0.1:30 --wedge 0.1:2.5 --plot diagram.png",
        "Here one parameter is a range low:high. With two such ranges, the phase boundaries are traced as curves.",
        PRESET_NOTE,
    ),
)
@click.argument("preset")
@parameter_flags
@output_flags(
    csv="every digit",
    out="the transitions, as .nc or .csv",
    plot="the phase diagram, or the branches if no parameter varies",
)
def transitions_command(preset: str, typed: dict[str, str], **flags: Any) -> int:
    """Locate phase transitions, or trace a phase diagram."""
    from jaxreplica.phases import branches, phase_diagram
    from jaxreplica.phases.tabulation import NO_EVENT

    outputs, (ranges, axes) = Outputs(**flags), _read_ranges(typed)
    varying = [name for name, values in axes.items() if np.size(values) > 1]
    check_outputs(outputs)
    if outputs.plot and len(varying) > 1:
        raise ValueError(f"--plot takes one parameter that varies, but got {' and '.join(map(flag, varying))}")
    source = Source.of(preset, ranges | axes)
    if list(ranges) != ["alpha"]:
        return _across_parameters(source, outputs, ranges, axes)

    alpha = ranges["alpha"]
    with ending_at_once(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        data = phase_diagram(source.what, alpha=alpha, progress=not outputs.no_progress, **axes)
    data.attrs |= source.attributes

    def draw(figure: "Figure") -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # they repeat those in the summary
            if varying:
                plot.phase_diagram(data, ax=figure.add_subplot())
            else:
                model = source.model(**{name: data[name].item() for name in axes})
                plot.branches(branches(model, alpha), ax=figure.add_subplot()).set_title(title(data))

    found = data["kind"].values != NO_EVENT
    count, unsettled = int(found.sum()), int((~data["complete"]).sum())
    summary = [
        *(f"jaxreplica: warning: {warning.message}" for warning in caught),
        f"{count:,} transition{'s' * (count != 1)}; {unsettled:,} of {data['complete'].size:,} models unsettled.",
    ]
    deliver(outputs, data, draw=draw, table=lambda: _events_table(data, found), summary="\n".join(summary))
    return int(unsettled > 0)
