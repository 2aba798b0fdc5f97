"""A hash of what a sweep's model computes, which is the same in every process."""

from typing import Any

import jax
import numpy as np

from jaxreplica._backend.staleness import Hasher, digest
from jaxreplica.sweeps.problem import Problem
from jaxreplica.sweeps.runner import Runner, Settings

_PROBES = 16


def model_fingerprint(problem: Problem) -> str:
    """A preset's name, or a hash of the way from a point's keywords to its solution."""
    if isinstance(problem.what, str):
        return problem.what
    solve_point, hasher = problem.point_solver, Hasher()
    parts = [
        hasher.program(_trace_preparation(problem), [digest(name) for name in sorted(problem.grid.numbers)], 0),
        hasher.program(jax.make_jaxpr(solve_point)(list(solve_point.leaves)), [], 0),
    ]
    if hasher.calls_python:
        # What a callback does cannot be seen in the program, only in its results.
        runner = Runner(Problem(problem.what, problem.grid, problem.branch, problem.solver), Settings())
        for point in np.linspace(0, problem.grid.size - 1, _PROBES).astype(int):
            parts.append([f"{runner(range(point, point + 1))['generalization_error'][0]:.7e}".encode()])
    return digest(parts).hex()


def _trace_preparation(problem: Problem) -> Any:
    def prepare(values: dict[str, Any]) -> list[Any]:
        # In a sweep only the keywords are tracers, so a function is free to branch on its other arrays.
        with jax.ensure_compile_time_eval():
            return jax.tree.leaves(problem.family.prepare(values))

    return jax.make_jaxpr(prepare)(problem.grid.take(np.zeros(1, int)))
