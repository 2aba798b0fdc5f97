"""Finding the Gauss–Hermite rules in a free energy, so that its sums can be repeated on other nodes.

A rule is a pair of plain arrays, which may have been made long before the free energy is traced. So it is known by its
values. Its twin is the rule with one node fewer, held in arrays of the same shape. The twin's nodes lie halfway between
the rule's, which gives its error the same size and the other sign.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array

from jaxreplica.numerics.gauss_rules import standard_rule

_FEWEST_NODES = 3  # the rule of two is also the exact sum over a spin
_FEWEST_FITTED = 6  # any shorter array would pass for a shifted and stretched rule
_MOST_NODES, _LARGEST_ARRAY = 20_000, 2**22
_CLOSE = 1e-9


class _Form(NamedTuple):
    """Arrays that are `base` plus a polynomial in the nodes. `fit` takes the `trusted` entries to that."""

    trusted: np.ndarray
    base: np.ndarray
    fit: np.ndarray
    powers: np.ndarray
    twin_base: np.ndarray
    twin_powers: np.ndarray

    def match(self, rows: Any, xp: Any) -> tuple[Any, Any]:
        """Whether all rows have this form and are not constant, and their twins."""
        rest = rows[..., self.trusted] - self.base
        coefficients = rest @ self.fit
        close = xp.abs(rest - coefficients @ self.powers) <= _CLOSE * (1 + xp.abs(rest))
        varies = xp.any(rows != rows[..., :1])
        return xp.all(close) & varies, self.twin_base + coefficients @ self.twin_powers


@functools.cache
def _forms(count: int) -> tuple[_Form, _Form]:
    """Those of the points and of the logarithms of the weights, for a bell of any centre and width."""
    (points, weights), (others, shares) = standard_rule("hermite", count), standard_rule("hermite", count - 1)
    others, shares = np.append(others, others[-1]), np.append(shares[:-1], [shares[-1] / 2] * 2)
    trusted = np.flatnonzero(weights > 1e-30)

    def form(base: np.ndarray, twin_base: np.ndarray, terms: int) -> _Form:
        powers = [nodes ** np.arange(terms * (count >= _FEWEST_FITTED))[:, None] for nodes in (points[trusted], others)]
        return _Form(trusted, base[trusted], np.linalg.pinv(powers[0]), powers[0], twin_base, powers[1])

    with np.errstate(divide="ignore"):
        return form(points, others, 2), form(np.log(weights), np.log(shares), 3)


def _along(array: Any, axis: int) -> tuple[Any, Any, Any]:
    """Whether an array holds points along this axis, whether it holds weights or their logarithms, and its twin."""
    xp: Any = jnp if isinstance(array, jax.Array) else np
    rows, (points, log_weights) = xp.moveaxis(array, axis, -1), _forms(array.shape[axis])
    with np.errstate(all="ignore"):
        (is_points, twin), (is_log, logs) = points.match(rows, xp), log_weights.match(rows, xp)
        is_weights, weights = log_weights.match(xp.log(rows), xp)
        twin = xp.where(is_points, twin, xp.where(is_log, logs, xp.where(is_weights, xp.exp(weights), rows)))
    return is_points, is_log | is_weights, xp.moveaxis(twin, -1, axis)


def _axes(constants: Sequence[Any]) -> Iterator[tuple[Any, Any, list[int]]]:
    """Each array of floats, its values without derivatives, and the axes along which it might hold a rule."""
    for own in {id(constant): constant for constant in constants}.values():
        if jnp.issubdtype(own.dtype, jnp.floating) and 0 < own.size <= _LARGEST_ARRAY:
            values = jax.lax.stop_gradient(own) if isinstance(own, Tracer) else np.asarray(own)
            yield own, values, [axis for axis, count in enumerate(own.shape) if _FEWEST_NODES <= count <= _MOST_NODES]


def hermite_twins(constants: Sequence[Any]) -> tuple[list[tuple[Any, Array]], Any]:
    """The arrays that may belong to a rule, each with its twin, and whether one does. That may be traced."""
    arrays, seen = list(_axes([constant for constant in constants if hasattr(constant, "shape")])), {}
    for _, values, axes in arrays:
        for axis in axes:
            points, weights = seen.get(values.shape[axis], (False, False))
            is_points, is_weights, _ = _along(values, axis)
            seen[values.shape[axis]] = points | is_points, weights | is_weights
    whole = {count: points & weights for count, (points, weights) in seen.items()}
    possible = {count for count, flag in whole.items() if isinstance(flag, Tracer) or flag}

    twins = []
    for own, values, axes in arrays:
        twin = values
        for axis in (axis for axis in axes if own.shape[axis] in possible):
            flag, changed = whole[own.shape[axis]], _along(twin, axis)[2]
            twin = jnp.where(flag, changed, twin) if isinstance(flag, Tracer) else changed
        if twin is not values:
            twins.append((own, jnp.where(twin == values, own, twin).astype(own.dtype)))
    return twins, functools.reduce(lambda any_rule, count: any_rule | whole[count], possible, False)
