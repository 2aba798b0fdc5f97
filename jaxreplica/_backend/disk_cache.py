"""Compiled programs and kernels on disk. JAX's own cache would find one only after the model had been traced again.

An entry is code that will be run, so a folder that others can write to is not used.
"""

import functools
import hashlib
import os
import pickle
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
import platformdirs

from jaxreplica._backend.atomic import replacing
from jaxreplica._backend.compiling import experimental

# A program that came from JAX's cache is stored without its code, and one with constants as arguments not at all.
_SETTINGS = {"jax_enable_compilation_cache": False, "jax_embedded_constants_max_bytes": 2**30}
_SHAPES_CODE = re.compile("optimization|fitting|precision")  # in the names of JAX's settings
_DIGEST_SIZE = 32

_keeps_programs = False


def keep_programs() -> None:
    """From now on, keep XLA's programs too. That changes JAX's settings, so only a process's owner may call this."""
    global _keeps_programs
    _keeps_programs = True
    if "://" not in (jax.config.values["jax_compilation_cache_dir"] or ""):
        folder = cache_folder()
        jax.config.update("jax_compilation_cache_dir", folder and str(folder))
        jax.config.update("jax_enable_compilation_cache", folder is not None)


def cache_folder() -> Path | None:
    """JAX's cache folder, or else the user's. None if caching is off, or if the folder is not the user's alone."""
    chosen = jax.config.values["jax_compilation_cache_dir"]
    if jax.config.values["jax_enable_compilation_cache"] and "://" not in (chosen or ""):
        with suppress(OSError, RuntimeError):
            folder = Path(chosen or platformdirs.user_cache_dir("jaxreplica", appauthor=False))
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(folder.stat()) and os.access(folder, os.W_OK):
                return folder
    return None


def _is_private(status: os.stat_result) -> bool:
    """Windows has neither owners nor modes of this kind, and keeps a user's folders from others itself."""
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _path(kind: str, key: object) -> Path | None:
    folder = cache_folder()
    return folder and folder / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()}"


def _read(path: Path) -> bytes | None:
    """An entry, if it is whole and the user's own."""
    with suppress(OSError), path.open("rb") as stream:
        digest, content = stream.read(_DIGEST_SIZE), stream.read()
        if _is_private(os.fstat(stream.fileno())) and hashlib.sha256(content).digest() == digest:
            return content
    return None


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)  # or the new entry would take the owner of one that was refused
        with replacing(path) as new:
            new.chmod(0o600)
            new.write_bytes(hashlib.sha256(content).digest() + content)


def kept(kind: str, key: object, make: Callable[[], bytes]) -> bytes:
    """The result of `make`, from its file or else written there. The printed `key` must say all that decides it."""
    if (path := _path(kind, key)) is None:
        return make()
    if (content := _read(path)) is None:
        _write(path, content := make())
    return content


def tracing_key() -> tuple:
    """All that decides a traced program, beside what is traced."""
    settings = sorted((key, value) for key, value in jax.config.values.items() if _SHAPES_CODE.search(key))
    return jax.__version__, jaxlib.version.__version__, eqx.__version__, settings, _sources()


@functools.cache
def _sources() -> str:
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".h"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _program_path(name: str, devices: tuple[Any, ...]) -> Path | None:
    """Code for one processor may crash another, so the name covers the hardware."""
    try:
        from jaxlib.xla_client import get_topology_for_devices

        hardware = get_topology_for_devices(list(devices)).fingerprint(), devices[0].client.platform_version
    except (ImportError, AttributeError, jax.errors.JaxRuntimeError):
        return None
    return _path("sweep", (name, devices, hardware, tracing_key(), os.environ.get("XLA_FLAGS")))


@contextmanager
def _compiling_afresh(reset_cache: Callable[[], None]) -> Iterator[None]:
    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    before = {name: jax.config.values[name] for name in _SETTINGS if name in jax.config.values}
    apply({name: _SETTINGS[name] for name in before})
    try:
        yield
    finally:
        apply(before)


def kept_program(compile: Callable[[], Any], name: str | None, devices: tuple[Any, ...]) -> Any:
    """The XLA program that `compile` gives, read from its file if programs are kept, and else written there.

    A `name` must say all that decides the program, beside the package's own code. Without one nothing is kept.
    """
    if name is None or not _keeps_programs or (path := _program_path(name, devices)) is None:
        return compile()
    dump, load = (experimental("serialize_executable", one) for one in ("serialize", "deserialize_and_load"))
    reset_cache = experimental("compilation_cache.compilation_cache", "reset_cache")
    if not (dump and load and reset_cache):
        return compile()
    if content := _read(path):
        with suppress(jax.errors.JaxRuntimeError):
            return load(*pickle.loads(content), backend=devices[0].client, execution_devices=devices)
    with _compiling_afresh(reset_cache):
        compiled = compile()
    with suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        _write(path, pickle.dumps(dump(compiled)))
    return compiled
