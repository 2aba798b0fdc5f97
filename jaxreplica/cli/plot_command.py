"""Plot saved results."""

import argparse

import numpy as np
import xarray as xr

from jaxreplica.cli.parsing import check_name, file_path
from jaxreplica.cli.pictures import check_picture, picture, picture_beside
from jaxreplica.plot import branches, error_bars, fill_figure, phase_diagram
from jaxreplica.plot.selection import DEFAULT_FIELD
from jaxreplica.results import load


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("file", type=file_path, help="a .nc or .csv file or a .zarr store that jaxreplica wrote")
    parser.add_argument(
        "--out", "--plot", type=file_path, metavar="FILE", help="a .png, .pdf or .svg (default: the file's name, .png)"
    )
    parser.add_argument("--field", help="what to plot (default: generalization_error, or else the first field)")
    parser.add_argument("--x", metavar="NAME", help="the horizontal axis (default: alpha, if it varies)")
    parser.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fix an axis at its value nearest to this one; may be repeated",
    )


def execute(arguments: argparse.Namespace) -> int:
    """Load, select and draw, and print the picture's path."""
    data = load(arguments.file)
    path = arguments.out or picture_beside(arguments.file)
    check_picture(path)
    for choice in arguments.at:
        data = _fix_axis(data, choice)
    field = arguments.field or _usual_field(data)
    if data.attrs.get("content") == "transitions":
        if arguments.field or arguments.x:
            raise ValueError("a phase diagram has its own axes: leave out --field and --x")
        with picture(path) as figure:
            phase_diagram(data, ax=figure.add_subplot())
    elif data.attrs.get("content") == "branches":
        if arguments.x:
            raise ValueError("branches are drawn against alpha: leave out --x")
        with picture(path) as figure:
            branches(data, _name(data, field), ax=figure.add_subplot())
    elif "realization" in data.dims and not arguments.x:
        with picture(path) as figure:
            error_bars(data, _name(data, field), ax=figure.add_subplot())
    else:
        with picture(path) as figure:
            fill_figure(data, _name(data, field), x=arguments.x and _name(data, arguments.x), figure=figure)
    print(path)
    return 0


def _usual_field(data: xr.Dataset) -> str:
    reals = (str(name) for name, field in data.data_vars.items() if field.dtype.kind == "f")
    return DEFAULT_FIELD if DEFAULT_FIELD in data else next(reals, DEFAULT_FIELD)


def _name(data: xr.Dataset, typed: str) -> str:
    return typed if typed in data.variables else typed.replace("-", "_")


def _fix_axis(data: xr.Dataset, choice: str) -> xr.Dataset:
    typed, _, text = choice.partition("=")
    name = _name(data, typed)
    axes = [str(known) for known, axis in data.coords.items() if axis.ndim == 1 and axis.dtype.kind in "fiu"]
    if not axes:
        raise ValueError(f"--at {choice}: no axis is left to fix")
    check_name("axis", name, axes)
    try:
        nearest = np.nanargmin(np.abs(data[name].values - float(text)))
    except ValueError:
        raise ValueError(f"--at {choice}: give an axis and a number, as in {name}=0.2") from None
    return data.isel({data[name].dims[0]: nearest})
