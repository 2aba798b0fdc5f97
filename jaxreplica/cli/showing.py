"""The commands that compute nothing: `plot`, `models` and `devices`."""

import functools
import shutil
import textwrap
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np
import xarray as xr

from jaxreplica._backend.devices import core_count, default_devices
from jaxreplica._backend.disk_cache import cache_folder
from jaxreplica._backend.kernels import kernel_is_chosen
from jaxreplica._backend.programs import usual_route
from jaxreplica.cli.delivery import check_picture, picture, picture_beside
from jaxreplica.cli.flags import NORMS, check_name, file_path, flag, meaning
from jaxreplica.models import PARAMETERS, PRESETS
from jaxreplica.plot import branches, error_bars, fill_figure, measurements, overlap_function, phase_diagram
from jaxreplica.plot.axes import DEFAULT_FIELD
from jaxreplica.results import load

_ROUTES = {
    "serial": "point by point on every core",
    "kernel": "a printed kernel for each model, or tiles for one that cannot be printed",
    "tiles": "many points in step",
}


@click.command("plot")
@click.argument("file", type=file_path)
@click.option(
    "--out", "--plot", type=file_path, metavar="FILE", help="a .png, .pdf or .svg (default: the file's name, .png)"
)
@click.option("--field", metavar="NAME", help="what to plot (default: generalization_error, or else the first field)")
@click.option("--x", metavar="NAME", help="the horizontal axis (default: alpha, if it varies)")
@click.option(
    "--at", multiple=True, metavar="NAME=VALUE", help="fix an axis at its value nearest to this one; may be repeated"
)
@click.option(
    "--baseline", type=file_path, metavar="FILE", help="plot the ratio to these results, such as those of bayes"
)
@click.option("--contours", metavar="LEVELS", help="mark these values on a heat map, as in 0.05,0.1")
def plot_command(
    file: Path, out: Path | None, field: str | None, x: str | None, at: tuple[str, ...], **compared: Any
) -> None:
    """Plot saved results.

    FILE is a .nc or .csv file, or a .zarr store, that jaxreplica wrote.
    """
    data = load(file)
    check_picture(path := out or picture_beside(file))
    data = functools.reduce(_fix_axis, at, data)
    content, shown = data.attrs.get("content"), _name(data, field or _usual_field(data))
    if content in ("transitions", "boundaries") and (field or x):
        raise ValueError("a phase diagram has its own axes: leave out --field and --x")
    if content == "branches" and x:
        raise ValueError("branches are drawn against alpha: leave out --x")
    with picture(path) as figure:
        if any(compared.values()):
            baseline, levels = compared["baseline"] and load(compared["baseline"]), _levels(compared["contours"])
            fill_figure(data, shown, x=x and _name(data, x), baseline=baseline, contours=levels, figure=figure)
        elif "measured_field" in data.attrs and not (field or x):
            measurements(data, ax=figure.add_subplot())
        elif content in ("transitions", "boundaries"):
            phase_diagram(data, ax=figure.add_subplot())
        elif content == "branches":
            branches(data, shown, ax=figure.add_subplot())
        elif shown == "overlaps" and not x:
            overlap_function(data, ax=figure.add_subplot())
        elif "realization" in data.dims and not x:
            error_bars(data, shown, ax=figure.add_subplot())
        else:
            fill_figure(data, shown, x=x and _name(data, x), figure=figure)
    print(path)


def _levels(text: str | None) -> list[float]:
    try:
        return [] if text is None else [float(level) for level in text.split(",")]
    except ValueError:
        raise ValueError(f"--contours {text}: give numbers with commas between, as in 0.05,0.1") from None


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


@click.command("models")
@click.argument("only", metavar="[PRESET]", required=False)
def models_command(only: str | None) -> None:
    """List the presets and their parameters."""
    if only is not None:
        check_name("preset", only, PRESETS)
    presets = {name: preset for name, preset in PRESETS.items() if only in (None, name)}
    used = {"alpha"}.union(*(preset.parameters for preset in presets.values()))
    _print_section(
        "Presets", {name: [one.summary, " ".join(map(flag, one.parameters))] for name, one in presets.items()}
    )
    print()
    _print_section("Parameters", {flag(name): [meaning(name)] for name in PARAMETERS if name in used})
    if "ridge" in used:
        print(f"\n{textwrap.fill(NORMS, max(shutil.get_terminal_size().columns, 30))}")


def _print_section(heading: str, entries: dict[str, list[str]]) -> None:
    margin = max(map(len, entries))
    width = max(shutil.get_terminal_size().columns - margin - 4, 30)
    print(heading)
    for name, paragraphs in entries.items():
        lines = [line for text in paragraphs for line in textwrap.wrap(text, width, break_on_hyphens=False)]
        for number, line in enumerate(lines):
            print(f"  {'' if number else name:{margin}}  {line}")


@click.command("devices")
def devices_command() -> None:
    """Show the hardware that sweeps will use."""
    try:
        devices = default_devices()
    except RuntimeError as error:
        raise OSError(f"JAX cannot start a device: {error}") from error
    print(f"JAX {jax.__version__}")
    for device in devices:
        kind = f"{core_count()} cores" if device.platform == "cpu" else device.device_kind
        print(f"{device.platform}:{device.id}  {kind}")
    names = ", ".join(f"{device.platform}:{device.id}" for device in devices)
    route = usual_route(devices[0], kernel=kernel_is_chosen())
    print(f'Sweeps run on {names} by the route "{route}": {_ROUTES[route]}.')
    if devices[0].platform == "cpu":
        print("JAX sees no GPU. For an NVIDIA card, install jaxreplica with its `cuda` extra.")
    elif not kernel_is_chosen():
        print("Set JAXREPLICA_KERNEL=1 to solve each model in one printed kernel.")
    if folder := cache_folder():
        print(f"Compiled programs are kept in {folder}.")
    else:
        print("Compiled programs are not kept between runs: that needs a cache folder which only you can write to.")
