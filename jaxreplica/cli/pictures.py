"""Plots as files, drawn without a screen."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from jaxreplica import plot
from jaxreplica.storage import check_writable, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWING_MODULES = ("matplotlib.figure", "matplotlib.backends.backend_agg")
_DPI = 150
_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")


def check_picture(path: Path) -> None:
    """Raise now what `write_picture` would raise for this path."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"cannot tell the format of {path}: a plot's name must end in {', '.join(_SUFFIXES)}")
    check_writable(path)


def write_picture(data: xr.Dataset, field: str, path: Path, *, x: str | None = None) -> None:
    """Draw one field in the way that suits the dataset."""
    with picture(path) as figure:
        plot.fill_figure(data, field, x=x, figure=figure)


@contextmanager
def picture(path: Path) -> "Iterator[Figure]":
    """An empty figure, which is written after the block in the format that the suffix names."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine

    figure = Figure(layout="constrained", dpi=_DPI)
    yield figure
    if len(figure.axes) == 1 and not figure.legends:
        # One pass fits a lone panel. The constrained layout takes three, which is half of the drawing's time.
        figure.set_layout_engine(None)
        TightLayoutEngine(pad=0.4).execute(figure)
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=_DPI)
