"""Finding the Gauss–Hermite rules in a free energy, so that its sums can be repeated on other nodes.

A rule is a pair of plain arrays, which may have been made long before the free energy is traced. So it is known by its
values. Its twin is the rule with one node fewer, held in arrays of the same shape. The twin's nodes lie halfway between
the rule's, which gives its error the same size and the other sign. A bell that is narrow enough to pass between the
nodes of both is met by a third rule: the first one, shifted until a node lies on the bell.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array

from jaxreplica._backend.control import loop
from jaxreplica._backend.switches import Switches
from jaxreplica.numerics.gauss_rules import standard_rule
from jaxreplica.numerics.kinks import Signs, find_landmarks

_FEWEST_NODES = 3  # the rule of two is also the exact sum over a spin
_FEWEST_FITTED = 6  # any shorter array would pass for a shifted and stretched rule
_MOST_NODES, _LARGEST_ARRAY = 20_000, 2**22
_CLOSE = 1e-9
_SHIFTS = np.linspace(-0.77, 0.79, 16)  # in spacings of the central nodes; the outer ones lie further apart
_MOST_BELLS = 256


class _Form(NamedTuple):
    """Arrays that are `base` plus a polynomial in the nodes. `fit` takes the `trusted` entries to that."""

    trusted: np.ndarray
    base: np.ndarray
    fit: np.ndarray
    powers: np.ndarray

    def holds(self, rows: Any, xp: Any) -> Any:
        """Whether all rows have this form and are not constant."""
        rest = rows[..., self.trusted] - self.base
        close = xp.abs(rest - rest @ self.fit @ self.powers) <= _CLOSE * (1 + xp.abs(rest))
        return xp.all(close) & xp.any(rows != rows[..., :1])

    def moved(self, rows: Any, nodes: Any, base: Any) -> Any:
        """The rows' polynomials at other nodes, on another base."""
        coefficients = (rows[..., self.trusted] - self.base) @ self.fit
        return sum((coefficients[..., k, None] * nodes**k for k in range(len(self.powers))), base)


@functools.cache
def _forms(count: int) -> tuple[_Form, _Form]:
    """Those of the points and of the logarithms of the weights, for a bell of any centre and width."""
    points, weights = standard_rule("hermite", count)
    trusted = np.flatnonzero(weights > 1e-30)

    def form(base: np.ndarray, terms: int) -> _Form:
        powers = points[trusted] ** np.arange(terms * (count >= _FEWEST_FITTED))[:, None]
        return _Form(trusted, base[trusted], np.linalg.pinv(powers), powers)

    return form(points, 2), form(np.log(weights), 3)


def _twin_rule(count: int, shift: Array | None) -> tuple[Any, Any]:
    """Its points, and the logarithms of its weights."""
    if shift is None:
        points, weights = standard_rule("hermite", count - 1)
        return np.append(points, points[-1]), np.log(np.append(weights[:-1], [weights[-1] / 2] * 2))
    (points, weights), move = standard_rule("hermite", count), shift * math.pi / math.sqrt(count)
    return points + move, np.log(weights) - move * (points + move / 2)


def _contents(array: Any, axis: int) -> tuple[Any, Any, Any]:
    """Whether an array holds points along this axis, or logarithms of weights, or weights."""
    xp: Any = jnp if isinstance(array, jax.Array) else np
    with np.errstate(all="ignore"):
        rows, (points, log_weights) = xp.moveaxis(array, axis, -1), _forms(array.shape[axis])
        return points.holds(rows, xp), log_weights.holds(rows, xp), log_weights.holds(xp.log(rows), xp)


def _twin(array: Any, axis: int, contents: tuple[Any, Any, Any], shift: Array | None) -> Any:
    """The array on the twin's nodes along this axis."""
    xp: Any = jnp if isinstance(array, jax.Array) or shift is not None else np
    with np.errstate(all="ignore"):
        rows, (points, logs) = xp.moveaxis(array, axis, -1), _forms(array.shape[axis])
        nodes, shares = _twin_rule(array.shape[axis], shift)
        weights = xp.where(contents[2], xp.exp(logs.moved(xp.log(rows), nodes, shares)), rows)
        weights = xp.where(contents[1], logs.moved(rows, nodes, shares), weights)
        return xp.moveaxis(xp.where(contents[0], points.moved(rows, nodes, nodes), weights), -1, axis)


def _axes(constants: Sequence[Any]) -> Iterator[tuple[Any, Any, list[int]]]:
    """Each array of floats, its values without derivatives, and the axes along which it might hold a rule."""
    for own in {id(constant): constant for constant in constants}.values():
        if jnp.issubdtype(own.dtype, jnp.floating) and 0 < own.size <= _LARGEST_ARRAY:
            values = jax.lax.stop_gradient(own) if isinstance(own, Tracer) else np.asarray(own)
            yield own, values, [axis for axis, count in enumerate(own.shape) if _FEWEST_NODES <= count <= _MOST_NODES]


def hermite_twins(constants: Sequence[Any], shift: Array | None = None) -> tuple[list[tuple[Any, Array]], Any]:
    """The arrays that may belong to a rule, each with its twin, and whether one does. That may be traced.

    With a `shift`, the twin is the same rule, moved by so many spacings of its nodes.
    """
    arrays, seen = list(_axes([constant for constant in constants if hasattr(constant, "shape")])), {}
    for _, values, axes in arrays:
        for axis in axes:
            points, weights = seen.get(values.shape[axis], (False, False))
            is_points, is_log, is_weights = _contents(values, axis)
            seen[values.shape[axis]] = points | is_points, weights | is_log | is_weights
    whole = {count: points & weights for count, (points, weights) in seen.items()}
    possible = {count for count, flag in whole.items() if isinstance(flag, Tracer) or flag}

    twins = []
    for own, values, axes in arrays:
        twin = values
        for axis in (axis for axis in axes if own.shape[axis] in possible):
            flag, changed = whole[own.shape[axis]], _twin(twin, axis, _contents(values, axis), shift)
            twin = jnp.where(flag, changed, twin) if isinstance(flag, Tracer) else changed
        if twin is not values:
            twins.append((own, jnp.where(twin == values, own, twin).astype(own.dtype)))
    return twins, functools.reduce(lambda any_rule, count: any_rule | whole[count], possible, False)


def misses_a_bell(shifted: Callable[[Array], Array], tolerance: float, wanted: Array) -> Array:
    """Whether a sum, as a function of its rules' shift, changes where a node meets a narrow feature of its program."""
    switches = Switches(shifted)
    bells = find_landmarks(lambda shift: Signs.of(switches, shift), _SHIFTS, _MOST_BELLS, wanted)
    value = shifted(jnp.float64(0.0))

    def visit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        differs = jnp.abs(shifted(state[0]) - value) > tolerance * (1 + jnp.abs(value))
        return jnp.min(jnp.where(bells.places > state[0], bells.places, jnp.inf)), differs

    return loop(lambda state: (state[0] < jnp.inf) & ~state[1], visit, (bells.places[0], ~bells.complete))[1]
