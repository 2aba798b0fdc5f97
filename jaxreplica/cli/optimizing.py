"""The commands `optimize potential`, `optimize schedule`, `tune` and `export`."""

import itertools
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica.cli.delivery import Outputs, check_outputs, deliver, ending_at_once, output_flags
from jaxreplica.cli.flags import (
    PRESET_NOTE,
    Source,
    epilog,
    file_path,
    flag,
    one_value_each,
    parameter_flags,
    read_axes,
    read_ranges,
    solver_flags,
)
from jaxreplica.cli.tables import grid_table, summarize
from jaxreplica.models import Model, preset
from jaxreplica.optimization import (
    PotentialResult,
    Staircase,
    evaluate_schedule,
    export_potential,
    optimize_potential,
    optimize_schedule,
    tune,
)
from jaxreplica.optimization.excess import EXCESSES, bayes_model
from jaxreplica.optimization.export import LIBRARIES
from jaxreplica.optimization.teaching import OBJECTIVES, check_points
from jaxreplica.plot.axes import title
from jaxreplica.results import make_dataset, named_arrays
from jaxreplica.saddle.states import BRANCHES
from jaxreplica.solver import Solver, solve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 1000
_RULE_PARAMETERS = ("temperature", "margin")
_ENDINGS = {
    "settled": "the search settled",
    "step limit": "the search reached its limit, so more --steps may gain more",
    "blocked": "no further step could be solved",
    "retreated": "later steps could not be confirmed",
}
_FIELDS = ("generalization_error", "training_error", "teacher_overlap")
_SEARCH_OPTIONS = ("objective", "resolution", "max_threshold", "steps")


@click.group("optimize", invoke_without_command=True)
@click.pass_context
def optimize_command(context: click.Context) -> None:
    """Search by gradient descent through the solver."""
    if context.invoked_subcommand is None:
        raise ValueError("say what to optimise: potential, schedule (see jaxreplica optimize --help)")


