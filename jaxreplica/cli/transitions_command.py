"""Locate the phase transitions of a preset, or map them over a second parameter."""

import argparse
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxreplica import plot
from jaxreplica.cli.axes import add_parameter_flags, flag, read_axes
from jaxreplica.cli.delivery import check_outputs, deliver
from jaxreplica.cli.interrupts import ending_at_once
from jaxreplica.cli.parsing import file_path
from jaxreplica.cli.saved_potentials import is_file_name, saved_models
from jaxreplica.models import preset
from jaxreplica.phases import branches, phase_diagram
from jaxreplica.phases.diagram import NO_EVENT
from jaxreplica.plot.labels import title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STATES = ("overlap_below", "overlap_above", "error_below", "error_above")


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = (
        "Here --alpha is a range low:high. Example: "
        "jaxreplica transitions gibbs --alpha 0.1:30 --wedge 0.1:2.5:50 --plot diagram.png"
    )
    parser.add_argument("preset", help="a name that `jaxreplica models` lists, or a file from `optimize potential`")
    add_parameter_flags(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=("table", "csv"), help="what to print; CSV has every digit")
    output.add_argument("--out", type=file_path, metavar="FILE", help="save the transitions, as .nc or .csv")
    output.add_argument(
        "--plot",
        type=file_path,
        metavar="FILE",
        help="save the phase diagram, or the branches if no parameter varies, as .png, .pdf or .svg",
    )
    output.add_argument("--no-progress", action="store_true", help="never show a progress bar")


def _read_axes(arguments: argparse.Namespace) -> tuple[tuple[float, float], dict[str, Any]]:
    """The range of α and the other parameters. Any list of α that `sweep` takes stands for the range that it spans."""
    text = arguments.axes["alpha"]
    as_list = text.replace(":", ",") if text.count(":") == 1 else text
    axes = read_axes(argparse.Namespace(axes=arguments.axes | {"alpha": as_list}))
    alpha = np.atleast_1d(axes.pop("alpha"))
    if alpha.size < 2 or not np.all(np.diff(alpha) > 0):
        raise ValueError(f"--alpha {text}: give a rising range low:high, such as 0.1:10")
    return (alpha[0], alpha[-1]), axes


def _table(data: xr.Dataset) -> Iterator[str]:
    axes = [str(dim) for dim in data["complete"].dims]
    names = [*axes, "kind", "alpha", *_STATES]
    columns = {name: data[name].broadcast_like(data["kind"]).values.ravel().tolist() for name in names}

    def cell(name: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        return "-" if np.isnan(value) else format(value, "#.10g" if name == "alpha" else ".6g")

    rows = [
        [cell(name, value) for name, value in zip(names, row, strict=True)]
        for row in zip(*columns.values(), strict=True)
    ]
    for row in (names, *(row for row in rows if row[len(axes)] != NO_EVENT)):
        yield "  ".join(text.rjust(max(len(name), 12)) for name, text in zip(names, row, strict=True))


def execute(arguments: argparse.Namespace) -> int:
    """Locate, write the results, and return 1 if part of the range could not be settled."""
    alpha, axes = _read_axes(arguments)
    varying = [name for name, values in axes.items() if np.size(values) > 1]
    check_outputs(arguments)
    if arguments.plot and len(varying) > 1:
        raise ValueError(f"--plot takes one parameter that varies, but got {' and '.join(map(flag, varying))}")
    saved = is_file_name(arguments.preset)
    what = saved_models(arguments.preset, axes) if saved else arguments.preset

    with ending_at_once(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        data = phase_diagram(what, alpha=alpha, progress=not arguments.no_progress, **axes)
    if saved:
        data.attrs["label"] = file_path(arguments.preset).name

    def draw(figure: "Figure") -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # they repeat those in the summary
            if varying:
                plot.phase_diagram(data, ax=figure.add_subplot())
            else:
                fixed = {name: data[name].item() for name in axes}
                model = preset(what, **fixed) if isinstance(what, str) else what(**fixed)
                plot.branches(branches(model, alpha), ax=figure.add_subplot()).set_title(title(data))

    count, unsettled = int((data["kind"] != NO_EVENT).sum()), int((~data["complete"]).sum())
    summary = [
        *(f"jaxreplica: warning: {warning.message}" for warning in caught),
        f"{count:,} transition{'s' * (count != 1)}; {unsettled:,} of {data['complete'].size:,} models unsettled.",
    ]
    deliver(arguments, data, draw=draw, table=lambda: _table(data), summary="\n".join(summary))
    return int(unsettled > 0)
