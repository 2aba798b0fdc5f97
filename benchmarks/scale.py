"""Time a streamed sweep of Gibbs learning with `rsb=0`, and record its peak memory, from 1e5 to 1e7 points.

Usage: python benchmarks/scale.py [--points 1e5 1e6 1e7] [--folder FOLDER]

It runs on the devices that JAX finds, so it is also the benchmark for a GPU. Each size gets a process of its own.
The largest store takes about 1 GB, and is deleted at the end.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

import jaxreplica
from jaxreplica.cli.tables import summarize

COLUMNS = ("points", "CPU µs", "wall µs", "peak MB", "store MB", "difference")
CHECKED_POINTS = 20


def axes_of(points: float) -> dict[str, np.ndarray]:
    """The same ranges at every size, so that the points are equally hard."""
    side = round((points / 10) ** 0.5)
    return {
        "alpha": np.geomspace(0.1, 100, side),
        "temperature": np.linspace(0.1, 1, side),
        "label_noise": np.linspace(0, 0.25, 10),
    }


def measure(points: float, folder: str | None) -> tuple[str, list[float]]:
    """The devices, and one row of the table."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        store = Path(scratch) / "timed.zarr"
        jaxreplica.sweep(
            "gibbs", rsb=0, **axes_of(10), options=jaxreplica.SweepOptions(store=store.with_stem("compiled"))
        )
        cpu, wall = time.process_time(), time.perf_counter()
        data = jaxreplica.sweep("gibbs", rsb=0, **axes_of(points), options=jaxreplica.SweepOptions(store=store))
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        summary, failed = summarize(data)
        if failed:
            raise RuntimeError(summary)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        stored = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

        # Some of the stored points again, on a CPU and with no store: on a GPU this checks the device.
        random = np.random.default_rng(0)
        some = data.isel(
            {dim: ("point", random.integers(size, size=CHECKED_POINTS)) for dim, size in data.sizes.items()}
        )
        options = jaxreplica.SweepOptions(devices=jax.devices("cpu")[:1])
        again = jaxreplica.sweep("gibbs", rsb=0, **{dim: some[dim] for dim in data.sizes}, options=options)
        difference = float(abs(some["generalization_error"] / again["generalization_error"] - 1).max())

    size = data["status"].size
    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    return devices, [size, 1e6 * cpu / size, 1e6 * wall / size, peak / 1e6, stored / 1e6, difference]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=float, nargs="+", default=[1e5, 1e6, 1e7], help="the sizes of the grids")
    parser.add_argument("--folder", help="where to put the stores (default: the temporary folder)")
    arguments = parser.parse_args()
    print("Times are for one point, after compilation, with the writing of the store.")
    print(*(f"{name:>12}" for name in COLUMNS))
    for points in arguments.points:
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as fresh:
            devices, row = fresh.submit(measure, points, arguments.folder).result()
        forms = (",", ".2f", ".2f", ".0f", ".0f", ".1e")
        print(*(f"{value:12{form}}" for value, form in zip(row, forms, strict=True)), flush=True)
    print(f"JAX {jax.__version__} on {devices}")


if __name__ == "__main__":
    main()
