"""Keeping slow imports out of a short run's way."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import xarray as xr


def spare_dask() -> None:
    """Let xarray conclude that dask is not installed, as the commands make no dask arrays.

    Otherwise its first variable would import dask, and much of SciPy. Only the owner of a process may call this.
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
