"""Solve a preset over a grid of parameters."""

import argparse
import dataclasses
import math
from contextlib import nullcontext

import numpy as np

from jaxreplica import plot
from jaxreplica.cli.axes import add_parameter_flags, read_axes
from jaxreplica.cli.delivery import check_outputs, deliver
from jaxreplica.cli.interrupts import ending_at_once
from jaxreplica.cli.parsing import check_name, file_path
from jaxreplica.cli.pictures import DRAWING_MODULES
from jaxreplica.cli.saved_potentials import is_file_name, saved_models
from jaxreplica.cli.solver_flags import add_solver_flags, read_solver
from jaxreplica.cli.startup import importing_meanwhile
from jaxreplica.cli.summary import summarize
from jaxreplica.cli.table import table_lines
from jaxreplica.results import is_store_name
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.states import BRANCHES
from jaxreplica.sweeps import SweepOptions, check_fits, connect, sweep

_USUAL_COLUMNS = ["generalization_error", "training_error", "teacher_overlap"]


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "example: jaxreplica sweep gibbs --alpha 0.1:100:50:log --temperature 0.2,0.5 --plot curves.png"
    parser.add_argument("preset", help="a name that `jaxreplica models` lists, or a file from `optimize potential`")
    add_parameter_flags(parser)
    parser.add_argument(
        "--branch",
        choices=BRANCHES,
        default="dominant",
        help="which solution to report where there are several (default: dominant)",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="threads that solve (default: one for each usable core)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="solve on a dask cluster, as in tcp://host:8786")
    add_solver_flags(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=("table", "csv"), help="what to print; CSV has every field and digit")
    output.add_argument(
        "--fields",
        metavar="NAMES",
        help=f"the table's columns, with commas between; the first is plotted. From: {', '.join(FIELD_TYPES)}",
    )
    output.add_argument(
        "--only",
        metavar="NAMES",
        help="compute and save only these fields, and the status. They are then the table's columns too",
    )
    output.add_argument(
        "--out",
        type=file_path,
        metavar="FILE",
        help="save every field, as .nc or .csv, or stream to a .zarr store that can resume",
    )
    output.add_argument("--plot", type=file_path, metavar="FILE", help="save a plot, as .png, .pdf or .svg")
    output.add_argument("--no-progress", action="store_true", help="never show a progress bar")


def _field_names(text: str | None) -> list[str] | None:
    names = None if text is None else [name.strip().replace("-", "_") for name in text.split(",")]
    for name in names or ():
        check_name("field", name, FIELD_TYPES)
    return names


def execute(arguments: argparse.Namespace) -> int:
    """Sweep, write the results, and return 1 if a point failed."""
    store = arguments.out if arguments.out and is_store_name(arguments.out) else None
    axes = read_axes(arguments, streamed=store is not None)
    only = _field_names(arguments.only)
    fields = _field_names(arguments.fields) or only or _USUAL_COLUMNS
    if only and (absent := [name for name in fields if name not in (*only, "status")]):
        raise ValueError(f"--fields shows {absent[0]}, which --only leaves out; add it there")
    floats = sum(FIELD_TYPES[name].kind == "f" for name in set(only or FIELD_TYPES))
    check_outputs(arguments, numbers=max(1, floats * math.prod(map(np.size, axes.values()))), streams=True)
    if arguments.plot:
        try:
            check_fits(np.size(values) for values in axes.values())
        except ValueError:
            raise ValueError("this grid is too big for --plot; draw slices of it later, with plot --at") from None

    saved = is_file_name(arguments.preset)
    label = file_path(arguments.preset).name if saved else None
    what = saved_models(arguments.preset, axes) if saved else arguments.preset
    options = SweepOptions(
        solver=read_solver(arguments),
        branch=arguments.branch,
        fields=only,
        progress=not arguments.no_progress,
        label=label,
        store=store,
        workers=arguments.workers,
    )
    with (
        ending_at_once(),
        nullcontext() if arguments.scheduler is None else connect(arguments.scheduler) as client,
        importing_meanwhile(*DRAWING_MODULES) if arguments.plot else nullcontext(),
    ):
        data = sweep(what, options=dataclasses.replace(options, client=client), **axes)

    summary, failed = summarize(data)
    brief = arguments.format is None and bool(arguments.out or arguments.plot)
    deliver(
        arguments,
        data,
        draw=lambda figure: plot.fill_figure(data, fields[0], figure=figure),
        table=lambda: table_lines(data, fields, brief=brief),
        summary=summary,
    )
    return int(failed)
