"""Lowering a sweep's program, keeping its trace on disk for the next process, and XLA's options for tiles."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxreplica.storage import replacing

# Each core works on a tile of its own, so splitting a kernel between threads only adds waiting. The barriers that
# the solver sets against repeated work must outlast fusion, and XLA cannot make one kernel of a loop that has any.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander,small-while-loop-hoisting",
}

_folders: list[Path] = []


def keep_traces(folder: Path) -> None:
    """From now on, keep the traced programs of presets in this folder."""
    _folders[:] = [folder]


@functools.cache
def tile_options(device: Any) -> dict[str, Any]:
    """The options that suit the device, if this version of XLA still takes them."""
    if device.platform != "cpu":
        return {}
    with suppress(jax.errors.JaxRuntimeError), jax.default_device(device):
        probe = jax.jit(lambda x: jax.lax.optimization_barrier(x + 1) * 2)
        probe.lower(jax.ShapeDtypeStruct((), jnp.float64)).compile(_CPU_OPTIONS)
        return _CPU_OPTIONS
    return {}


def _sources() -> bytes:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _kept(program: Any, arguments: tuple, platform: str, name: str) -> Callable[..., Any]:
    """The same program, read from its file if that is whole. Otherwise it is traced, and the file is written."""
    identity = repr((name, arguments, platform, jax.__version__, eqx.__version__)).encode() + _sources()
    path = _folders[0] / f"trace-{hashlib.sha256(identity).hexdigest()}"
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return jax.export.deserialize(bytearray(content[32:])).call
    content = jax.export.export(program, platforms=[platform])(*arguments).serialize()
    with suppress(OSError), replacing(path) as temporary:
        temporary.write_bytes(hashlib.sha256(content).digest() + content)
    return jax.export.deserialize(content).call


def lower(program: Any, arguments: tuple, devices: tuple[Any, ...], name: str | None) -> Any:
    """Lower a jitted program. A `name` must say all that decides the program, beside the package's own code."""
    if name is not None and _folders and devices == tuple(jax.local_devices()) and len(devices) == 1:
        platform = jax.export.default_export_platform()
        program = jax.jit(_kept(program, arguments, platform, name))
    return program.lower(*arguments)
