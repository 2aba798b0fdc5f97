"""The cache of compiled programs, which only the command line turns on."""

import os
from contextlib import suppress
from pathlib import Path

import jax

from jaxreplica.sweeps import keep_programs


def keep_compiled_programs() -> None:
    """Cache in the user's cache folder, unless JAX has been given another or none, or this one cannot be written."""
    if not _is_enabled():
        return
    if (chosen := cache_folder()) is not None:
        if "://" not in chosen:
            keep_programs(Path(chosen))
        return
    with suppress(OSError, RuntimeError):
        base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
        folder = Path(base) / "jaxreplica"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            keep_programs(folder)


def cache_folder() -> str | None:
    """Where JAX keeps compiled programs, if anywhere."""
    return jax.config.values["jax_compilation_cache_dir"] if _is_enabled() else None


def _is_enabled() -> bool:
    return jax.config.values["jax_enable_compilation_cache"]
