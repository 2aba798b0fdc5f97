"""The solver's settings as flags, so that advice which names them can be followed on the command line."""

import argparse
import re

from jaxreplica.cli.axes import flag
from jaxreplica.solver import Solver

_SETTINGS = {
    "nodes": "points in each quadrature panel",
    "max_iterations": "the most evaluations of the equations for one root",
}


def add_solver_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each setting that a status advises to raise."""
    group = parser.add_argument_group("solver")
    for name, meaning in _SETTINGS.items():
        default = getattr(Solver(), name)
        group.add_argument(flag(name), type=int, default=default, metavar="N", help=f"{meaning} (default: {default})")


def read_solver(arguments: argparse.Namespace) -> Solver:
    """The solver that the flags describe."""
    return Solver(**{name: getattr(arguments, name) for name in _SETTINGS})


def in_flags(advice: str) -> str:
    """Advice for Python, with --nodes in the place of Solver(nodes=), and without what only Python can do."""
    advice = re.sub(r" In Python, [^.]*\.", "", advice)
    return re.sub(rf"Solver\(({'|'.join(_SETTINGS)})=\)", lambda found: flag(found[1]), advice)
