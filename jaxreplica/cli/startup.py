"""Keeping slow imports out of a short run's way."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import xarray as xr


def spare_dask_arrays() -> None:
    """Let xarray conclude that there are no dask arrays, as the commands make none.

    Where dask is installed, xarray's first variable would import them, and much of SciPy with them. Only the
    owner of a process may call this.
    """
    if "dask.array" not in sys.modules:
        sys.modules["dask.array"] = None  # pyright: ignore[reportArgumentType]
        try:
            xr.Variable((), 0.0)
        finally:
            del sys.modules["dask.array"]


@contextmanager
def importing_meanwhile(*modules: str) -> Iterator[None]:
    """Import modules during a block that mostly waits for XLA, and that does not import them itself.

    A module that cannot be imported raises its error later, where it is needed.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)  # or the block would wait 5 ms for its turn after every file that it reads
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_import, modules).add_done_callback(lambda _: sys.setswitchinterval(usual))
        yield


def _import(modules: Iterable[str]) -> None:
    for name in modules:
        importlib.import_module(name)
