"""Compiled programs on disk. JAX's own cache would find one only after the model had been traced again."""

import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxreplica.storage import replacing

# A program that came from JAX's cache is stored without its code, and one with constants as arguments not at all.
_SETTINGS = {"jax_enable_compilation_cache": False, "jax_embedded_constants_max_bytes": 2**30}
_SHAPES_CODE = re.compile("optimization|fitting|precision")  # in the names of JAX's settings
_DIGEST_SIZE = 32

_folders: list[Path] = []


def keep_programs(folder: Path) -> None:
    """From now on, keep the programs of presets in this folder. Only the owner of a process may call this."""
    _folders[:] = [folder]


def _path(name: str, devices: tuple[Any, ...]) -> Path | None:
    """A file named after all that decides a program. Code for one processor may crash another."""
    try:
        from jaxlib.xla_client import get_topology_for_devices

        hardware = get_topology_for_devices(list(devices)).fingerprint()
    except (ImportError, AttributeError, jax.errors.JaxRuntimeError):
        return None
    versions = (jax.__version__, jaxlib.version.__version__, eqx.__version__, devices[0].client.platform_version)
    settings = sorted((key, value) for key, value in jax.config.values.items() if _SHAPES_CODE.search(key))
    digest = hashlib.sha256(repr((name, devices, hardware, versions, settings, os.environ.get("XLA_FLAGS"))).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return _folders[0] / f"sweep-{digest.hexdigest()}"


@contextmanager
def _compiling_afresh() -> Iterator[None]:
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


def kept(compile: Callable[[], Any], name: str | None, devices: tuple[Any, ...]) -> Any:
    """The result of `compile`, read from its file if that is whole, and else written there.

    A `name` must say all that decides the program, beside the package's own code. Without one nothing is kept.
    """
    if name is None or not _folders or (path := _path(name, devices)) is None:
        return compile()
    with suppress(OSError, jax.errors.JaxRuntimeError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_SIZE:]).digest() == content[:_DIGEST_SIZE]:
            return serialize_executable.deserialize_and_load(
                *pickle.loads(content[_DIGEST_SIZE:]), backend=devices[0].client, execution_devices=devices
            )
    with _compiling_afresh():
        compiled = compile()
    with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        content = pickle.dumps(serialize_executable.serialize(compiled))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(content).digest() + content)
    return compiled
