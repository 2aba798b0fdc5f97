"""Descent with any optax optimiser, on an objective that is compiled once and may fail."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from tqdm import tqdm

if TYPE_CHECKING:
    import optax

ValueAndGradient = Callable[[PyTree], tuple[Array, PyTree]]

_PATIENCE = 10
_HALVINGS = 12


class Descent(NamedTuple):
    """The start and every accepted step, their values, and why they ended: "settled", "step limit" or "blocked"."""

    points: list[PyTree]
    values: np.ndarray
    ending: str


class _Objective:
    """Remembers its last point, and is infinite wherever the value or the gradient is not finite."""

    def __init__(self, compute: ValueAndGradient) -> None:
        self._compute, self.failures = compute, 0
        self._last: tuple[bytes, float, PyTree] | None = None

    def __call__(self, point: PyTree) -> tuple[float, PyTree]:
        key = _flat(point).tobytes()
        if self._last is None or self._last[0] != key:
            value, gradient = self._compute(point)
            if not (math.isfinite(value) and np.isfinite(_flat(gradient)).all()):
                value, gradient = math.inf, jax.tree.map(jnp.zeros_like, point)
                self.failures += 1
            self._last = key, float(value), gradient
        return self._last[1:]


def _flat(tree: PyTree) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@functools.cache
def _lbfgs() -> "optax.GradientTransformation":
    """`optax.lbfgs`, with all but its line search compiled: run step by step, it would cost more than the solves."""
    import optax

    precondition = optax.scale_by_lbfgs(memory_size=30)
    compiled = jax.jit(precondition.update)

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        with jax.disable_jit(False):
            return compiled(updates, state, params)

    return optax.chain(
        optax.GradientTransformation(precondition.init, update),
        optax.scale(-1.0),
        optax.scale_by_zoom_linesearch(max_linesearch_steps=15, initial_guess_strategy="one"),
    )


def descend(
    compute: ValueAndGradient,
    start: PyTree,
    optimizer: "optax.GradientTransformation | None",
    *,
    steps: int,
    tolerance: float,
    progress: bool = False,
) -> Descent:
    """Minimise an objective. A step that lands where it fails is halved until it does not.

    Args:
        compute: Gives the value and the gradient, or NaN. It only sees concrete points, some under `disable_jit`.
        start: A pytree of arrays. If the objective fails there, the descent is blocked at an infinite value.
        optimizer: By default L-BFGS. It sees the objective divided by its size at the start.
        steps: The most updates.
        tolerance: The descent has settled once ten steps change the value by less than this share of it.
        progress: Whether to show a bar on a terminal.
    """
    import optax

    objective = _Objective(compute)
    points, values = [start], [objective(start)[0]]
    if values[0] == math.inf:
        return Descent(points, np.array(values), "blocked")
    size = abs(values[0]) or 1.0

    def scaled(point: PyTree) -> tuple[Array, PyTree]:
        value, gradient = objective(point)
        return jnp.float64(value / size), jax.tree.map(lambda slope: slope / size, gradient)

    @jax.custom_jvp
    def value_fn(point: PyTree) -> Array:
        return scaled(point)[0]

    @value_fn.defjvp
    def _value_jvp(primals: tuple[PyTree], tangents: tuple[PyTree]) -> tuple[Array, Array]:
        value, gradient = scaled(*primals)
        return value, sum(map(jnp.vdot, jax.tree.leaves(gradient), jax.tree.leaves(tangents)), jnp.float64(0))

    optimizer = optax.with_extra_args_support(_lbfgs() if optimizer is None else optimizer)
    state, ending = optimizer.init(start), "step limit"
    with tqdm(total=steps, unit="step", leave=False, disable=None if progress else True) as bar:
        for _ in range(steps):
            (value, gradient), failures = scaled(points[-1]), objective.failures
            # A compiled line search would compile the solver again inside its loop, once for each call in it.
            with jax.disable_jit():
                update, state = optimizer.update(
                    gradient, state, points[-1], value=value, grad=gradient, value_fn=value_fn
                )
            for _ in range(_HALVINGS):
                point = optax.apply_updates(points[-1], update)
                if objective(point)[0] < math.inf:
                    break
                update = jax.tree.map(lambda change: change / 2, update)
            else:
                ending = "blocked"
                break
            points.append(point)
            values.append(objective(point)[0])
            bar.set_postfix_str(f"best {min(values):.7g}", refresh=False)
            bar.update()
            recent = values[-_PATIENCE - 1 :]
            if len(recent) > _PATIENCE and max(recent) - min(recent) < tolerance * abs(values[-1]):
                ending = "settled" if objective.failures == failures else "blocked"
                break
    return Descent(points, np.array(values), ending)
