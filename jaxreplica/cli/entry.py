"""The list of commands, and how their outcomes become exit codes."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from jaxreplica._backend.disk_cache import keep_programs
from jaxreplica.cli.parsing import Parser
from jaxreplica.cli.platforms import why_no_device
from jaxreplica.cli.solver_flags import in_flags
from jaxreplica.cli.startup import spare_dask
from jaxreplica.results import package_version

# A command is a module `<name>_command` with `configure(parser)` and `execute(arguments) -> exit code`.
# Its docstring is its help.
_COMMANDS = ("sweep", "transitions", "optimize", "simulate", "models", "plot", "devices")

_BAD_INPUT = 2
# What a shell reports for a process ended by SIGINT and by SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main() -> NoReturn:
    """Run as a program: `run`, with the settings that only the owner of a process may change. Then end it."""
    # The collector would walk every imported object again and again, for a tenth of a short run.
    gc.freeze()
    gc.set_threshold(200_000)
    keep_programs()
    spare_dask()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    # Python's own exit would go on to take every module apart, and to complain again of a closed pipe.
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


def run(words: Sequence[str]) -> int:
    """Carry out one command line and return its exit code. Bad input gets one line on stderr."""
    parser = Parser(prog="jaxreplica", description="Learning curves of perceptrons, by the replica method.")
    parser.add_argument("--version", action="version", version=f"jaxreplica {package_version()}")
    commands = parser.add_subparsers(dest="command", title="commands")
    # Only the command that is asked for is imported, with the layers under it.
    names = words[:1] if words and words[0] in _COMMANDS else _COMMANDS
    modules = {name: importlib.import_module(f"jaxreplica.cli.{name}_command") for name in names}
    for name, command in modules.items():
        command.configure(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    try:
        arguments = parser.parse_args(words)
        if arguments.command is None:
            raise ValueError(f"give a command: {', '.join(_COMMANDS)} (--help describes them)")
        code = modules[arguments.command].execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print("jaxreplica: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, OSError, MemoryError) as error:
        return _fail(in_flags(str(error)) or "out of memory")
    except (RuntimeError, AssertionError):
        if (cause := why_no_device()) is None:
            raise
        return _fail(cause)
    return code


def _fail(cause: str) -> int:
    print("jaxreplica: error:", *cause.split(), file=sys.stderr)
    return _BAD_INPUT
