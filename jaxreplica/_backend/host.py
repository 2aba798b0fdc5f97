"""A printed kernel on a CPU. It is slow, and serves to check the text that a card would run."""

import ctypes
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxreplica._backend.cuda import lanes_for

_THREADS = 128  # a card so small that short sweeps try every number of lanes


class HostKernel:
    """A kernel's text, which the machine's C++ compiler builds at its first use."""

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
