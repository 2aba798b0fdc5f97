"""Time sweeps through the printed kernel beside hand-written CUDA and Numba, and compare their numbers with the CPU's.

Usage: python benchmarks/gpu.py [--host-only] [FAMILY ...]

The host's share of a sweep is measured on any machine. With a card, and CuPy for the hand-written kernel, so are Gibbs
learning and every family. Without one, each family is only compared, by the kernel's text compiled for the host.
All have `rsb=0`, the theory of the hand-written solvers, but the family `broken`.
"""

import argparse
import importlib.util
import os
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import by_numba
import jax
import numpy as np
import xarray as xr
from families import broken, own

import jaxreplica
from jaxreplica._backend import cuda
from jaxreplica._backend.kernels import HostKernel
from jaxreplica._backend.programs import XlaProgram

ERROR = "generalization_error"
BROKEN_FIELDS = [ERROR, "training_error", "self_overlap", "free_entropy", "rsb_steps", "status"]
ROUNDS = 3
CPU = jax.devices("cpu")[:1]
HAS_CARD = jax.default_backend() != "cpu"
# What is swept, its fixed keywords, and the side of its largest grid of α against label noise.
FAMILIES: dict[str, tuple[Any, dict[str, Any], int]] = {
    "gibbs": ("gibbs", {"temperature": 0.3}, 1000),
    "ground-state": ("perceptron", {}, 1000),
    "ridge": ("logistic", {"ridge": 0.01}, 200),
    "own-cold": (own(), {}, 200),
    "own-warm": (own(temperature=0.3), {}, 64),
    "ising": ("gibbs", {"weights": "ising", "temperature": 0.3}, 64),
    "wedge": ("gibbs", {"wedge": 0.5, "temperature": 0.3}, 64),
    "broken": ("gibbs", {}, 100),
}


def sweep(what: Any, axes: dict[str, Any], *, kernel: bool, **options: Any) -> xr.Dataset:
    axes = ({"rsb": 0} if isinstance(what, str) else {}) | axes
    with mock.patch.dict(os.environ, JAXREPLICA_KERNEL=str(int(kernel))):
        return jaxreplica.sweep(what, options=jaxreplica.SweepOptions(progress=False, **options), **axes)


def gibbs_grid(*sides: int) -> dict[str, np.ndarray]:
    axes = np.geomspace(0.1, 100, sides[0]), np.linspace(0.1, 1, sides[1]), np.linspace(0, 0.25, sides[2])
    return dict(zip(("alpha", "temperature", "label_noise"), axes, strict=True))


def plane(side: int) -> dict[str, np.ndarray]:
    return {"alpha": np.geomspace(0.1, 100, side), "label_noise": np.linspace(0.01, 0.25, side)}


def best(*jobs: Callable[[], object], timer: Callable[[], float] = time.perf_counter, rounds: int = ROUNDS) -> Any:
    """The least seconds of each job, after a first call. Taking turns exposes all to the same drift of the machine."""
    return np.min([[timeit.timeit(job, number=1, timer=timer) for job in jobs] for _ in range(1 + rounds)][1:], axis=0)


@contextmanager
def solving_nothing() -> Iterator[None]:
    """The CPU's sweeps with their compiled solve taken out. All else runs, the subgrid and the copies too."""
    call, stand_ins = XlaProgram.__call__, {}

    def without_solve(program: XlaProgram, *given: Any) -> None:
        if program not in stand_ins:
            found = [np.ones(program.compiled.out_info[0].shape)]
            stand_ins[program] = SimpleNamespace(**vars(program) | {"compiled": lambda *_: found})
        call(stand_ins[program], *given)

    no_launch = mock.patch.object(HostKernel, "launch", lambda *_: None)
    with mock.patch.object(XlaProgram, "__call__", without_solve), no_launch:
        yield


def time_the_host() -> None:
    """CPU time, summed over threads, on the kernel's route and on the CPU's own."""
    axes = gibbs_grid(1000, 400, 10)
    # One worker, as the copy has. With nothing to solve, several would only fight over Python's lock.
    routes = [
        lambda kernel=kernel: sweep("gibbs", axes, kernel=kernel, devices=CPU, workers=1) for kernel in (True, False)
    ]
    with solving_nothing():
        fields = [field.values for field in routes[1]().values()]
        seconds = best(*routes, lambda: [field.copy() for field in fields], timer=time.process_time, rounds=5)
    kernel, serial, copy = 1e9 * seconds / fields[0].size
    print(f"host_ns_per_point {max(kernel, serial):.1f}")
    print(f"copy_ns_per_point {copy:.1f}")
    print(f"the host's time over a copy's: {kernel / copy:.2f} by the kernel's route, {serial / copy:.2f} by the CPU's")
    axes = plane(10) | {"temperature": 0.3, "rsb": 0}
    options = jaxreplica.SweepOptions(devices=CPU)
    with mock.patch.dict(os.environ, JAXREPLICA_KERNEL="0"):
        (small,) = best(lambda: jaxreplica.sweep("gibbs", options=options, **axes), rounds=100)
    print(f"100 Gibbs points on the CPU: {1e3 * small:.2f} ms")


