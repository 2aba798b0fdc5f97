"""The commands `examples-needed`, `fit` and `from-data`."""

import functools
import importlib
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica import plot
from jaxreplica._backend.progress import progress_bar
from jaxreplica.cli.delivery import Outputs, check_outputs, deliver, ending_at_once, output_flags
from jaxreplica.cli.flags import (
    PRESET_NOTE,
    Source,
    check_name,
    epilog,
    file_path,
    in_flags,
    one_value_each,
    parameter_flags,
    parse_values,
    read_axes,
    read_ranges,
    solver_flags,
    without_alpha,
)
from jaxreplica.cli.tables import cells, summarize, table_lines
from jaxreplica.optimization import fit_curve
from jaxreplica.optimization.sample_complexity import ERRORS, MAX_ALPHA, check_aim, reach
from jaxreplica.real_data import from_data
from jaxreplica.results import make_dataset
from jaxreplica.results.csv_reader import loosely, read_columns
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.states import BRANCHES
from jaxreplica.solver import Solver, Status, solve
from jaxreplica.sweeps.grid import make_grid

_MOST_SEARCHES = 10_000
_BRANCH = click.option("--branch", type=click.Choice(BRANCHES), default="dominant", help="as for sweep")
_ESTIMATORS = {
    "ridge": ("linear_model", "Ridge"),
    "logistic": ("linear_model", "LogisticRegression"),
    "kernel-ridge": ("kernel_ridge", "KernelRidge"),
}
_WORDS = {"true": True, "false": False, "none": None}


def _rows(data: xr.Dataset, names: list[str], status: list[str]) -> Iterator[str]:
    columns = xr.broadcast(*(data[name] for name in names))
    return table_lines({str(one.name): cells(one.values.ravel()) for one in columns} | {"status": status})


@without_alpha
@click.command(
    "examples-needed", epilog=epilog("examples-needed bayes --error 0.05 --label-noise 0,0.1,0.2", PRESET_NOTE)
)
@click.argument("name", metavar="PRESET")
@click.option("--error", required=True, metavar="VALUES", help="the error to reach")
@parameter_flags
@click.option("--field", default=ERRORS[0], metavar="NAME", help=f"which error: {', '.join(ERRORS)}")
@click.option("--max-alpha", default=MAX_ALPHA, metavar="ALPHA", help=f"how far to look (default: {MAX_ALPHA:g})")
@_BRANCH
@solver_flags
@output_flags(csv="every digit", out="the results, as .nc or .csv", plot="them")
def examples_needed_command(
    name: str, error: str, field: str, max_alpha: float, branch: str, solver: Solver, **flags: Any
) -> int:
    """Find the least number of examples per weight that reaches an error."""
    axes = read_axes(flags.pop("typed", {}))
    outputs, source, field = Outputs(**flags), Source.of(name, axes), field.replace("-", "_")
    aims = parse_values("error", error, _MOST_SEARCHES)
    if (count := math.prod(map(np.size, (aims, *axes.values())))) > _MOST_SEARCHES:
        raise ValueError(f"these values ask for {count:,} searches, and at most {_MOST_SEARCHES:,} are made at once")
    grid = make_grid(axes | {"error": aims})
    combinations = itertools.product(*(np.ravel(values).tolist() for values in axes.values()))
    models = [source.model(**dict(zip(axes, values, strict=True))) for values in combinations]
    aim, limit = check_aim(models[0], aims, field, max_alpha)
    check_outputs(outputs)
    solved = functools.partial(solve, branch=branch, solver=solver)
    with ending_at_once(), progress_bar(len(models), shown=not outputs.no_progress, unit="models") as bar:
        found = []
        for model in models:
            found.append(reach(model, aim, field, limit, solved))
            bar.update()
    alpha, jumps, status = (np.ravel(parts) for parts in zip(*found, strict=True))
    status = np.where(np.isinf(alpha), np.int32(Status.CONVERGED), status)
    fields = {"examples_needed": alpha, "at_jump": jumps, "status": status}
    attrs = source.attributes | {"field": field, "max_alpha": max_alpha, "branch": branch}
    data = make_dataset(fields, grid.sizes, coords=grid.coordinates, attrs=attrs, solver=solver)

    words = np.select(
        [np.isinf(alpha), status != Status.CONVERGED, jumps],
        ["out of reach", np.array([one.label for one in Status])[status], "reached by a jump"],
        "reached",
    )
    failures = {Status(code) for code in status} - {Status.CONVERGED}
    beyond, failed = np.isinf(alpha).sum(), np.isnan(alpha).sum()
    summary = f"{beyond:,} of {alpha.size:,} out of reach up to α = {max_alpha:g}, and {failed:,} failed."
    deliver(
        outputs,
        data,
        draw=lambda figure: plot.fill_figure(data, "examples_needed", figure=figure),
        table=lambda: _rows(
            data, [*dict.fromkeys([*map(str, grid.sizes), "error"]), "examples_needed"], words.tolist()
        ),
        summary=" ".join([summary, *(in_flags(one.advice) for one in failures)]),
    )
    return int(bool(failures))


