"""Print a hash of each preset's symmetric solve and of its gradient, with its errors and Newton steps.

Usage: python benchmarks/digests.py [PRESET ...]

Equal hashes before and after a change, on one version of JAX, show that it altered no arithmetic. A solve's hash does
not see a custom derivative rule, and the gradient's does.
"""

import sys
from collections.abc import Callable

import jax
import numpy as np

from jaxreplica import preset, solve
from jaxreplica._backend.staleness import Hasher, digest
from jaxreplica.models import PRESETS

ALPHA = np.array([0.5, 3.0, 50.0])


def hash_of(function: Callable[[jax.Array], object]) -> str:
    return digest(Hasher().program(jax.make_jaxpr(function)(1.0), [], 0)).hex()[:12]


def line(name: str) -> str:
    model = preset(name, **({"rsb": 0} if "rsb" in PRESETS[name].parameters else {}))
    solution = solve(model, ALPHA)
    hashes = hash_of(lambda x: solve(model, x)), hash_of(jax.grad(lambda x: solve(model, x).generalization_error))
    errors = " ".join(f"{error:.12e}" for error in solution.generalization_error)
    return f"{name:18} {' '.join(hashes)} {errors} {solution.iterations}"


if __name__ == "__main__":
    for name in sys.argv[1:] or PRESETS:
        print(line(name), flush=True)
