"""Find the schedule of easy questions that teaches best, or evaluate your own."""

import argparse
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica.cli.axes import add_parameter_flags, flag, read_axes
from jaxreplica.cli.delivery import check_outputs, deliver
from jaxreplica.cli.interrupts import ending_at_once
from jaxreplica.cli.parsing import file_path
from jaxreplica.cli.solver_flags import add_solver_flags, read_solver
from jaxreplica.cli.summary import summarize
from jaxreplica.cli.table import table_lines
from jaxreplica.models import Model, preset
from jaxreplica.optimization import Staircase, evaluate_schedule, optimize_schedule
from jaxreplica.optimization.schedule_curve import check_points
from jaxreplica.optimization.schedule_search import OBJECTIVES
from jaxreplica.plot.labels import title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIELDS = ("generalization_error", "training_error", "teacher_overlap")
_SEARCH_OPTIONS = ("resolution", "max_threshold", "steps")
_ENDINGS = {
    "settled": "the search settled",
    "step limit": "the search reached its limit, so more --steps may gain more",
    "blocked": "no further step could be solved",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "example: jaxreplica optimize schedule --alpha 4 --objective mean --plot schedule.png"
    parser.add_argument("preset", nargs="?", default="gibbs", help="how the student learns (default: gibbs)")
    add_parameter_flags(parser)
    search = parser.add_argument_group("schedule", "--alpha is the horizon. Each parameter takes one value here.")
    choice = search.add_mutually_exclusive_group(required=True)
    choice.add_argument(
        "--objective",
        choices=OBJECTIVES,
        help="least error at the horizon with one threshold (constant) or several (final), or least mean error",
    )
    choice.add_argument(
        "--evaluate", metavar="PIECES", help="your own schedule, as start=threshold pairs such as 0=0.5,1=0.2,2=0"
    )
    search.add_argument("--resolution", type=int, metavar="N", help="the most pieces of the schedule (default: 16)")
    search.add_argument("--max-threshold", type=float, metavar="U", help="the largest threshold allowed (default: 6)")
    search.add_argument("--steps", type=int, metavar="N", help="the most updates of one descent (default: 200)")
    add_solver_flags(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--points", type=int, default=41, metavar="N", help="points on the curve (default: 41)")
    output.add_argument("--format", choices=("table", "csv"), help="what to print; CSV has every field and digit")
    output.add_argument("--out", type=file_path, metavar="FILE", help="save schedule and curve, as .nc or .csv")
    output.add_argument("--plot", type=file_path, metavar="FILE", help="plot them, as .png, .pdf or .svg")
    output.add_argument("--no-progress", action="store_true", help="never show a progress bar")


def execute(arguments: argparse.Namespace) -> int:
    """Search or evaluate, write the results, and return 1 if a point failed."""
    parameters = read_axes(arguments)
    for name, values in parameters.items():
        if np.ndim(values):
            raise ValueError(f"a schedule serves one model and one horizon: give {flag(name)} one value")
    horizon = parameters.pop("alpha")
    model = preset(arguments.preset, **parameters)
    check_points(arguments.points)
    check_outputs(arguments)

    with ending_at_once():
        data = _curve(arguments, model, horizon).assign_coords(parameters).assign_attrs(preset=arguments.preset)

    def draw(figure: "Figure") -> None:
        unselected = evaluate_schedule(model, 0.0, horizon, points=arguments.points, solver=read_solver(arguments))
        _draw(data, unselected, figure)

    summary, failed = summarize(data)
    summary = f"{_verdict(data.attrs)} {summary}"
    deliver(arguments, data, draw=draw, table=lambda: table_lines(data, _FIELDS), summary=summary)
    return int(failed or (arguments.objective == "mean" and math.isnan(data.attrs["mean_error"])))


def _curve(arguments: argparse.Namespace, model: Model, horizon: float) -> xr.Dataset:
    options = {name: value for name in _SEARCH_OPTIONS if (value := getattr(arguments, name)) is not None}
    solver = read_solver(arguments)
    if arguments.objective is None:
        if options:
            raise ValueError(f"--evaluate does not search, so it has no use for {flag(next(iter(options)))}")
        return evaluate_schedule(model, _staircase(arguments.evaluate), horizon, points=arguments.points, solver=solver)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a point on the best schedule")  # the summary says so
        result = optimize_schedule(
            model, horizon, objective=arguments.objective, solver=solver, progress=not arguments.no_progress, **options
        )
    return result.to_dataset(points=arguments.points)


def _staircase(text: str) -> Staircase:
    try:
        pairs = [(float(start), float(value)) for start, value in (piece.split("=") for piece in text.split(","))]
    except ValueError:
        raise ValueError(f"--evaluate {text}: give start=threshold pairs, such as 0=0.5,1=0.2,2=0") from None
    return Staircase(*np.transpose(pairs))


def _verdict(record: dict[Any, Any]) -> str:
    final, mean = (
        "undefined" if math.isnan(record[name]) else f"{record[name]:.7g}" for name in ("final_error", "mean_error")
    )
    search = f"After {record['steps']} steps {_ENDINGS[record['ending']]}. " if "ending" in record else ""
    return f"{search}The final error is {final}, and the mean error is {mean}."


def _draw(data: xr.Dataset, unselected: xr.Dataset, figure: "Figure") -> None:
    figure.set_size_inches(6.4, 7)
    above, below = figure.subplots(2, sharex=True)
    plot.thresholds(data, ax=above)
    for curve, label in ((data, "with the schedule"), (unselected, "random examples")):
        plot.curves(curve.reset_coords(drop=True).assign_attrs(label=label), ax=below)
    above.set(xlabel="", title=title(data.assign_attrs(label=data.attrs["preset"])))
    below.set(title="")