@without_alpha
@click.command("fit", epilog=epilog("fit bayes curve.csv --range label-noise=0:0.5 --plot fit.png", PRESET_NOTE))
@click.argument("name", metavar="PRESET")
@click.argument("file", type=file_path)
@click.option(
    "--range", "ranges", multiple=True, required=True, metavar="NAME=LOW:HIGH", help="a number to fit; may be repeated"
)
@parameter_flags
@_BRANCH
@solver_flags
@output_flags(csv="every field and digit", out="the fit, as .nc or .csv", plot="it through the measurements")
def fit_command(name: str, file: Path, ranges: list[str], branch: str, solver: Solver, **flags: Any) -> int:
    """Fit numbers of a model, such as its noise, to a measured learning curve.

    FILE is a CSV with the columns alpha, a field such as prediction_error, and, if you have it, standard_error.
    """
    axes, ends = read_axes(flags.pop("typed", {})), read_ranges("--range", ranges)
    one_value_each(axes, "a fit takes one learning curve: give {} one value")
    outputs, source = Outputs(**flags), Source.of(name, axes | ends)
    columns = {loosely(key): values for key, values in read_columns(file, "alpha", lambda _: True).items()}
    for column in columns:
        check_name("column", column, ["alpha", "standard_error", *Observables._fields])
    check_outputs(outputs)
    with ending_at_once():
        fit = fit_curve(
            source.what, ends, branch=branch, solver=solver, progress=not outputs.no_progress, **columns, **axes
        )  # pyright: ignore
    fit = fit.assign_attrs(source.attributes)

    def table() -> Iterator[str]:
        values, errors = (np.array([fit[number + end].item() for number in ends]) for end in ("", "_standard_error"))
        return table_lines({"number": ends, "value": cells(values), "standard_error": cells(errors, ".3g")})

    summary, unsettled = f'The optimum is "{fit["optimum"].item()}".', fit["optimum"].item() == "unsettled"
    if unsettled:
        summary += f" {summarize(fit)[0]}"
    elif "standard_error" in columns:
        chi_squared, freedom, chance = (fit[key].item() for key in ("chi_squared", "degrees_of_freedom", "p_value"))
        summary += f" χ² is {chi_squared:.4g} for {freedom} degrees of freedom, so p = {chance:.2g}."
    deliver(
        outputs, fit, draw=lambda figure: plot.measurements(fit, ax=figure.add_subplot()), table=table, summary=summary
    )
    return int(unsettled)


@click.command(
    "from-data", epilog="\b\njaxreplica from-data ridge houses.csv --target price --set alpha=10 --examples 20,50,100"
)
@click.argument("name", type=click.Choice(list(_ESTIMATORS)))
@click.argument("file", type=file_path)
@click.option("--target", required=True, metavar="COLUMN", help="the labels; the other named columns are the inputs")
@click.option("--drop", multiple=True, metavar="COLUMN", help="a column that is no input; may be repeated")
@click.option("--examples", required=True, metavar="VALUES", help="the sizes of the training sets; a range is rounded")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="a setting of scikit-learn's estimator")
@click.option("--subsamples", default=0, metavar="COUNT", help="real fits at each size, to set beside the prediction")
@click.option("--seed", default=0, metavar="SEED", help="that of the subsamples (default: 0)")
@output_flags(csv="every digit", out="the curve, as .nc or .csv", plot="it")
def from_data_command(
    name: str, file: Path, target: str, drop: list[str], examples: str, settings: list[str], **flags: Any
) -> int:
    """Predict an estimator's learning curve on a data set.

    FILE is a CSV with a line of names and a row for each example. This command needs scikit-learn.
    """
    outputs, estimator = Outputs(*map(flags.pop, Outputs._fields)), _estimator(name, settings)
    sizes = parse_values("examples", examples, _MOST_SEARCHES)
    dropped, seen = set(map(loosely, drop)), set()
    columns = read_columns(file, target, lambda one: not (seen.add(one) or one in dropped), text=name == "logistic")
    for column in dropped:
        check_name("column", column, seen)
    labels = columns.pop(target)
    check_outputs(outputs)
    with ending_at_once():
        sizes = np.unique(np.round(sizes)) if ":" in examples else sizes
        data = from_data(
            pd.DataFrame(columns), labels, estimator, examples=sizes, progress=not outputs.no_progress, **flags
        )
    shown = ["examples", *(field for field in ("test_error", "measured", "standard_error") if field in data)]
    status = [Status(code) for code in data["status"].values]
    failures = set(status) - {Status.CONVERGED}
    summary = f"{labels.size:,} rows of {len(columns):,} inputs. The noise's share is {data.attrs['noise_share']:.3g}."
    deliver(
        outputs,
        data,
        draw=lambda figure: plot.measurements(data, ax=figure.add_subplot()),
        table=lambda: _rows(data, shown, [one.label for one in status]),
        summary=" ".join([summary, *(in_flags(one.advice) for one in failures)]),
    )
    return int(bool(failures))


def _estimator(name: str, settings: list[str]) -> Any:
    module, kind = _ESTIMATORS[name]
    try:
        estimator = getattr(importlib.import_module(f"sklearn.{module}"), kind)()
    except ImportError:
        raise ValueError("from-data needs scikit-learn: install it with pip install scikit-learn") from None
    for setting in settings:
        key, _, text = setting.partition("=")
        check_name("setting", key := key.replace("-", "_"), estimator.get_params())
        estimator.set_params(**{key: _setting(text)})
    return estimator


def _setting(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _WORDS.get(text.lower(), text)
