"""Time a point of every family of models, and a gradient, beside a point of Gibbs learning.

All have `rsb=0` but `equilibrium`, which has the default on a grid with no broken point, and `broken`. A first call
is given less the time of a later one, with an empty cache on disk, and then in a new process that finds it filled.

Usage: python benchmarks/families.py [NAME ...]
"""

import multiprocessing
import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import jaxreplica
from jaxreplica import RSB, Model, Potential, SignTeacher, preset

ROUNDS = 3
OPTIONS = jaxreplica.SweepOptions(progress=False)


def hyperbola(stability: jax.Array) -> jax.Array:
    return jnp.sqrt(1 + stability**2) - stability


def own(function: Callable = hyperbola, **settings: object) -> Callable[..., Model]:
    """Models that learn with a smooth potential, written as a user would."""
    rule = Potential(function, **settings)
    return lambda label_noise: Model(teacher=SignTeacher(label_noise=label_noise), rule=rule, ansatz=RSB(0))


def swept(what: object, side: int, **fixed: object) -> Callable[[], int]:
    """A job that sweeps side × side values of α and label noise, and returns their number."""
    axes = {"alpha": np.geomspace(0.1, 100, side), "label_noise": np.linspace(0.01, 0.25, side)}
    axes |= ({"rsb": 0} if isinstance(what, str) else {}) | fixed

    def job() -> int:
        data = jaxreplica.sweep(what, options=OPTIONS, **axes)
        if failed := int((~data["converged"]).sum()):
            raise RuntimeError(f"{failed} points of {what} failed")
        return data["converged"].size

    return job


def broken(side: int) -> dict[str, object]:
    """The keywords of side × side points of Gibbs learning, at all of which replica symmetry is broken."""
    return {
        "alpha": np.geomspace(5, 100, side),
        "label_noise": np.linspace(0.1, 0.25, side),
        "temperature": 0.1,
        "rsb": "full",
    }


def mapped(transform: Callable) -> Callable[[], int]:
    """A job that applies a transformed `solve` to 16,384 points of (α, T, label noise), 64 at a time."""

    def error(point: jax.Array) -> jax.Array:
        model = preset("gibbs", temperature=point[1], label_noise=point[2], rsb=0)
        return jaxreplica.solve(model, point[0]).generalization_error

    grid = np.meshgrid(np.geomspace(0.1, 100, 64), np.linspace(0.1, 1, 32), np.linspace(0, 0.25, 8), indexing="ij")
    points = jnp.stack([axis.ravel() for axis in grid], axis=1)
    program = jax.jit(lambda points: jax.lax.map(transform(error), points, batch_size=64))
    return lambda: len(jax.tree.leaves(jax.block_until_ready(program(points)))[0])


JOBS = {
    "gibbs": lambda: swept("gibbs", 200, temperature=0.3),
    "equilibrium": lambda: swept("gibbs", 200, temperature=1.0, rsb="full"),
    "broken": lambda: swept("gibbs", 10, **broken(10)),
    "ground-state": lambda: swept("perceptron", 200),
    "logistic": lambda: swept("logistic", 200),
    "own-cold": lambda: swept(own(), 200),
    "own-softplus": lambda: swept(own(lambda stability: jax.nn.softplus(-stability)), 200),
    "own-warm": lambda: swept(own(temperature=0.3), 100),
    "ising": lambda: swept("gibbs", 100, weights="ising", temperature=0.3),
    "wedge": lambda: swept("gibbs", 100, wedge=0.5, temperature=0.3),
    "ridge": lambda: swept("logistic", 200, ridge=0.01),
    "solve": lambda: mapped(lambda error: error),
    "gradient": lambda: mapped(jax.value_and_grad),
}


def started(name: str) -> tuple[Callable[[], int], int, float]:
    """A family's job, its number of points, and the seconds that it took to build it and to run it once."""
    began = timeit.default_timer()
    job = JOBS[name]()
    return job, job(), timeit.default_timer() - began


def first_call(name: str) -> float:
    job, _, seconds = started(name)
    return seconds - timeit.timeit(job, number=1)


def main() -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"{'family':20}{'first call, s':>14}{'next process':>14}{'µs a point':>12}{'over Gibbs':>12}")
    gibbs = JOBS["gibbs"]()
    for name in sys.argv[1:] or JOBS:
        job, count, first = started(name)
        # Taking turns exposes both to the same drift of the machine.
        counts = count, gibbs()
        seconds = np.min([[timeit.timeit(one, number=1) for one in (job, gibbs)] for _ in range(ROUNDS)], axis=0)
        each, unit = seconds / counts
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            later = other.submit(first_call, name).result()
        print(f"{name:20}{first - seconds[0]:14.1f}{later:14.1f}{1e6 * each:12.1f}{each / unit:12.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        main()
