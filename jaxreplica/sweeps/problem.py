"""What a sweep computes, apart from how and where."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreplica._backend.staleness import generation
from jaxreplica.models import Model
from jaxreplica.models.model import validate
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.solver import Solution, Solver
from jaxreplica.solver.regimes import is_light
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import solve_point
from jaxreplica.solver.states import BRANCHES
from jaxreplica.sweeps.families import FromParameters, make_family
from jaxreplica.sweeps.grid import Grid


class Source(NamedTuple):
    """Where some consecutive leaves of a point's inputs come from.

    Attributes:
        keywords: Those that the leaves depend on.
        leaves: From their values at some points, and the number of those, to the leaves there.
        traces: Whether that runs JAX, and so should be asked for few different numbers of points.
    """

    keywords: tuple[str, ...]
    leaves: Callable[[dict[str, np.ndarray], int], list[np.ndarray]]
    traces: bool = False


@dataclass(frozen=True)
class PointSolver:
    """The solve of one point, from the leaves of its inputs. It holds no number, and equal ones share a program.

    Attributes:
        build: The family's way from a point's pytree to its model.
        structure: The structure of the pair of that pytree and α.
        leaves: The shape and type of each leaf, at one point.
        sources: How many of the leaves each source gives.
        branch: As for `solve`.
        solver: As for `solve`.
        generation: That of the user's code in it.
    """

    build: Callable[[Any], Model]
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    sources: tuple[int, ...]
    branch: str
    solver: Solver
    generation: int

    @property
    def is_preset(self) -> bool:
        """Whether the model has no part of a user's."""
        return isinstance(self.build, FromParameters)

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


@functools.lru_cache(maxsize=32)
def has_light_points(solve: PointSolver) -> bool:
    """Whether a point takes a few single integrals, and so about as long as the bookkeeping around them."""

    def judge(leaves: list[jax.Array]) -> None:
        verdict.append(is_light(solve.build(jax.tree.unflatten(solve.structure, leaves)[0])))

    verdict: list[bool] = []
    jax.eval_shape(judge, list(solve.leaves))
    return verdict[0]


class Problem:
    """Everything that decides a sweep's results. It can be pickled, and is then checked and prepared anew."""

    def __init__(
        self,
        what: str | Model | Callable[..., Model],
        grid: Grid,
        branch: str,
        solver: Solver,
        fields: Iterable[str] = FIELD_TYPES,
    ) -> None:
        if branch not in BRANCHES:
            raise unknown_name("branch", branch, BRANCHES)
        self.what, self.grid, self.branch, self.solver = what, grid, branch, solver
        self.fields = tuple(fields)
        self.family = make_family(what, grid)

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.what, self.grid, self.branch, self.solver, self.fields)

    @property
    def sources(self) -> list[Source]:
        """Each of a preset's numbers has its own. The leaves of any other model share one."""

        def column(keyword: str) -> Source:
            return Source((keyword,), lambda values, _: [values[keyword]])

        def build(values: dict[str, np.ndarray], count: int) -> list[np.ndarray]:
            return jax.tree.leaves(self.family.prepare({"alpha": np.zeros(count)} | values))

        if isinstance(self.what, str):
            return [column(keyword) for keyword in (*sorted(self.family.keywords), "alpha")]
        return [Source(self.family.keywords, build, traces=not isinstance(self.what, Model)), column("alpha")]

    @functools.cached_property
    def point_solver(self) -> PointSolver:
        """The function to compile."""
        values = self.grid.take(np.zeros(1, int))
        first = jax.tree.map(lambda leaf: leaf[0], (self.family.prepare(values), values["alpha"]))
        leaves, structure = jax.tree.flatten(first)
        shapes, build = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves), self.family.build
        if isinstance(self.what, str):
            return PointSolver(build, structure, shapes, (1,) * len(leaves), self.branch, self.solver, 0)
        validate(build(first[0]))
        return PointSolver(build, structure, shapes, (len(leaves) - 1, 1), self.branch, self.solver, generation())
