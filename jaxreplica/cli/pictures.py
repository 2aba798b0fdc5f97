"""Plots as files, drawn without a screen."""

import io
import itertools
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxreplica.plot.typesetting import NO_TEX
from jaxreplica.results import check_writable, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWING_MODULES = ("matplotlib.figure", "matplotlib.backends.backend_agg")
_DPI = 150
_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")
_PNG_END = 12  # the length of a PNG's last chunk


def check_picture(path: Path) -> None:
    """Raise now what `picture` would raise for this path."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"cannot tell the format of {path}: a plot's name must end in {', '.join(_SUFFIXES)}")
    check_writable(path)


def picture_beside(data: Path) -> Path:
    """The data's name with `.png`, or with `-2.png` and so on where a file that is not our own drawing has it."""
    names = itertools.chain([f"{data.stem}.png"], (f"{data.stem}-{number}.png" for number in itertools.count(2)))
    return next(path for path in map(data.with_name, names) if not os.path.lexists(path) or _is_our_drawing(path))


@contextmanager
def picture(path: Path) -> "Iterator[Figure]":
    """An empty figure, which is written after the block in the format that the suffix names."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine

    image, kind = io.BytesIO(), path.suffix[1:].lower()
    with rc_context(NO_TEX):
        figure = Figure(layout="constrained", dpi=_DPI)
        yield figure
        if len(figure.axes) == 1 and not figure.legends:
            # One pass fits a lone panel. The constrained layout takes three, which is half of the drawing's time.
            figure.set_layout_engine(None)
            TightLayoutEngine(pad=0.4).execute(figure)
        figure.savefig(image, format=kind, dpi=_DPI)
    with replacing(path) as temporary:
        temporary.write_bytes(_signed(image.getvalue()) if kind == "png" else image.getvalue())


def _signed(png: bytes) -> bytes:
    """A PNG with a comment that holds the checksum of all else, and so stops fitting once the picture is edited."""
    chunk = b"tEXtComment\0Drawn by jaxreplica %08x" % zlib.crc32(png)
    comment = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:-_PNG_END] + comment + png[-_PNG_END:]


def _is_our_drawing(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    png = path.read_bytes()
    return png == _signed(png[: -_PNG_END - len(_signed(b""))] + png[-_PNG_END:])
