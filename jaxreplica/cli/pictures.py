"""Plots as files, drawn without a screen."""

from pathlib import Path

import xarray as xr

from jaxreplica import plot
from jaxreplica.storage import check_writable, replacing

_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")


def check_picture(path: Path) -> None:
    """Raise now what `write_picture` would raise for this path."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"cannot tell the format of {path}: a plot's name must end in {', '.join(_SUFFIXES)}")
    check_writable(path)


def write_picture(data: xr.Dataset, field: str, path: Path, *, x: str | None = None) -> None:
    """Draw one field in the way that suits the dataset, in the format that the suffix names."""
    from matplotlib.figure import Figure

    figure = Figure()
    plot.fill_figure(data, field, x=x, figure=figure)
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=150)
