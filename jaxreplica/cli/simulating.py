"""The command `simulate`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica.cli.delivery import Outputs, check_outputs, deliver, ending_at_once, output_flags
from jaxreplica.cli.flags import (
    PRESET_NOTE,
    Source,
    check_name,
    epilog,
    one_value_each,
    parameter_flags,
    read_axes,
)
from jaxreplica.cli.tables import cells, states, table_lines
from jaxreplica.models import Model, Potential
from jaxreplica.models.rules import Optimal
from jaxreplica.plot.axes import spaced_by_ratio
from jaxreplica.simulation import ALGORITHMS, OBSERVABLES, average, simulate
from jaxreplica.solver import Status, optimal_potential
from jaxreplica.sweeps import SweepOptions, sweep

_CURVE_POINTS = 120
_BRANCHES = {"message-passing": "uninformed", "informed-message-passing": "informed"}
_ADVICE = {
    Status.ITERATION_LIMIT: "raise --max-iterations",
    Status.SINGULAR: "many students tie for the least energy, so give a small --temperature",
    Status.NOT_FINITE: "the energy or the student was not finite",
    Status.NO_SUCH_STUDENT: "no student fits those examples",
}


@click.command(
    "simulate",
    epilog=epilog(
        "simulate hebb --alpha 1,2,5 --label-noise 0.1 --dimension 200 --plot hebb.png",
        "Only --alpha may have several.",
        PRESET_NOTE,
    ),
)
@click.argument("preset")
@parameter_flags
@click.option("--dimension", default=100, metavar="N", help="the number of weights (default: 100)")
@click.option("--realizations", default=20, metavar="COUNT", help="runs at each α (default: 20)")
@click.option("--seed", default=0, metavar="SEED", help="the same seed gives the same results (default: 0)")
@click.option(
    "--algorithm", metavar="NAME", help=f"by default the theory's own; from {', '.join(ALGORITHMS | _BRANCHES)}"
)
@click.option("--inputs", type=click.Choice(["gaussian", "binary"]), help="the training inputs (default: gaussian)")
@click.option("--samples", type=int, metavar="COUNT", help="students kept by each chain (default: 100)")
@click.option("--max-iterations", type=int, metavar="COUNT", help="the most steps or sweeps (default: 20000)")
@click.option("--field", default=OBSERVABLES[0], metavar="NAME", help=f"what to average: {', '.join(OBSERVABLES)}")
@click.option("--no-theory", is_flag=True, help="leave the theory out of the table and the plot")
@output_flags(csv="every run and field", out="every run, as .nc or .csv", plot="the averages")
def simulate_command(preset: str, typed: dict[str, str], field: str, no_theory: bool, **flags: Any) -> int:
    """Train real students, and compare them with the theory."""
    outputs, parameters = Outputs(*map(flags.pop, Outputs._fields)), read_axes(typed)
    settings = {name: value for name, value in flags.items() if value is not None}
    alpha, field = np.atleast_1d(parameters.pop("alpha")), field.replace("-", "_")
    check_name("field", field, OBSERVABLES)
    one_value_each(parameters, "{} takes one value in a simulation: only --alpha may have several")
    check_outputs(outputs)
    source = Source.of(preset, parameters)
    model = source.model(**parameters)

    def labelled(data: xr.Dataset) -> xr.Dataset:
        data.attrs.pop("label", None)
        return data.assign_coords(parameters).assign_attrs(source.attributes)

    def theory(alpha: np.ndarray) -> xr.Dataset | None:
        if no_theory:
            return None
        branch = _BRANCHES.get(data.attrs["algorithm"], "dominant")
        options = SweepOptions(branch=branch, progress=not outputs.no_progress)
        with ending_at_once():
            return labelled(sweep(model, alpha=alpha, options=options))

    with ending_at_once():
        data = labelled(_simulate(model, alpha, progress=not outputs.no_progress, **settings))
    summary, failed = _summarize(data)
    deliver(
        outputs,
        data,
        draw=lambda figure: plot.error_bars(data, field, theory=theory(_curve_through(alpha)), ax=figure.add_subplot()),
        table=lambda: _table(data, field, theory(alpha)),
        summary=summary,
    )
    return int(failed)


def _simulate(model: Model, alpha: np.ndarray, **settings: Any) -> xr.Dataset:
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
    points = average(data, field)
    columns = {
        "alpha": cells(data["alpha"].values),
        field: cells(points["mean"].values),
        "standard_error": cells(points["standard_error"].values, ".2g"),
        "converged": [f"{count}/{data.sizes['realization']}" for count in data["converged"].sum("realization").values],
    }
    if theory is not None:
        columns["theory"] = cells(theory[field].values)
        columns["theory_status"] = states(theory, theory["status"].sizes, 0, theory["status"].size)
    return table_lines(columns)


def _summarize(data: xr.Dataset) -> tuple[str, bool]:
    codes, algorithm = data["status"].values, data.attrs["algorithm"]
    counts = {status: count for status in _ADVICE if (count := np.count_nonzero(codes == status))}
    failed = sum(count for status, count in counts.items() if status != Status.NO_SUCH_STUDENT)
    line = f"{codes.size:,} run{'s' * (codes.size != 1)} of {algorithm}: {failed:,} failed."
    for status, count in counts.items():
        line += f' {count:,} with status "{status.label}": {_ADVICE[status]}.'
    if algorithm == "perceptron-rule":
        line += " The theory is that of Gibbs learning, which this rule is not."
    if algorithm in _BRANCHES:
        line += f" The theory is that of the {_BRANCHES[algorithm]} branch, which this algorithm reaches."
    return line, bool(failed)
