"""The list of commands, and how their outcomes become exit codes."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click
import jax
import xarray as xr

from jaxreplica._backend.disk_cache import keep_all_programs
from jaxreplica.cli.flags import check_name, in_flags
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.results import package_version

# Each is `<name>_command` in its module.
_MODULES = {
    "sweep": "solving",
    "transitions": "solving",
    "optimize": "optimizing",
    "tune": "optimizing",
    "export": "optimizing",
    "examples-needed": "questions",
    "fit": "questions",
    "from-data": "questions",
    "simulate": "simulating",
    "models": "showing",
    "plot": "showing",
    "devices": "showing",
}

_BAD_INPUT = 2
# What a shell reports for a process ended by SIGINT and by SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Commands(click.Group):
    """Only the command that is asked for is imported, with the layers under it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        check_name("command", cmd_name, _MODULES)
        module = importlib.import_module(f"jaxreplica.cli.{_MODULES[cmd_name]}")
        return getattr(module, f"{cmd_name.replace('-', '_')}_command")


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["--help", "-h"]})
@click.version_option(package_version(), message="jaxreplica %(version)s")
@click.pass_context
def _jaxreplica(context: click.Context) -> None:
    """Learning curves of perceptrons, by the replica method."""
    if context.invoked_subcommand is None:
        raise ValueError(f"give a command: {', '.join(_MODULES)} (--help describes them)")


def main() -> NoReturn:
    """Run as a program: `run`, with the settings that only the owner of a process may change. Then end it."""
    # The collector would walk every imported object again and again, and once more at the exit.
    gc.freeze()
    gc.set_threshold(200_000)
    keep_all_programs()
    _spare_dask()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # `run` has dealt with it, and Python's own exit would complain again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


def _spare_dask() -> None:
    """Let xarray conclude that dask is not installed, as the commands make no dask arrays.

    Otherwise its first variable would import dask and much of SciPy, which takes a sixth of a short run.
    """
    if "dask" in sys.modules:
        return
    sys.modules["dask"] = None  # pyright: ignore[reportArgumentType]
    with suppress(ImportError, AttributeError):  # from an xarray that keeps its findings elsewhere
        from xarray.namedarray.utils import module_available

        module_available.cache_clear()
        module_available("dask")
        xr.Variable((), 0.0)
    del sys.modules["dask"]


def run(words: Sequence[str]) -> int:
    """Carry out one command line and return its exit code. Bad input gets one line on stderr."""
    try:
        # Click's own `main` would print its usage, and has other exit codes for an interrupt and a closed pipe.
        with _jaxreplica.make_context("jaxreplica", list(words)) as context:
            code = _jaxreplica.invoke(context) or 0
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        return _fail(_misuse(error))
    except BrokenPipeError:
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print("jaxreplica: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, OSError, MemoryError) as error:
        return _fail(in_flags(str(error)) or "out of memory")
    except (RuntimeError, AssertionError):
        if (cause := _why_no_device()) is None:
            raise
        return _fail(cause)
    return code


def _misuse(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchOption) and error.possibilities:
        return str(unknown_name("option", error.option_name, error.possibilities))
    return f"{error.format_message().rstrip('.')} (see {error.ctx.command_path if error.ctx else 'jaxreplica'} --help)"


def _fail(cause: str) -> int:
    print("jaxreplica: error:", *cause.split(), file=sys.stderr)
    return _BAD_INPUT


def _why_no_device() -> str | None:
    """Why JAX cannot start, if it cannot. Without the plugin of the platform asked for, it fails an assertion."""
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:
        platforms = jax.config.values["jax_platforms"]
        asked = f" for JAX_PLATFORMS={platforms}" if platforms else ""
        return (
            f"JAX cannot start a device{asked}: {str(error).rstrip('.') or 'it finds no such hardware or plugin'}. "
            "For an NVIDIA card, install jaxreplica with its `cuda` extra; for the CPU, set JAX_PLATFORMS=cpu"
        )
    return None
