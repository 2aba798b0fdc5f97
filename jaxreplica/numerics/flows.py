"""The state of a system of differential equations at a time, with derivatives of any order.

Under `vmap` the points that share a system share one Diffrax solve. A derivative is the solution of the variational
equations, under the same control of the error. Differentiating the steps would leave it uncontrolled wherever the state
itself is at rest.
"""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxreplica.numerics.guards import Variation

_MOST_STEPS = 50_000
_MOST_TOGETHER = 1024  # each solve reads the times of all of its batch


class AbstractSystem(eqx.Module):
    """dy/dt = rate(t, y) for a vector y, from t = 0."""

    @abc.abstractmethod
    def start(self) -> Array:
        """y at t = 0."""

    @abc.abstractmethod
    def rate(self, time: Array, state: Array) -> Array:
        """dy/dt."""

    @property
    def stops(self) -> Array:
        """Times that no step may pass over, such as those at which the rate jumps. They must not move."""
        return jnp.zeros(0)


class _Variational(AbstractSystem):
    """A system's state, followed by its derivative in each number of the `varied` leaves."""

    system: AbstractSystem
    varied: tuple[int, ...] = eqx.field(static=True)

    def _along_each(self, function: Any, *rows: Array) -> Array:
        leaves, structure = jax.tree.flatten(self.system)
        numbers, restore = ravel_pytree({i: leaves[i] for i in self.varied})

        def moved(numbers: Array, *state: Array) -> Array:
            own = restore(numbers)
            return function(structure.unflatten([own.get(i, leaf) for i, leaf in enumerate(leaves)]), *state)

        def along(*changes: Array) -> tuple[Array, Array]:
            return jax.jvp(moved, (numbers, *(part[0] for part in rows)), changes)

        value, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(numbers.size), *(part[1:] for part in rows))
        return jnp.concatenate([value, slopes.ravel()])

    def start(self) -> Array:
        return self._along_each(lambda system: system.start())

    def rate(self, time: Array, state: Array) -> Array:
        leaves = jax.tree.leaves(self.system)
        rows = state.reshape(1 + sum(leaves[i].size for i in self.varied), -1)
        return self._along_each(lambda system, state: system.rate(time, state), rows)

    @property
    def stops(self) -> Array:
        return self.system.stops


def _path(system: AbstractSystem, times: Array, tolerance: Array) -> Array:
    """The states at rising times. Those that the solve did not reach are not finite."""
    import diffrax  # it is slow to import, and few models need it

    def norm(errors: Array) -> Array:
        return jnp.max(jnp.abs(errors))

    control: Any = diffrax.PIDController(
        rtol=tolerance, atol=tolerance / 100, norm=norm, dtmin=1e-40, force_dtmin=False
    )
    if system.stops.size:
        control = diffrax.ClipStepSizeController(control, jump_ts=system.stops)
    start = system.start()
    path = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, state, _: system.rate(time, state)),  # pyright: ignore
        diffrax.Dopri8(),
        t0=0.0,
        t1=times[-1],
        dt0=1e-2,
        y0=start,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=control,
        adjoint=diffrax.ForwardMode(),
        max_steps=_MOST_STEPS,
        throw=False,
    )
    return jnp.where(times[:, None] == 0, start, path.ys)  # pyright: ignore


def _states(rest: Any, numbers: Any, times: Array, tolerances: Array) -> Array:
    """Those of a batch of points, from one solve for each distinct system and tolerance among them."""
    rising = jnp.argsort(times)

    def solve_next(progress: tuple[Array, Array]) -> tuple[Array, Array]:
        pending, states = progress
        first = jnp.argmax(pending)
        group = pending
        for leaf in jax.tree.leaves((numbers, tolerances)):
            group &= jnp.all((leaf == leaf[first]).reshape(len(leaf), -1), axis=1)
        group = group.at[first].set(True)  # a NaN does not equal itself
        system = eqx.combine(jax.tree.map(lambda leaf: leaf[first], numbers), rest)
        found = _path(system, lax.cummax(jnp.where(group, times, 0.0)[rising]), tolerances[first])
        return pending & ~group, jnp.where(group[:, None], jnp.empty_like(found).at[rising].set(found), states)

    like = jax.eval_shape(lambda: eqx.combine(jax.tree.map(lambda leaf: leaf[0], numbers), rest).start())
    blank = tolerances > 0, jnp.full((times.size, like.size), jnp.nan)
    states = lax.while_loop(lambda progress: jnp.any(progress[0]), solve_next, blank)[1]
    return jnp.where(jnp.isfinite(states), states, jnp.nan)


@eqx.filter_jit
def _state(system: AbstractSystem, time: Array, tolerance: Array) -> Array:
    numbers, rest = eqx.partition(system, eqx.is_array)

    @jax.custom_batching.custom_vmap
    def batch(*points: Any) -> Array:
        return _states(rest, *points)

    def one(point: Any) -> Array:
        return batch(*jax.tree.map(lambda leaf: leaf[None], point))[0]

    @batch.def_vmap
    def merged(size: int, batched: Any, *points: Any) -> tuple[Array, bool]:
        def flat(leaf: Array, is_batched: bool) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(size * leaf.shape[1], *leaf.shape[2:])

        points = jax.tree.map(flat, points, tuple(batched))
        many = points[1].size > _MOST_TOGETHER
        states = lax.map(one, points, batch_size=_MOST_TOGETHER) if many else batch(*points)
        return states.reshape(size, -1, states.shape[-1]), True

    return one((numbers, time, tolerance))


@eqx.filter_custom_jvp
def flow(system: AbstractSystem, time: Array, tolerance: Array) -> Array:
    """The state at a time, or NaN if the solve does not get there.

    Args:
        system: A pytree, in whose arrays the state may be differentiated.
        time: Not negative.
        tolerance: The relative error of a step. At 0 nothing is solved.
    """
    return _state(system, time, tolerance)


@flow.def_jvp
def _flow_jvp(primals: tuple[AbstractSystem, Array, Array], tangents: tuple) -> tuple[Array, Array]:
    system, time, tolerance = primals
    if changes := Variation(system, tangents[0]).changes:
        direction = ravel_pytree(changes)[0]
        rows = flow(_Variational(system, tuple(sorted(changes))), time, tolerance).reshape(1 + direction.size, -1)
        state, change = rows[0], direction @ rows[1:]
    else:
        change = jnp.zeros_like(state := flow(*primals))
    return state, change if tangents[1] is None else change + system.rate(time, state) * tangents[1]
