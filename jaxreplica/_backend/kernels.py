"""A function of one point as a printed kernel, which any JAX program can launch."""

import ctypes
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_jaxpr

from jaxreplica._backend.collector import paused_collector
from jaxreplica._backend.compiling import experimental, remembered
from jaxreplica._backend.control import GPU_KERNEL, tracing_for
from jaxreplica._backend.cuda import CudaKernel, lanes_for
from jaxreplica._backend.printing import UnprintableError, print_kernel

T = TypeVar("T")

_MOST_POINTS = 2**31  # a batch's length is unknown when its kernel is printed
_THREADS = 128  # a card so small that short sweeps try every number of lanes


class HostKernel:
    """A kernel on a CPU, built by the C++ compiler at its first use. It is slow, and serves to check the text."""

    def __init__(self, text: str) -> None:
        if shutil.which("c++") is None:
            raise ValueError("on a CPU, JAXREPLICA_KERNEL=1 needs a C++ compiler, and gains nothing: unset it")
        self._text, self._library = text, None
        self._lock = threading.Lock()

    def _load(self) -> ctypes.CDLL:
        with self._lock:
            if self._library is None:
                with tempfile.TemporaryDirectory() as folder:
                    path = str(Path(folder) / "kernel.so")
                    command = ["c++", "-O0", "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
                    if (done := subprocess.run(command, input=self._text, text=True, capture_output=True)).returncode:
                        raise OSError(f"c++ cannot compile the kernel: {done.stderr:.500}")
                    library = ctypes.CDLL(path)
                library.set_up()
                self._library = library
            return self._library

    def prepare(self, device: Any) -> None:
        """Compile and load now, and not within the first launch."""
        self._load()

    def launch(self, context: Any, size: int, count: Any, buffers: Sequence[Any]) -> None:
        """Solve up to `size` points."""
        first, *addresses = (np.asarray(buffer).ctypes.data for buffer in (count, *buffers))
        self._load().solve(np.array([first, lanes_for(size, _THREADS), *addresses], np.uint64).ctypes)

    def fetch(self, results: Sequence[Any], targets: Sequence[np.ndarray]) -> None:
        """Copy the first entries of each result into its target."""
        for result, target in zip(results, targets, strict=True):
            target[:] = np.asarray(result)[: len(target)]


Launcher = CudaKernel | HostKernel


def kernel_is_chosen() -> bool:
    """Whether the user has asked for printed kernels."""
    if (word := os.environ.get("JAXREPLICA_KERNEL") or "0") not in ("0", "1"):
        raise ValueError(f"JAXREPLICA_KERNEL is {word!r:.40}, but must be 1 or 0")
    return word == "1"


def launcher_type(device: Any) -> type[Launcher]:
    """What runs kernels on this device. It raises `UnprintableError` if nothing can."""
    if experimental("buffer_callback", "buffer_callback") is None:
        raise UnprintableError(f"a launch from JAX {jax.__version__}")
    if device.platform == "cpu":
        return HostKernel
    if "cuda" not in device.client.platform_version.lower():
        raise UnprintableError(f"a launch on {device.device_kind}")
    return CudaKernel


@paused_collector()
def text_of(function: Callable[..., Sequence[jax.Array]], tables: Sequence[jax.ShapeDtypeStruct]) -> str:
    """The kernel of function(position, *tables). A table may be shorter at the launch, if no point reads beyond it."""
    with tracing_for(GPU_KERNEL), _embedding_constants():
        jitted = jax.jit(lambda *given: function(*given), keep_unused=True)
        lowered = jitted.trace(jax.ShapeDtypeStruct((), np.int64), *tables).lower(lowering_platforms=("cpu",))
        return print_kernel(lowered.compiler_ir(), len(tables))


def _embedding_constants() -> AbstractContextManager:
    """JAX would pass large constants as further arguments. Should this switch vanish, the printer refuses those."""
    try:
        from jax._src.config import embedded_constants_max_bytes
    except ImportError:
        return nullcontext()
    return embedded_constants_max_bytes(2**30)


def launch(
    launcher: Launcher, count: jax.Array, tables: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]
) -> list[jax.Array]:
    """The results of a kernel, within any JAX program. Their rows from `count` on hold nothing."""
    size = results[0].shape[0]

    def callback(context: Any, found: Sequence[Any], count: Any, *given: Any) -> None:
        launcher.launch(context, size, count, [*given, *found])

    return experimental("buffer_callback", "buffer_callback")(callback, list(results))(count, *tables)


def in_kernel(function: Callable[..., T], device: Any, *arguments: Any) -> T:
    """function(*arguments), which under any number of `vmap`s is still one launch. It has no derivatives.

    Raises:
        UnprintableError: No kernel can hold the function, or none can run on this device.
    """
    kind = launcher_type(device)
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    with tracing_for(GPU_KERNEL):
        program, shapes = jax.make_jaxpr(lambda arrays: function(*eqx.combine(arrays, rest)), return_shape=True)(arrays)
    # What the function closes over may be a batch too.
    traced = [place for place, constant in enumerate(program.consts) if isinstance(constant, Tracer)]
    inputs = [jnp.asarray(one) for one in (*(program.consts[place] for place in traced), *jax.tree.leaves(arrays))]

    def row(position: jax.Array, *tables: jax.Array) -> list[jax.Array]:
        own = [table[position] for table in tables]
        given = dict(zip(traced, own, strict=False))
        constants = [given.get(place, constant) for place, constant in enumerate(program.consts)]
        return eval_jaxpr(program.jaxpr, constants, *own[len(traced) :])

    launcher = remembered(kind, text_of(row, [jax.ShapeDtypeStruct((_MOST_POINTS, *x.shape), x.dtype) for x in inputs]))
    kinds, structure = jax.tree.flatten(shapes)

    @jax.custom_batching.custom_vmap
    def batch(*tables: jax.Array) -> list[jax.Array]:
        size = len(tables[0])
        results = [jax.ShapeDtypeStruct((size, *one.shape), one.dtype) for one in kinds]
        if not size:
            return [jnp.zeros(one.shape, one.dtype) for one in results]
        return launch(launcher, jnp.int64(size), tables, results)

    @batch.def_vmap
    def longer_batch(size: int, batched: Sequence[bool], *tables: jax.Array) -> tuple[list[jax.Array], list[bool]]:
        full = [x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in zip(tables, batched, strict=True)]
        found = batch(*(jax.lax.collapse(table, 0, 2) for table in full))
        return [one.reshape(*full[0].shape[:2], *one.shape[1:]) for one in found], [True] * len(found)

    return structure.unflatten([one[0] for one in batch(*(one[None] for one in inputs))])
