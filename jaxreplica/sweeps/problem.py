"""What a sweep computes, apart from how and where."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreplica.models import Model
from jaxreplica.solver import Solution, Solver, solve
from jaxreplica.sweeps.families import make_family
from jaxreplica.sweeps.grid import Grid


@dataclass(frozen=True)
class PointSolver:
    """The solve of one point, from the leaves of its inputs. It holds no number, and equal ones share a program.

    Attributes:
        build: The family's way from a point's pytree to its model.
        structure: The structure of the pair of that pytree and α.
        leaves: The shape and type of each leaf, at one point.
        branch: As for `solve`.
        solver: As for `solve`.
    """

    build: Callable[[Any], Model]
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    branch: str
    solver: Solver

    def __call__(self, leaves: list[jax.Array]) -> Solution:
        prepared, alpha = jax.tree.unflatten(self.structure, leaves)
        return solve(self.build(prepared), alpha, branch=self.branch, solver=self.solver)


class Problem:
    """Everything that decides a sweep's results. It can be pickled, and is then checked and prepared anew."""

    def __init__(self, what: str | Model | Callable[..., Model], grid: Grid, branch: str, solver: Solver) -> None:
        self.what, self.grid, self.branch, self.solver = what, grid, branch, solver
        self.family = make_family(what, grid)

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.what, self.grid, self.branch, self.solver)

    def inputs(self, points: np.ndarray) -> tuple[Any, np.ndarray]:
        """The family's pytree, and α, at the points with these numbers."""
        values = self.grid.take(points)
        return self.family.prepare(values), values["alpha"]

    @functools.cached_property
    def point_solver(self) -> PointSolver:
        """The function to compile."""
        leaves, structure = jax.tree.flatten(self.inputs(np.zeros(1, int)))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in leaves)
        return PointSolver(self.family.build, structure, shapes, self.branch, self.solver)
