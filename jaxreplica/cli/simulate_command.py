"""Train real students of finite size, and compare them with the theory."""

import argparse
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica.cli.axes import add_parameter_flags, flag, read_axes
from jaxreplica.cli.delivery import check_outputs, deliver
from jaxreplica.cli.interrupts import ending_at_once
from jaxreplica.cli.parsing import check_name, file_path
from jaxreplica.cli.saved_potentials import is_file_name, saved_models
from jaxreplica.models import Model, Potential, preset
from jaxreplica.models.rules import Optimal
from jaxreplica.plot.selection import spaced_by_ratio
from jaxreplica.simulation import ALGORITHMS, OBSERVABLES, average, simulate
from jaxreplica.solver import Status, optimal_potential
from jaxreplica.sweeps import SweepOptions, sweep

_CURVE_POINTS = 120
_ADVICE = {
    Status.ITERATION_LIMIT: "raise --max-iterations",
    Status.SINGULAR: "many students tie for the least energy, so give a small --temperature",
    Status.NOT_FINITE: "the energy or the student was not finite",
    Status.NO_SUCH_STUDENT: "no student fits those examples",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "example: jaxreplica simulate hebb --alpha 1,2,5 --label-noise 0.1 --dimension 200 --plot hebb.png"
    parser.add_argument("preset", help="a name that `jaxreplica models` lists, or a file from `optimize potential`")
    add_parameter_flags(parser)
    runs = parser.add_argument_group("simulation", "Only --alpha may have several values.")
    runs.add_argument("--dimension", type=int, default=100, metavar="N", help="the number of weights (default: 100)")
    runs.add_argument("--realizations", type=int, default=20, metavar="COUNT", help="runs at each α (default: 20)")
    runs.add_argument("--seed", type=int, default=0, help="the same seed gives the same results (default: 0)")
    runs.add_argument("--algorithm", metavar="NAME", help=f"by default the theory's own; from {', '.join(ALGORITHMS)}")
    runs.add_argument("--inputs", choices=("gaussian", "binary"), help="the training inputs (default: gaussian)")
    runs.add_argument("--samples", type=int, metavar="COUNT", help="students kept by each chain (default: 100)")
    runs.add_argument("--max-iterations", type=int, metavar="COUNT", help="the most steps or sweeps (default: 20000)")
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=("table", "csv"), help="what to print; CSV has every run and field")
    output.add_argument(
        "--field", default=OBSERVABLES[0], metavar="NAME", help=f"what to average and plot: {', '.join(OBSERVABLES)}"
    )
    output.add_argument("--out", type=file_path, metavar="FILE", help="save every run, as .nc or .csv")
    output.add_argument("--plot", type=file_path, metavar="FILE", help="save a plot, as .png, .pdf or .svg")
    output.add_argument("--no-theory", action="store_true", help="leave the theory out of the table and the plot")
    output.add_argument("--no-progress", action="store_true", help="never show a progress bar")


def execute(arguments: argparse.Namespace) -> int:
    """Simulate, write the results, and return 1 if a run failed."""
    parameters = read_axes(arguments)
    alpha, field = np.atleast_1d(parameters.pop("alpha")), arguments.field.replace("-", "_")
    check_name("field", field, OBSERVABLES)
    for name, value in parameters.items():
        if np.ndim(value):
            raise ValueError(f"{flag(name)} takes one value in a simulation: only --alpha may have several")
    check_outputs(arguments)
    if is_file_name(arguments.preset):
        model = saved_models(arguments.preset, parameters)(**parameters)
        source = {"label": file_path(arguments.preset).name}
    else:
        model, source = preset(arguments.preset, **parameters), {"preset": arguments.preset}

    def labelled(data: xr.Dataset) -> xr.Dataset:
        data.attrs.pop("label", None)
        return data.assign_coords(parameters).assign_attrs(source)

    def theory(alpha: np.ndarray) -> xr.Dataset | None:
        if arguments.no_theory:
            return None
        branch = "uninformed" if data.attrs["algorithm"] == "message-passing" else "dominant"
        options = SweepOptions(branch=branch, progress=not arguments.no_progress)
        with ending_at_once():
            return labelled(sweep(model, alpha=alpha, options=options))

    with ending_at_once():
        data = labelled(_simulate(model, alpha, arguments))
    summary, failed = _summarize(data)
    deliver(
        arguments,
        data,
        draw=lambda figure: plot.error_bars(data, field, theory=theory(_curve_through(alpha)), ax=figure.add_subplot()),
        table=lambda: _table(data, field, theory(alpha)),
        summary=summary,
    )
    return int(failed)


def _simulate(model: Model, alpha: np.ndarray, arguments: argparse.Namespace) -> xr.Dataset:
    names = ("dimension", "realizations", "seed", "algorithm", "inputs", "samples", "max_iterations")
    settings: dict[str, Any] = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    settings["progress"] = not arguments.no_progress
    if not isinstance(model.rule, Optimal):
        return simulate(model, alpha, **settings)

    def trained(alpha: float) -> xr.Dataset:
        best = optimal_potential(model, alpha)
        rule = Potential(best, minimum=np.inf)
        return simulate(dataclasses.replace(model, rule=rule), [alpha], **settings)

    return xr.concat([trained(one) for one in alpha], "alpha", coords="minimal", compat="override", join="exact")


def _curve_through(alpha: np.ndarray) -> np.ndarray:
    if spaced_by_ratio(alpha):
        return np.geomspace(0.8 * alpha.min(), 1.2 * alpha.max(), _CURVE_POINTS)
    return np.linspace(0, 1.1 * alpha.max(), _CURVE_POINTS)


def _table(data: xr.Dataset, field: str, theory: xr.Dataset | None) -> Iterator[str]:
    def cells(values: xr.DataArray, digits: int = 6) -> list[str]:
        return ["-" if np.isnan(value) else f"{value:.{digits}g}" for value in values.values]

    points = average(data, field)
    columns = {
        "alpha": cells(data["alpha"]),
        field: cells(points["mean"]),
        "standard_error": cells(points["standard_error"], 2),
        "converged": [f"{count}/{data.sizes['realization']}" for count in data["converged"].sum("realization").values],
    }
    if theory is not None:
        columns["theory"] = cells(theory[field])
        columns["theory_status"] = [
            "unstable" if status == Status.CONVERGED and not stable else Status(status).label
            for status, stable in zip(theory["status"].values, theory["stable"].values, strict=True)
        ]
    widths = [max(map(len, [name, *column])) for name, column in columns.items()]
    for row in (columns, *zip(*columns.values(), strict=True)):
        yield "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))


def _summarize(data: xr.Dataset) -> tuple[str, bool]:
    codes, algorithm = data["status"].values, data.attrs["algorithm"]
    counts = {status: count for status in _ADVICE if (count := np.count_nonzero(codes == status))}
    failed = sum(count for status, count in counts.items() if status != Status.NO_SUCH_STUDENT)
    line = f"{codes.size:,} run{'s' * (codes.size != 1)} of {algorithm}: {failed:,} failed."
    for status, count in counts.items():
        line += f' {count:,} with status "{status.label}": {_ADVICE[status]}.'
    if algorithm == "perceptron-rule":
        line += " The theory is that of Gibbs learning, which this rule is not."
    if algorithm == "message-passing":
        line += " The theory is that of the uninformed branch, which this algorithm reaches."
    return line, bool(failed)
