"""Find the cost function with the least generalization error."""

import argparse
import dataclasses
import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica.cli.axes import add_parameter_flags, flag, read_axes
from jaxreplica.cli.delivery import check_outputs, deliver
from jaxreplica.cli.interrupts import ending_at_once
from jaxreplica.cli.parsing import file_path
from jaxreplica.cli.saved_potentials import is_file_name, saved_models
from jaxreplica.cli.solver_flags import add_solver_flags, read_solver
from jaxreplica.cli.summary import summarize
from jaxreplica.cli.table import table_lines
from jaxreplica.models import Model, preset
from jaxreplica.optimization import PotentialResult, optimize_potential
from jaxreplica.results import make_dataset, named_arrays
from jaxreplica.solver import solve

_MOST_POINTS = 1000
_RULE_PARAMETERS = ("temperature", "margin")
_ENDINGS = {
    "settled": "the search settled",
    "step limit": "the search reached its limit, so more --steps may gain more",
    "blocked": "no further step could be solved",
    "retreated": "later steps could not be confirmed",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "example: jaxreplica optimize potential --alpha 5 --label-noise 0.1 --out best.nc --plot best.png"
    parser.add_argument(
        "start", nargs="?", default="logistic", help="the preset or saved potential to start from (default: logistic)"
    )
    add_parameter_flags(parser)
    search = parser.add_argument_group("search", "Several values of a parameter ask for one potential that serves all.")
    search.add_argument("--convex", action="store_true", help="keep the potential convex")
    search.add_argument("--units", type=int, metavar="N", help="softplus units in the network (default: 5)")
    search.add_argument("--steps", type=int, default=200, metavar="N", help="the most updates (default: %(default)s)")
    add_solver_flags(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=("table", "csv"), help="what to print; CSV has every field and digit")
    output.add_argument("--out", type=file_path, metavar="FILE", help="save the potential, as .nc or .csv")
    output.add_argument("--plot", type=file_path, metavar="FILE", help="plot it beside the analytic optimum")
    output.add_argument("--no-progress", action="store_true", help="never show a progress bar")


def execute(arguments: argparse.Namespace) -> int:
    """Search, write the results, and return 1 if they could not be confirmed."""
    axes = read_axes(arguments)
    models = _models(arguments.start, axes)
    check_outputs(arguments)

    with ending_at_once(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a doubled quadrature")  # the summary says so
        result = optimize_potential(
            models if len(models) > 1 else models[0],
            axes["alpha"],
            convex=arguments.convex,
            units=arguments.units,
            steps=arguments.steps,
            solver=read_solver(arguments),
            progress=not arguments.no_progress,
        )
        data = _dataset(result, axes)

    fields = ["generalization_error", "bayes_error", "excess_over_bayes", "training_error"]
    verdict = "confirms the result" if result.confirmed else "does NOT confirm the result"
    deliver(
        arguments,
        data,
        saved=result.to_dataset(),
        draw=lambda figure: plot.potentials(result, ax=figure.add_subplot()),
        table=lambda: table_lines(data, fields),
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
    build = saved_models(start, axes) if is_file_name(start) else functools.partial(preset, start)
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
    bayes = preset("bayes", prior=getattr(model.weights, "prior", None))
    try:
        return float(solve(dataclasses.replace(bayes, teacher=model.teacher), alpha).generalization_error)
    except ValueError:  # the teacher has no Bayes rule
        return math.nan
