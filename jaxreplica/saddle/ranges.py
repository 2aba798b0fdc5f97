"""The declared ranges of order parameters, and the coordinates that stretch each range over the real line."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, PyTree

from jaxreplica.numerics.arguments import unknown_name

_NAMED = {"real": (-math.inf, math.inf), "positive": (0.0, math.inf), "unit": (0.0, 1.0)}


class Box(NamedTuple):
    """The open interval of each entry of a flat point. Either end may be infinite.

    An entry's coordinate is the logarithm of its distance from a single end, its log odds between two ends, or its
    asinh if it has none.
    """

    low: Array
    high: Array

    def holds(self, point: Array) -> Array:
        """Whether every entry is strictly inside."""
        return jnp.all((self.low < point) & (point < self.high))

    def _by_kind(self, between: Array, above: Array, below: Array, free: Array) -> Array:
        floored, capped = jnp.isfinite(self.low), jnp.isfinite(self.high)
        return jnp.where(floored, jnp.where(capped, between, above), jnp.where(capped, below, free))

    def place(self, point: Array) -> Array:
        """The coordinates of a point."""
        above, below = jnp.log(point - self.low), -jnp.log(self.high - point)
        return self._by_kind(above + below, above, below, jnp.arcsinh(point))

    def point(self, place: Array) -> tuple[Array, Array]:
        """The point with these coordinates, and the slope of each entry in its own."""
        rising, falling = jnp.exp(place), jnp.exp(-place)
        width = self.high - self.low
        width = jnp.where(jnp.isfinite(width), width, 1.0)  # an infinite one would give reverse mode 0 · ∞
        from_low, from_high = width / (1 + falling), width / (1 + rising)
        between = jnp.where(place < 0, self.low + from_low, self.high - from_high)
        return (
            self._by_kind(between, self.low + rising, self.high - falling, jnp.sinh(place)),
            self._by_kind(from_low / (1 + rising), rising, falling, jnp.cosh(place)),
        )


def _is_end(end: Any) -> bool:
    return isinstance(end, int | float | np.number | np.ndarray | jax.Array)


def _interval(declared: Any) -> tuple[Any, Any] | None:
    """The two ends, or None if `declared` is not a single range."""
    if declared is None or isinstance(declared, str):
        if (word := "real" if declared is None else declared) not in _NAMED:
            raise unknown_name("range", word, list(_NAMED))
        return _NAMED[word]
    if isinstance(declared, tuple | list) and len(declared) == 2:
        low, high = declared
        if all(end is None or _is_end(end) for end in declared):
            return -math.inf if low is None else low, math.inf if high is None else high
    return None


def _children(tree: PyTree) -> dict[Any, PyTree]:
    """The subtrees one level down, by name or position. A leaf has none."""
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in found if path}


def _ends(declared: Any, part: PyTree, name: str) -> Iterator[tuple[str, Any, Any, Any]]:
    """The name, value and two ends of each leaf of `part`."""
    interval, children = _interval(declared), _children(part)
    if not jax.tree.leaves(part):
        return
    if interval is not None and not children:
        yield name, part, *interval
        return
    given = _children(declared) if interval is None else dict.fromkeys(children, declared)
    if not children or not given or (isinstance(declared, tuple | list) and len(given) != len(children)):
        raise ValueError(
            f"the range of {name} is {declared!r:.60}, but must be 'positive', 'unit', 'real', a pair (low, high), "
            "or a pytree of these that matches the order parameters"
        )
    if unknown := [key for key in given if key not in children]:
        raise unknown_name("order parameter", unknown[0], list(children))
    for key, child in children.items():
        yield from _ends(given.get(key), child, f"{name}.{key}")


def make_box(ranges: Any, initial: PyTree, *, checked: bool = True) -> Box:
    """The ranges of the flattened point. If `checked`, whatever is concrete must lie inside."""
    lows, highs = [], []
    for name, *numbers in _ends(ranges, initial, "initial"):
        shape = np.shape(numbers[0])
        traced = any(isinstance(number, Tracer) for number in numbers)
        try:
            value, low, high = ((jnp if traced else np).broadcast_to(number, shape).ravel() for number in numbers)
        except ValueError as error:
            raise ValueError(f"the ends of the range of {name} do not broadcast to its shape {shape}") from error
        for i in () if traced or not checked else np.flatnonzero(~((low < value) & (value < high))):
            raise ValueError(f"{name} holds {value[i]}, but must lie strictly inside its range ({low[i]}, {high[i]})")
        lows.append(low)
        highs.append(high)
    return Box(*(jnp.concatenate(ends, dtype=jnp.float64) for ends in (lows, highs)))
