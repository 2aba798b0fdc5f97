"""What a device does for one point of a grid: look up its parameters and its start, solve, and give the fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreplica._backend.control import loop
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.solver.solving import PLACE_SIZE, names_regime
from jaxreplica.sweeps import warm_starts
from jaxreplica.sweeps.problem import PointSolver, has_light_points

_FARTHEST_ROOT = 0.1


@dataclass(frozen=True)
class GridSolver:
    """The `Rows` of a sweep: some fields of a point's solution, and then its place.

    Its tables are the *cursor*, those of the warm starts, and one for each leaf of the point's inputs. The cursor has
    the number of the chunk's first point, and then a divisor, a first row and a period for each source of leaves.
    Point n reads row (n // divisor − first) % period of the tables of that source.
    """

    solve: PointSolver
    fields: tuple[str, ...]

    @property
    def name(self) -> str | None:
        """A user's parts cannot be put in words."""
        return repr(self) if self.solve.is_preset else None

    @property
    def results(self) -> list[np.dtype]:
        return [*(FIELD_TYPES[name] for name in self.fields), *[np.dtype(np.float64)] * PLACE_SIZE]

    @property
    def point_bytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.solve.leaves)

    @property
    def is_light(self) -> bool:
        return has_light_points(self.solve)

    @property
    def scans(self) -> bool:
        return not self.solve.is_preset

    def tables(self, chunk: int) -> list[jax.ShapeDtypeStruct]:
        cursor = jax.ShapeDtypeStruct((1 + 3 * len(self.solve.sources),), np.int64)
        leaves = (jax.ShapeDtypeStruct((chunk, *leaf.shape), leaf.dtype) for leaf in self.solve.leaves)
        return [cursor, *warm_starts.TABLES, *leaves]

    def __call__(self, position: jax.Array, *tables: jax.Array) -> Sequence[jax.Array]:
        cursor, lengths, stencils, places, *columns = tables
        point, rows = cursor[0] + position, []
        for count, (divisor, first, period) in zip(self.solve.sources, cursor[1:].reshape(-1, 3), strict=True):
            rows += [lax.rem(lax.div(point, divisor) - first, period)] * count
        leaves = [lax.dynamic_index_in_dim(*pair, keepdims=False) for pair in zip(columns, rows, strict=True)]

        def attempt(state: tuple) -> tuple:
            hint = state[1]
            solution, place = self.solve(leaves, hint)
            assert place is not None
            # A root far from its neighbours' may be another than the point's own start leads to.
            again = names_regime(hint[0], jnp.rint(hint[0])) & ~jnp.all(jnp.abs(place - hint) < _FARTHEST_ROOT)
            found = [*(getattr(solution, name) for name in self.fields), *place]
            return again, jnp.full_like(hint, jnp.nan), jnp.stack([one.astype(jnp.float64) for one in found])

        state = (
            jnp.asarray(True),
            warm_starts.start_at(point, lengths, stencils, places),
            jnp.zeros(len(self.results)),
        )
        found = loop(lambda state: state[0], attempt, state)[2]
        return [one.astype(kind) for one, kind in zip(found, self.results, strict=True)]
