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
from jaxreplica.cli.delivery import Outputs, check_outputs, deliver, ending_at_once, importing_matplotlib, output_flags
from jaxreplica.cli.flags import (
    PRESET_NOTE,
    Source,
    check_name,
    epilog,
    flag,
    parameter_flags,
    read_axes,
    solver_flags,
)
from jaxreplica.cli.tables import cells, grid_table, summarize, table_lines
from jaxreplica.plot.axes import title
from jaxreplica.results import is_store_name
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


def _read_range(typed: dict[str, str]) -> tuple[tuple[float, float], dict[str, Any]]:
    """The range of α and the other parameters. Any list of α that `sweep` takes stands for the range that it spans."""
    text = typed["alpha"]
    as_list = text.replace(":", ",") if text.count(":") == 1 else text
    axes = read_axes(typed | {"alpha": as_list})
    alpha = np.atleast_1d(axes.pop("alpha"))
    if alpha.size < 2 or not np.all(np.diff(alpha) > 0):
        raise ValueError(f"--alpha {text}: give a rising range low:high, such as 0.1:10")
    return (alpha[0], alpha[-1]), axes


def _events_table(data: xr.Dataset, found: np.ndarray) -> Iterator[str]:
    names = [*map(str, data["complete"].dims), "kind", "alpha", *_STATES]
    columns = {name: data[name].broadcast_like(data["kind"]).values[found] for name in names}
    return table_lines({name: cells(values, "#.10g" if name == "alpha" else ".6g") for name, values in columns.items()})


@click.command(
    "transitions",
    epilog=epilog(
        "transitions gibbs --alpha 0.1:30 --wedge 0.1:2.5:50 --plot diagram.png",
        "Here --alpha is a range low:high.",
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
    """Locate phase transitions, or map them over a parameter."""
    from jaxreplica.phases import branches, phase_diagram
    from jaxreplica.phases.tabulation import NO_EVENT

    outputs, (alpha, axes) = Outputs(**flags), _read_range(typed)
    varying = [name for name, values in axes.items() if np.size(values) > 1]
    check_outputs(outputs)
    if outputs.plot and len(varying) > 1:
        raise ValueError(f"--plot takes one parameter that varies, but got {' and '.join(map(flag, varying))}")
    source = Source.of(preset, axes)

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
