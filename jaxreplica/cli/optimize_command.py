"""Search by gradient descent through the solver."""

import argparse

from jaxreplica.cli import potential_command, schedule_command

# Each is a command of its own, with `configure` and `execute`.
_TARGETS = {"potential": potential_command, "schedule": schedule_command}


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare a subcommand for each thing that can be optimised."""
    targets = parser.add_subparsers(dest="target", title="what to optimise")
    for name, target in _TARGETS.items():
        target.configure(targets.add_parser(name, help=target.__doc__, description=target.__doc__))


def execute(arguments: argparse.Namespace) -> int:
    """Hand over to the subcommand."""
    if arguments.target is None:
        raise ValueError(f"say what to optimise: {', '.join(_TARGETS)} (see jaxreplica optimize --help)")
    return _TARGETS[arguments.target].execute(arguments)