@optimize_command.command(
    "potential",
    epilog=epilog(
        "optimize potential --alpha 5 --label-noise 0.1 --out best.nc --plot best.png",
        "Several values ask for one potential that serves all.",
        "START is the preset or saved potential to start from, by default logistic.",
    ),
)
@click.argument("start", default="logistic")
@parameter_flags
@click.option(
    "--objective",
    type=click.Choice(EXCESSES),
    help="the mean or worst excess over the Bayes error (default: the geometric mean of the error)",
)
@click.option("--convex", is_flag=True, help="keep the potential convex")
@click.option("--units", type=int, metavar="N", help="softplus units in the network (default: 5)")
@click.option("--steps", default=200, metavar="N", help="the most updates (default: 200)")
@solver_flags
@output_flags(csv="every field and digit", out="the potential, as .nc or .csv", plot="it beside the analytic optimum")
def _potential(
    start: str, typed: dict[str, str], convex: bool, units: int | None, steps: int, solver: Solver, **flags: Any
) -> int:
    """Find the cost function with the least generalization error."""
    objective = {"objective": name} if (name := flags.pop("objective")) else {}
    outputs, axes = Outputs(**flags), read_axes(typed)
    models = _models(start, axes)
    check_outputs(outputs)

    with ending_at_once(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a doubled quadrature")  # the summary says so
        result = optimize_potential(
            models if len(models) > 1 else models[0],
            axes["alpha"],
            convex=convex,
            units=units,
            steps=steps,
            solver=solver,
            progress=not outputs.no_progress,
            **objective,
        )
        data = _dataset(result, axes)

    fields = ["generalization_error", "bayes_error", "excess_over_bayes", "training_error"]
    verdict = "confirms the result" if result.confirmed else "does NOT confirm the result"
    deliver(
        outputs,
        data,
        saved=result.to_dataset(),
        draw=lambda figure: plot.potentials(result, ax=figure.add_subplot()),
        table=lambda: grid_table(data, fields),
        summary=f"After {result.history.size - 1} steps {_ENDINGS[result.ending]}. A doubled quadrature {verdict}. "
        + summarize(data)[0],
    )
    return int(not result.confirmed)


def _models(start: str, axes: dict[str, Any]) -> list[Model]:
    """A model for each combination of the parameters other than α."""
    if (count := math.prod(np.size(values) for values in axes.values())) > _MOST_POINTS:
        raise ValueError(f"each step would solve {count:,} points: optimise on at most {_MOST_POINTS:,}, then sweep")
    for name in _RULE_PARAMETERS:
        if np.size(axes.get(name, 0)) > 1:
            raise ValueError(f"{flag(name)} belongs to the one rule that the search starts from: give one value")
    build = Source.of(start, axes).model
    others = {name: np.atleast_1d(values).tolist() for name, values in axes.items() if name != "alpha"}
    return [build(**dict(zip(others, values, strict=True))) for values in itertools.product(*others.values())]


def _dataset(result: PotentialResult, axes: dict[str, Any]) -> xr.Dataset:
    """The solution over the flags' grid, beside the Bayes error."""
    dims = sorted((name for name in axes if np.ndim(axes[name])), key=lambda name: name == "alpha")
    solution, sizes = result.solution, {name: np.size(axes[name]) for name in dims}
    rank = solution.status.ndim
    fields = {name: np.reshape(leaf, (-1, *leaf.shape[rank:])) for name, leaf in named_arrays(solution).items()}
    fields["bayes_error"] = np.array([_bayes_error(model, alpha) for model, alpha, _ in result.points()])
    data = make_dataset(fields, sizes, coords=axes, attrs={"label": "optimised potential"})
    return data.assign(excess_over_bayes=data["generalization_error"] / data["bayes_error"] - 1)


def _bayes_error(model: Model, alpha: float) -> float:
    try:
        return float(solve(bayes_model(model), alpha).generalization_error)
    except ValueError:  # the teacher has no Bayes rule
        return math.nan


@optimize_command.command(
    "schedule",
    epilog=epilog(
        "optimize schedule --alpha 4 --objective mean --plot schedule.png",
        "Here each takes one number, and --alpha is the horizon.",
        "PRESET is how the student learns, by default gibbs.",
    ),
)
@click.argument("name", metavar="[PRESET]", default="gibbs")
@parameter_flags
@click.option(
    "--objective",
    type=click.Choice(OBJECTIVES),
    help="least error at the horizon with one threshold (constant) or several (final), or least mean error",
)
@click.option(
    "--evaluate", metavar="PIECES", help="your own schedule, as start=threshold pairs such as 0=0.5,1=0.2,2=0"
)
@click.option("--resolution", type=int, metavar="N", help="the most pieces (default: 16); 1 gives the best constant")
@click.option("--max-threshold", type=float, metavar="U", help="the largest threshold allowed (default: 6)")
@click.option("--steps", type=int, metavar="N", help="the most updates of one descent (default: 200)")
@solver_flags
@click.option("--points", default=41, metavar="N", help="points on the curve (default: 41)")
@output_flags(csv="every field and digit", out="schedule and curve, as .nc or .csv", plot="them")
def _schedule(name: str, typed: dict[str, str], evaluate: str | None, solver: Solver, points: int, **flags: Any) -> int:
    """Find the easy questions that teach best, or evaluate yours."""
    search = {option: value for option in _SEARCH_OPTIONS if (value := flags.pop(option)) is not None}
    if evaluate is None and "objective" not in search:
        raise ValueError("give --objective to search for a schedule, or --evaluate for your own")
    if evaluate is not None and search:
        raise ValueError(f"--evaluate does not search, so it has no use for {flag(next(iter(search)))}")
    outputs, parameters = Outputs(**flags), read_axes(typed)
    one_value_each(parameters, "a schedule serves one model and one horizon: give {} one value")
    horizon = parameters.pop("alpha")
    model = preset(name, **parameters)
    check_points(points)
    check_outputs(outputs)

    with ending_at_once(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a point on the best schedule")  # the summary says so
        if evaluate is None:
            result = optimize_schedule(model, horizon, solver=solver, progress=not outputs.no_progress, **search)
            curve = result.to_dataset(points=points)
        else:
            curve = evaluate_schedule(model, _staircase(evaluate), horizon, points=points, solver=solver)
    data = curve.assign_coords(parameters).assign_attrs(preset=name)

    def draw(figure: "Figure") -> None:
        unselected = evaluate_schedule(model, 0.0, horizon, points=points, solver=solver)
        figure.set_size_inches(6.4, 7)
        above, below = figure.subplots(2, sharex=True)
        plot.thresholds(data, ax=above)
        for one, label in ((data, "with the schedule"), (unselected, "random examples")):
            plot.curves(one.reset_coords(drop=True).assign_attrs(label=label), ax=below)
        above.set(xlabel="", title=title(data.assign_attrs(label=name)))
        below.set(title="")

    summary, failed = summarize(data)
    summary = f"{_verdict(data.attrs)} {summary}"
    deliver(outputs, data, draw=draw, table=lambda: grid_table(data, _FIELDS), summary=summary)
    return int(failed or (search.get("objective") == "mean" and math.isnan(data.attrs["mean_error"])))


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


@click.command(
    "tune",
    epilog=epilog(
        "tune logistic --range ridge=0:100 --alpha 2,4,8 --label-noise 0.1 --across alpha --objective worst-excess",
        PRESET_NOTE,
    ),
)
@click.argument("name", metavar="PRESET")
@click.option(
    "--range", "ranges", multiple=True, required=True, metavar="NAME=LOW:HIGH", help="a number to tune; may be repeated"
)
@parameter_flags
@click.option(
    "--objective",
    default="generalization_error",
    metavar="NAME",
    help=f"a field (default: generalization_error), {' or '.join(EXCESSES)}",
)
@click.option("--across", default="", metavar="NAMES", help="the axes whose points one value must serve together")
@click.option("--maximize", is_flag=True, help="look for the greatest objective")
@click.option("--branch", type=click.Choice(BRANCHES), default="dominant", help="as for sweep")
@solver_flags
@output_flags(csv="every field and digit", out="every field, as .nc or .csv", plot="the best numbers and the objective")
def tune_command(name: str, ranges: list[str], typed: dict[str, str], objective: str, across: str, **flags: Any) -> int:
    """Find the best values of some numbers, such as the ridge."""
    outputs, axes = Outputs(*map(flags.pop, Outputs._fields)), read_axes(typed)
    ends = read_ranges("--range", ranges)
    objective = objective if objective in EXCESSES else objective.replace("-", "_")
    source = Source.of(name, axes | ends)
    check_outputs(outputs)
    with ending_at_once():
        together = across.replace("-", "_").replace(",", " ").split()
        data = tune(
            source.what, ends, objective=objective, across=together, progress=not outputs.no_progress, **flags, **axes
        )
    data = data.assign_attrs(source.attributes)
    field = "excess_over_bayes" if objective in EXCESSES else objective

    def draw(figure: "Figure") -> None:
        shown = [*(number for number in ends if data[number].ndim), field]
        figure.set_size_inches(6.4, 1 + 3.4 * len(shown))
        for panel, variable in enumerate(shown, start=1):
            plot.draw(
                data.set_coords([number for number in ends if number not in shown]),
                variable,
                ax=figure.add_subplot(len(shown), 1, panel),
            )

    fields = list(dict.fromkeys([*ends, "optimum", *["objective"] * bool(together), field, "generalization_error"]))
    summary, failed = summarize(data)
    deliver(outputs, data, draw=draw, table=lambda: grid_table(data, fields), summary=summary)
    return int(failed)


@click.command("export")
@click.argument("file", type=file_path)
@click.option(
    "--library", type=click.Choice(list(LIBRARIES)), default="numpy", show_default=True, help="what it imports"
)
@click.option("--out", type=file_path, metavar="FILE", help="a .py file to write (default: print it)")
def export_command(file: Path, library: str, out: Path | None) -> None:
    """Write a found potential as code for NumPy, JAX or PyTorch.

    FILE is from `optimize potential --out`. The code holds the loss, and the objective that the theory assumes.
    """
    text = export_potential(file, out, library=library)
    if out is None:
        print(text, end="")
