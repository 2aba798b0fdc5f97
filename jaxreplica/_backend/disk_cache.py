"""Compiled programs and kernels on disk. JAX's own cache would find one only after the model had been traced again.

An entry is code that will be run, so a folder that others can write to is not used.
"""

import dataclasses
import functools
import hashlib
import os
import pickle
import re
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
import numpy as np
import platformdirs
import scipy
from jax.core import Tracer

from jaxreplica._backend import IMPORTED_AT
from jaxreplica._backend.atomic import replacing
from jaxreplica._backend.compiling import experimental, remembered

# A program that came from JAX's cache is stored without its code, and one with constants as arguments not at all.
_SETTINGS = {"jax_enable_compilation_cache": False, "jax_embedded_constants_max_bytes": 2**30}
_SHAPES_CODE = re.compile("optimization|fitting|precision")  # in the names of JAX's settings
_DIGEST_SIZE = 32
_ENTRY = re.compile("[a-z]+-[0-9a-f]{64}")  # JAX's own entries, which may share the folder, end in a word
_MOST_BYTES = 2**29

_changing_settings = threading.Lock()


def keep_all_programs() -> None:
    """Let JAX keep those that have no name too. That changes its settings, so only a process's owner may call this."""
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
            os.utime(path)
            return content
    return None


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)  # or the new entry would take the owner of one that was refused
        with replacing(path) as new:
            new.chmod(0o600)
            new.write_bytes(hashlib.sha256(content).digest() + content)
        _prune(path.parent)


def _prune(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = [(path.stat(), path) for path in folder.iterdir() if _ENTRY.fullmatch(path.name)]
    room = _MOST_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (room := room - status.st_size) < 0:
            path.unlink(missing_ok=True)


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
    versions = [module.__version__ for module in (jax, jaxlib.version, eqx, np, scipy)]
    return versions, settings, _sources()


def _sources() -> str:
    """A hash of the package's files. If one has changed since the import, they no longer say what is running."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".h"))
    with suppress(OSError):
        found = _hash_of(*files)
        if all(max(status.st_mtime, status.st_ctime) < IMPORTED_AT for status in map(os.stat, files)):
            return found
    return os.urandom(32).hex()


@functools.cache
def _hash_of(*files: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _program_path(name: str, devices: tuple[Any, ...]) -> Path | None:
    """Code for one processor may crash another, so the name covers the hardware."""
    try:
        from jaxlib.xla_client import get_topology_for_devices

        hardware = get_topology_for_devices(list(devices)).fingerprint(), devices[0].client.platform_version
    except (ImportError, AttributeError, jax.errors.JaxRuntimeError):
        return None
    return _path("program", (name, devices, hardware, tracing_key(), os.environ.get("XLA_FLAGS")))


@contextmanager
def _compiling_afresh(reset_cache: Callable[[], None]) -> Iterator[None]:
    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    if not jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    with _changing_settings:
        before = {name: jax.config.values[name] for name in _SETTINGS if name in jax.config.values}
        apply({name: _SETTINGS[name] for name in before})
        try:
            yield
        finally:
            apply(before)


def kept_program(compile: Callable[[], Any], name: str | None, devices: tuple[Any, ...]) -> Any:
    """The XLA program that `compile` gives, read from its file or else written there.

    A `name` must say all that decides the program, beside the package's own code. Without one nothing is kept.
    """
    if name is None or (path := _program_path(name, devices)) is None:
        return compile()
    dump, load = (experimental("serialize_executable", one) for one in ("serialize", "deserialize_and_load"))
    reset_cache = experimental("compilation_cache.compilation_cache", "reset_cache")
    if not (dump and load and reset_cache):
        return compile()
    if content := _read(path):
        with suppress(jax.errors.JaxRuntimeError):
            code, *trees = pickle.loads(content)
            return load(code, *map(jax.tree.structure, trees), backend=devices[0].client, execution_devices=devices)
    with _compiling_afresh(reset_cache):
        compiled = compile()
    # A program with a callback, as Diffrax's checks are, cannot be pickled.
    with suppress(ValueError, NotImplementedError, AttributeError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        # The structure of an Equinox module does not survive pickling, but a module of that structure does.
        code, *structures = dump(compiled)
        _write(path, pickle.dumps([code, *(one.unflatten([0] * one.num_leaves) for one in structures)]))
    return compiled


def name_of(value: Any, *, static: bool = False) -> str | None:
    """Words that say all about a pytree but its arrays' values, or None if it may hold a user's code or a tracer."""
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if eqx.is_array(value):
        placed = isinstance(value, Tracer) or getattr(value, "committed", False)
        return None if static or placed else repr(jax.typeof(value))
    kind = type(value)
    if kind in (tuple, list):
        parts = [name_of(item, static=static) for item in value]
    elif kind is dict:
        parts = [name_of(item, static=static) for item in sorted(value.items(), key=lambda item: repr(item[0]))]
    elif dataclasses.is_dataclass(value) and kind.__module__.startswith("jaxreplica."):
        hides = static or not isinstance(value, eqx.Module)
        parts = [
            name_of(getattr(value, field.name), static=hides or field.metadata.get("static", False))
            for field in dataclasses.fields(value)
        ]
    else:
        return None
    return None if None in parts else f"{kind.__module__}.{kind.__qualname__}({', '.join(map(str, parts))})"


def call_kept(function: Any, *arguments: Any) -> Any:
    """Call one of the package's `filter_jit` functions, through a kept program if the arguments have a name."""
    settings = jax.config.values
    special = any(settings[name] for name in ("jax_disable_jit", "jax_debug_nans", "jax_default_device"))
    if special or not jax.sharding.get_abstract_mesh().empty or (name := name_of(arguments)) is None:
        return function(*arguments)
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    if not (programs := remembered(_room_for, function, name)):
        flat = jax.jit(lambda leaves: function(*eqx.combine(structure.unflatten(leaves), rest)))
        name = f"{function.__module__}.{function.__qualname__}{name}"
        programs.append(kept_program(lambda: flat.lower(leaves).compile(), name, tuple(jax.local_devices()[:1])))
    return programs[0](leaves)


def _room_for(*_: Any) -> list[Any]:
    return []
