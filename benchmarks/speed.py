"""Time a sweep of Gibbs learning beside a SciPy solver and a hand-tuned Numba kernel, on the same grid.

All three solve the replica-symmetric theory, which is `rsb=0`.

Usage: python benchmarks/speed.py
"""

import timeit

import by_numba
import by_scipy
import jax
import numpy as np

import jaxreplica

ALPHA, TEMPERATURE, LABEL_NOISE = np.geomspace(0.1, 100, 100), np.linspace(0.1, 1, 40), np.linspace(0, 0.25, 10)
ROUNDS = 5
# SciPy would need minutes for the whole grid, so it solves these curves of it.
SOME_TEMPERATURES, SOME_NOISES = [0, 20, 39], [0, 9]


def with_jaxreplica() -> np.ndarray:
    data = jaxreplica.sweep("gibbs", alpha=ALPHA, temperature=TEMPERATURE, label_noise=LABEL_NOISE, rsb=0)
    return data["generalization_error"].values


def with_numba() -> np.ndarray:
    grid = np.meshgrid(ALPHA, TEMPERATURE, LABEL_NOISE, indexing="ij")
    return by_numba.generalization_error(*(axis.ravel() for axis in grid)).reshape(grid[0].shape)


def with_scipy() -> np.ndarray:
    curves = [
        [by_scipy.generalization_error(ALPHA, TEMPERATURE[i], LABEL_NOISE[j]) for j in SOME_NOISES]
        for i in SOME_TEMPERATURES
    ]
    return np.moveaxis(np.array(curves), -1, 0)


def main() -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with rsb=0")
    jax.config.update("jax_enable_compilation_cache", False)  # so that this is a true first call
    print(f"first call, with compilation: {timeit.timeit(with_jaxreplica, number=1):.1f} s\n")
    solvers = {"jaxreplica": with_jaxreplica, "Numba": with_numba, "SciPy": with_scipy}
    results = {name: solver() for name, solver in solvers.items()}
    # Taking turns exposes all three to the same drift of the machine.
    seconds = np.min([[timeit.timeit(solver, number=1) for solver in solvers.values()] for _ in range(ROUNDS)], axis=0)
    each = seconds / [result.size for result in results.values()]

    print(f"{'solver':12}{'µs a point':>12}{'time over ours':>16}{'largest difference':>20}")
    for (name, result), time in zip(results.items(), each, strict=True):
        ours = results["jaxreplica"]
        ours = ours if ours.shape == result.shape else ours[:, SOME_TEMPERATURES][:, :, SOME_NOISES]
        print(f"{name:12}{1e6 * time:12.1f}{time / each[0]:16.2f}{np.abs(result / ours - 1).max():20.1e}")


if __name__ == "__main__":
    main()
