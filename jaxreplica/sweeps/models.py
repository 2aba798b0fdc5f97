"""`sweep`: a model at every point of a grid."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jaxtyping import PyTree

from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.model import validate
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.results import named_arrays
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.solution import FIELD_TYPES
from jaxreplica.saddle.states import BRANCHES
from jaxreplica.solver.point import PLACE_SIZE, solve_point
from jaxreplica.sweeps.driver import DEFAULT_OPTIONS, SweepOptions, check_options, tabulate
from jaxreplica.sweeps.families import FromParameters, make_family
from jaxreplica.sweeps.grid import Grid, make_grid
from jaxreplica.sweeps.problem import AbstractProblem, AbstractTask, Source, chosen_fields
from jaxreplica.theory.regimes import ansatz_of


@dataclasses.dataclass(frozen=True)
class _Solve(AbstractTask):
    """`solve` at one point. Its inputs are a preset's numbers one by one, or else what a family prepares, and α."""

    build: Callable[[Any], Model]
    branch: str
    solver: Solver

    @property
    def is_ours(self) -> bool:
        return isinstance(self.build, FromParameters)

    def model(self, inputs: list[PyTree]) -> Model:
        return self.build(dict(ChainMap(*inputs[:-1])) if self.is_ours else inputs[0])

    def is_light(self, inputs: list[PyTree]) -> bool:
        return ansatz_of(model := self.model(inputs)).is_light(model)

    def __call__(self, inputs: list[PyTree], warm_start: Array | None) -> tuple[dict[str, Array], Array | None]:
        model, alpha = self.model(inputs), jnp.asarray(inputs[-1]["alpha"], jnp.float64)
        try:
            solution, own = solve_point(model, alpha, self.branch, self.solver, warm_start, derivatives=False)
        except jax.errors.UnexpectedTracerError as error:
            raise TypeError(
                "the model holds a swept number where JAX cannot find it: make it a field of your module, "
                "and give it to a custom_jvp function as an argument"
            ) from error
        return named_arrays(solution), own


class ModelProblem(AbstractProblem):
    """The solutions of a preset, a model, or the models that a function builds."""

    def __init__(
        self,
        what: str | Model | Callable[..., Model],
        grid: Grid,
        branch: str,
        solver: Solver,
        fields: Sequence[str] | None = None,
    ) -> None:
        if branch not in BRANCHES:
            raise unknown_name("branch", branch, BRANCHES)
        self._arguments, self.grid, self.solver = (what, grid, branch, solver, fields), grid, solver
        family = make_family(what, grid)
        self.task = task = _Solve(family.build, branch, solver)
        self.attributes, self.identity = family.attributes | {"branch": branch}, {"branch": branch}

        def prepare(values: dict[str, np.ndarray], count: int) -> PyTree:
            return family.prepare({"alpha": np.zeros(count)} | values)

        if task.is_ours:
            self.sources = [*map(Source.of, sorted(family.keywords)), Source.of("alpha")]
            self.fingerprint = family.attributes["preset"], False
        else:
            self.sources = [Source(family.keywords, prepare, traces=not isinstance(what, Model)), Source.of("alpha")]
            validate(family.build(jax.tree.map(lambda leaf: leaf[0], prepare(grid.take(np.zeros(1, int)), 1))))
        known = {name: jax.ShapeDtypeStruct((), kind) for name, kind in FIELD_TYPES.items()}
        if taken := [name for name in (*grid.sizes, *grid.coordinates) if name in known]:
            raise ValueError(f"{taken[0]} is a field of the solution, so it cannot name an axis; rename the axis")
        self.fields, self.start_size = chosen_fields(known, fields), PLACE_SIZE

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelProblem, self._arguments


def sweep(
    what: str | Model | Callable[..., Model], /, *, options: SweepOptions = DEFAULT_OPTIONS, **axes: Any
) -> xr.Dataset:
    """Solve a model at every point of a grid.

    The first sweep of a kind of model compiles it. New values and new grid sizes do not. The results are NumPy
    arrays: for gradients, use `solve`.

    Args:
        what: A preset's name; a model, whose only axis is `alpha`; or a function from keywords to a model. The
            function is given tracers, and is given `alpha` only if it has an argument of that name.
        options: Every setting that is not an axis.
        **axes: `alpha` and the parameters. A list or 1-D array is a dimension, a scalar is a scalar coordinate,
            and `DataArray`s broadcast by the names of their dimensions.

    Returns:
        A dataset with each field of a `Solution`, or those of `options.fields`, over the dimensions in the order
        given. A point that failed has NaN observables and says why in `status`. With a store, the fields are read
        from it as they are used.

    Raises:
        ValueError: A name is unknown, a value is out of range, the results cannot fit in memory, or the store
            holds something else.
        OSError: The store cannot be written, or the cluster is lost. What the store has finished is kept.
    """
    check_options(options)
    if isinstance(what, str | Model):
        for setting in dataclasses.fields(options):
            if setting.name in axes:
                raise ValueError(f"{setting.name} is not an axis; pass options=SweepOptions({setting.name}=...)")
    grid = make_grid(axes, fields=0)
    if "alpha" not in grid.numbers:
        raise ValueError("a sweep needs numbers for alpha, the examples per weight, such as alpha=[0.5, 1, 2]")
    PARAMETERS["alpha"].check(grid.numbers["alpha"].values)
    return tabulate(ModelProblem(what, grid, options.branch, options.solver, options.fields), options)
