"""Finding the scripts, and running one."""

import importlib
import pkgutil
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.rcsetup import cycler

import experiments
from experiments.harness.report import FAILED, Report, Row
from jaxreplica import plot

_STYLE = {
    "axes.prop_cycle": cycler(color=plot.COLOURS),
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "axes.titlesize": 11,
}


class Script(NamedTuple):
    """A script, and what it says of itself."""

    name: str
    title: str
    group: str
    slow: bool


class Outcome(NamedTuple):
    """A script's results, and the CPU seconds that it took."""

    script: Script
    rows: list[Row]
    seconds: float


def _describe(name: str) -> Script:
    try:
        module = importlib.import_module(f"experiments.{name}")
    except Exception:  # running it raises again, which fails this script alone
        return Script(name, name, name, slow=False)
    title = (module.__doc__ or name).strip().partition("\n")[0].rstrip(".")
    return Script(name, title, getattr(module, "GROUP", name), getattr(module, "SLOW", False))


def find_scripts() -> list[Script]:
    """Every script of the folder, the numbered figures first."""
    names = [found.name for found in pkgutil.iter_modules(experiments.__path__) if not found.ispkg]
    ordered = sorted(names, key=lambda name: (not name.startswith(("figure", "table")), name))
    return [_describe(name) for name in ordered if not name.startswith("_")]


def run_script(script: Script, out: Path, quick: bool) -> Outcome:
    """Write `<name>.png`, and the data into `<name>/`. An exception becomes a failed row."""
    start, report, picture = time.process_time(), Report(out / script.name, quick=quick), out / f"{script.name}.png"
    try:
        picture.unlink(missing_ok=True)  # an earlier run's figure must not pass for this one's
        with matplotlib.rc_context(_STYLE):
            importlib.import_module(f"experiments.{script.name}").run(report)
            if report.figure.axes:
                report.figure.suptitle(script.title)
                report.figure.savefig(picture, dpi=100)
    except Exception as error:
        traceback.print_exc()
        report.rows.append(Row("the script stopped", verdict=FAILED, note=f"{type(error).__name__}: {error}"))
    return Outcome(script, report.rows, time.process_time() - start)