def time_gibbs(sides: tuple[int, int, int]) -> None:
    """Results on the host. The hand-written solvers give the error alone."""
    axes = gibbs_grid(*sides)
    flat = [axis.ravel() for axis in np.meshgrid(*axes.values(), indexing="ij")]
    solvers: dict[str, Callable[[], Any]] = {"CPU": lambda: sweep("gibbs", axes, kernel=False, devices=CPU)[ERROR]}
    solvers["CPU, error alone"] = lambda: sweep("gibbs", axes, kernel=False, devices=CPU, fields=[ERROR])[ERROR]
    solvers["Numba"] = lambda: by_numba.generalization_error(*flat)
    if HAS_CARD:
        solvers["kernel"] = lambda: sweep("gibbs", axes, kernel=True)[ERROR]
        solvers["kernel, error alone"] = lambda: sweep("gibbs", axes, kernel=True, fields=[ERROR])[ERROR]
        solvers["tiles"] = lambda: sweep("gibbs", axes, kernel=False)[ERROR]
    if HAS_CARD and importlib.util.find_spec("cupy"):
        import by_cuda

        solvers["by_cuda"] = lambda: by_cuda.generalization_error(*flat)
    errors = [np.ravel(solver()) for solver in solvers.values()]
    print(f"\n{f'Gibbs, {flat[0].size:,} points':28}{'ms':>10}{'ns a point':>12}{'against the CPU':>17}")
    for name, seconds, error in zip(solvers, best(*solvers.values()), errors, strict=True):
        each, difference = 1e9 * seconds / error.size, np.abs(error / errors[0] - 1).max()
        print(f"{name:28}{1e3 * seconds:10.2f}{each:12.1f}{difference:17.1e}", flush=True)
    for lanes in (1, 2, 4, 8, 16) if HAS_CARD else ():
        with mock.patch.object(cuda, "lanes_for", lambda *_, lanes=lanes: lanes):
            print(f"{f'error alone, {lanes} lanes':28}{1e3 * best(solvers['kernel, error alone'])[0]:10.2f}")


def time_family(name: str) -> bool:
    """Print a family's row, and say whether the kernel gave the CPU's numbers and statuses."""
    what, fixed, side = FAMILIES[name]

    def job(side: int, **how: Any) -> Callable[[], xr.Dataset]:
        return lambda: sweep(what, broken(side) if name == "broken" else plane(side) | fixed, **how)

    began, found = time.perf_counter(), job(10, kernel=True)()
    first, expected = time.perf_counter() - began, job(10, kernel=False, devices=CPU)()
    # A broken point takes many steps, whose number and last residual depend on rounding.
    names, close = (BROKEN_FIELDS, 1e-6) if name == "broken" else (list(expected), 1e-10)
    ours, theirs = (data[names].to_dataarray().values.astype(float) for data in (found, expected))
    agrees = found.attrs["route"] == "kernel" and np.allclose(ours, theirs, close, 1e-12, equal_nan=True)
    with np.errstate(invalid="ignore"):
        difference = np.nanmax(np.abs(ours - theirs) / (0.01 + np.abs(theirs)))
    row = f"{name:14}{found.attrs['route']:>8}{first:15.1f}{difference:17.1e}"
    for points in (10, side) if HAS_CARD else ():
        kernel, tiles = best(job(points, kernel=True), job(points, kernel=False))
        row += f"   {points**2:,} points: {1e3 * kernel:.2f} ms, tiles {tiles / kernel:.1f} times that"
    print(row, flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", help=f"from {', '.join(FAMILIES)}; the default is all")
    parser.add_argument("--host-only", action="store_true", help="measure only the host's share")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.families if name not in FAMILIES]:
        parser.error(f"there is no family {unknown[0]}")

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
        agreed = []
        if not arguments.host_only:
            # First, and with nothing on the disk, so that these are true first calls.
            print(f"{'family':14}{'route':>8}{'first call, s':>15}{'against the CPU':>17}")
            agreed = [time_family(name) for name in arguments.families or FAMILIES]
            for sides in [(100, 40, 10), (1000, 400, 10)][: 1 + HAS_CARD]:
                time_gibbs(sides)
            print()
        time_the_host()
    return int(not all(agreed))


if __name__ == "__main__":
    raise SystemExit(main())
