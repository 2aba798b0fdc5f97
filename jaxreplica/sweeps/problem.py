"""What a sweep computes, apart from how and where."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreplica._backend.staleness import generation
from jaxreplica.models import Model
from jaxreplica.models.admission import admit
from jaxreplica.models.parameters import unknown_name
from jaxreplica.solver import Solution, Solver
from jaxreplica.solver.regimes import is_light
from jaxreplica.solver.solving import solve_point
from jaxreplica.solver.states import BRANCHES
from jaxreplica.sweeps.families import FromParameters, make_family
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
        generation: That of the user's code in it.
    """

    build: Callable[[Any], Model]
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    branch: str
    solver: Solver
    generation: int

    @property
    def is_preset(self) -> bool:
        """Whether the model has no part of a user's."""
        return isinstance(self.build, FromParameters)

    @property
    def name(self) -> str | None:
        """Words that say all about a preset's solve. A user's parts cannot be put in words."""
        return repr(self) if self.is_preset else None

    def __call__(self, leaves: list[jax.Array], hint: jax.Array | None = None) -> tuple[Solution, jax.Array | None]:
        prepared, alpha = jax.tree.unflatten(self.structure, leaves)
        model, alpha = self.build(prepared), jnp.asarray(alpha, jnp.float64)
        try:
            return solve_point(model, alpha, self.branch, self.solver, hint, derivatives=False)
        except jax.errors.UnexpectedTracerError as error:
            raise TypeError(
                "the model holds a swept number where JAX cannot find it: make it a field of your module, "
                "and give it to a custom_jvp function as an argument"
            ) from error

    @property
    def point_bytes(self) -> int:
        """The size of one point's inputs."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves)

    @functools.cached_property
    def is_light(self) -> bool:
        """Whether a point takes a few single integrals, and so about as long as the bookkeeping around them."""

        def judge(leaves: list[jax.Array]) -> None:
            verdict.append(is_light(self.build(jax.tree.unflatten(self.structure, leaves)[0])))

        verdict: list[bool] = []
        jax.eval_shape(judge, list(self.leaves))
        return verdict[0]


class Problem:
    """Everything that decides a sweep's results. It can be pickled, and is then checked and prepared anew."""

    def __init__(self, what: str | Model | Callable[..., Model], grid: Grid, branch: str, solver: Solver) -> None:
        if branch not in BRANCHES:
            raise unknown_name("branch", branch, BRANCHES)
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
        first = jax.tree.map(lambda leaf: leaf[0], self.inputs(np.zeros(1, int)))
        leaves, structure = jax.tree.flatten(first)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        if isinstance(self.what, str):
            return PointSolver(self.family.build, structure, shapes, self.branch, self.solver, 0)
        admit(self.family.build(first[0]))
        return PointSolver(self.family.build, structure, shapes, self.branch, self.solver, generation())
