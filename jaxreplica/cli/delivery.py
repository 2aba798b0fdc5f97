"""Handing over a command's results: as a file, as a plot and on stdout. One that fails spoils none of the others."""

import importlib
import io
import itertools
import os
import signal
import struct
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
import xarray as xr

from jaxreplica._backend.atomic import check_writable, replacing
from jaxreplica.cli.flags import Decorator, file_path, together
from jaxreplica.plot.axes import NO_TEX
from jaxreplica.results import check_destination, is_store_name, save, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_FAILURES = (OSError, ValueError, MemoryError)
_DPI = 150
_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")
_PNG_END = 12  # the length of a PNG's last chunk


class Outputs(NamedTuple):
    """The values of `output_flags`."""

    format: str | None
    out: Path | None
    plot: Path | None
    no_progress: bool


def output_flags(*, csv: str, out: str, plot: str) -> Decorator:
    """The flags that say where results go, with what this command puts in a CSV, in a file and in a plot."""
    return together(
        click.option("--format", type=click.Choice(["table", "csv"]), help=f"what to print; CSV has {csv}"),
        click.option("--out", type=file_path, metavar="FILE", help=f"save {out}"),
        click.option("--plot", type=file_path, metavar="FILE", help=f"plot {plot}, as .png, .pdf or .svg"),
        click.option("--no-progress", is_flag=True, help="never show a progress bar"),
    )


def check_outputs(outputs: Outputs, *, numbers: int = 1, streams: bool = False) -> None:
    """Raise now what `--out` and `--plot` would meet at the end, for results of at least so many floats."""
    if outputs.out and not (streams and is_store_name(outputs.out)):
        check_destination(outputs.out, numbers=numbers)
    if outputs.plot:
        check_picture(outputs.plot)


def deliver(
    outputs: Outputs,
    data: xr.Dataset,
    *,
    draw: "Callable[[Figure], object]",
    table: Callable[[], Iterable[str]],
    summary: str,
    saved: xr.Dataset | None = None,
) -> None:
    """Act on `--out`, `--plot` and `--format`, and then raise `OSError` if any of them failed.

    Args:
        outputs: Where they go.
        data: The results.
        draw: Fills the figure for `--plot`.
        table: Gives the lines to print, unless CSV is asked for.
        summary: What to say on stderr.
        saved: What `--out` gets, if it is not `data`.
    """
    saved, out = data if saved is None else saved, outputs.out
    failures: list[str] = []

    def attempt(action: Callable[[], object]) -> bool:
        try:
            action()
        except BrokenPipeError:
            raise
        except _FAILURES as error:
            failures.append(str(error).rstrip(".") or "out of memory")
            return False
        return True

    def plot(path: Path) -> None:
        with picture(path) as figure:
            draw(figure)

    def show(as_csv: xr.Dataset | None) -> None:
        if as_csv is None:
            sys.stdout.writelines(f"{line}\n" for line in table())
        else:
            write_csv(as_csv, sys.stdout)
        sys.stdout.flush()

    # Files come first, so that a reader who closes the pipe early still gets them.
    safe = out is not None and (is_store_name(out) or attempt(lambda: save(saved, out)))
    if path := outputs.plot:
        attempt(lambda: plot(path))
    printed, remedy = data if outputs.format == "csv" else None, ""
    if failures and not safe:
        safe = bool(remedy := _rescue(saved))
        printed = printed if safe else saved
    try:
        if attempt(lambda: show(printed)):
            remedy = remedy or ("The results are on stdout instead, as CSV" if failures and not safe else "")
        elif not safe:
            remedy = _rescue(saved)
    except BrokenPipeError:
        if not failures:
            raise
    finally:
        print(summary, file=sys.stderr)
    if failures:
        raise OSError(". ".join(filter(None, [*failures, remedy])))


def _rescue(data: xr.Dataset) -> str:
    """Save results in a new, private file wherever that works, and say where. Says nothing if it works nowhere."""
    for folder in (os.curdir, None):  # None is the folder for temporary files
        with suppress(*_FAILURES):
            descriptor, name = tempfile.mkstemp(".nc", "jaxreplica-results-", folder)
            os.close(descriptor)
            try:
                save(data, name)
            except BaseException:
                Path(name).unlink()
                raise
            return f"The results are kept in {name}"
    return ""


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
def importing_matplotlib() -> Iterator[None]:
    """Import what `picture` needs during a block that mostly waits for XLA. An error comes later, from `picture`."""
    usual, modules = sys.getswitchinterval(), ("matplotlib.figure", "matplotlib.backends.backend_agg")
    sys.setswitchinterval(1e-4)  # or the block would wait 5 ms for its turn after every file that it reads
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, map(importlib.import_module, modules)).add_done_callback(
            lambda _: sys.setswitchinterval(usual)
        )
        yield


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


@contextmanager
def ending_at_once() -> Iterator[None]:
    """Let Ctrl-C end the process on the spot, for work that leaves nothing to clean up.

    Python's own handler would wait until the compiler returns, which takes seconds.
    """
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
