"""Handing over a command's results: as a file, as a plot and on stdout. One that fails spoils none of the others."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from jaxreplica.cli.pictures import check_picture, picture
from jaxreplica.results import check_destination, is_store_name, save, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FAILURES = (OSError, ValueError, MemoryError)


def check_outputs(arguments: argparse.Namespace, *, numbers: int = 1, streams: bool = False) -> None:
    """Raise now what `--out` and `--plot` would meet at the end, for results of at least so many floats."""
    if arguments.out and not (streams and is_store_name(arguments.out)):
        check_destination(arguments.out, numbers=numbers)
    if arguments.plot:
        check_picture(arguments.plot)


def deliver(
    arguments: argparse.Namespace,
    data: xr.Dataset,
    *,
    draw: "Callable[[Figure], object]",
    table: Callable[[], Iterable[str]],
    summary: str,
    saved: xr.Dataset | None = None,
) -> None:
    """Act on `--out`, `--plot` and `--format`, and then raise `OSError` if any of them failed.

    Args:
        arguments: The command's flags.
        data: The results.
        draw: Fills the figure for `--plot`.
        table: Gives the lines to print, unless CSV is asked for.
        summary: What to say on stderr.
        saved: What `--out` gets, if it is not `data`.
    """
    saved = data if saved is None else saved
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

    def plot() -> None:
        with picture(arguments.plot) as figure:
            draw(figure)

    def show(as_csv: xr.Dataset | None) -> None:
        if as_csv is None:
            sys.stdout.writelines(f"{line}\n" for line in table())
        else:
            write_csv(as_csv, sys.stdout)
        sys.stdout.flush()

    # Files come first, so that a reader who closes the pipe early still gets them.
    safe = bool(arguments.out) and (is_store_name(arguments.out) or attempt(lambda: save(saved, arguments.out)))
    if arguments.plot:
        attempt(plot)
    printed, remedy = data if arguments.format == "csv" else None, ""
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
