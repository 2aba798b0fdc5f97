"""A user's scalar function as an elementwise pytree whose derivatives are always taken forwards.

Reverse mode turns the unused branch of `where(d < 1, (1 - d) ** 1.5, 0)` into NaN. Forward mode does not.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, ArrayLike

from jaxreplica.numerics.digests import Hasher
from jaxreplica.numerics.price import slope, with_slope


class Elementwise(eqx.Module):
    """The derivative of a given order of a scalar function, which must be a pytree, applied to every entry."""

    function: Callable[[Array], Array]
    order: int = eqx.field(static=True, default=0)

    def __call__(self, x: ArrayLike) -> Array:
        return _apply(self, jnp.asarray(x, jnp.float64))

    @property
    def derivative(self) -> "Elementwise":
        """The next derivative."""
        return Elementwise(self.function, self.order + 1)


@eqx.filter_jit
def _evaluate(elementwise: Elementwise, x: Array) -> Array:
    def scalar(x: Array) -> Array:
        return jnp.asarray(elementwise.function(x), jnp.float64).reshape(())

    function: Callable[[Array], Array] = scalar
    for _ in range(elementwise.order):
        function = slope(function)
    return jax.vmap(function)(x.ravel()).reshape(x.shape)


@eqx.filter_custom_jvp
def _apply(elementwise: Elementwise, x: Array) -> Array:
    return _evaluate(elementwise, x)


@_apply.def_jvp
def _apply_jvp(primals: tuple[Elementwise, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    (elementwise, x), (moved, change) = primals, tangents
    terms = [] if change is None else [elementwise.derivative(x) * change]
    if jax.tree.leaves(moved):
        terms.append(eqx.filter_jvp(lambda part: _evaluate(part, x), (elementwise,), (moved,))[1])
    terms = [term for term in terms if term is not None] or [jnp.zeros_like(x)]
    return _apply(elementwise, x), functools.reduce(jnp.add, terms)


class _Split(eqx.Module):
    """A function whose parts that are not arrays, such as a network's activation, are kept out of the leaves."""

    arrays: Any
    static: Any = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        return eqx.combine(self.arrays, self.static)(x)


def _hash_of_slopes(function: Callable[[Array], Array], hasher: Hasher) -> list[bytes] | None:
    """Hashes of the first three derivatives, in which custom rules show. None if they cannot be traced."""
    try:
        program = jax.make_jaxpr(with_slope(with_slope(with_slope(function))))(np.float64(0.0))
    except (NotImplementedError, TypeError, ValueError):
        return None
    return hasher.program(program, [], 0)


@dataclasses.dataclass(frozen=True)
class _Snapshot:
    """A plain function as it computes now. Those that compute the same are equal, and so share compiled programs.

    Known by its identity alone, a function would keep its first trace after a variable that it reads had changed.
    """

    key: Any
    traced: Callable[[Array], Array] = dataclasses.field(compare=False)
    function: Callable[[Array], Array] = dataclasses.field(compare=False)

    @staticmethod
    def of(function: Callable[[Array], Array]) -> "_Snapshot":
        hasher, program = Hasher(), jax.make_jaxpr(lambda x: function(x))(np.float64(0.0))

        def traced(x: Array) -> Array:
            return jaxpr_as_fun(program)(x)[0]

        value = hasher.program(program, [], 0)
        slopes = _hash_of_slopes(traced, hasher) if "custom_" in str(program) else []
        # What a callback does cannot be hashed.
        key = (*value, function) if hasher.calls_python or slopes is None else (*value, *slopes)
        return _Snapshot(key, traced, function)

    def __call__(self, x: Array) -> Array:
        return self.traced(x)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Snapshot.of, (self.function,)


def _widen(leaf: Any) -> Any:
    return jnp.asarray(leaf, jnp.float64) if eqx.is_inexact_array(leaf) or isinstance(leaf, float) else leaf


def as_pytree(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A scalar function as a pytree with 64-bit leaves: a module's numbers, or the tracers that a closure holds."""
    plain = (
        function if jax.tree_util.treedef_is_leaf(jax.tree.structure(function)) and jax.tree.leaves(function) else None
    )
    if isinstance(function, eqx.Module | jax.tree_util.Partial):
        function = jax.tree.map(_widen, function)
    if not all(map(eqx.is_array, jax.tree.leaves(function))):
        function = _Split(*eqx.partition(function, eqx.is_array))
    own = {id(leaf) for leaf in jax.tree.leaves(function)}
    converted: Any = eqx.filter_closure_convert(lambda x: function(x), jnp.float64(0.0))
    shape = converted.out_struct
    if getattr(shape, "size", 1 if isinstance(shape, int | float) else 0) != 1:
        raise ValueError(f"a potential must map one number to one number, but it gave {shape}")
    hidden = [leaf for leaf in jax.tree.leaves(converted) if is_traced(leaf) and id(leaf) not in own]
    if hidden:
        return converted
    return _Split(None, _Snapshot.of(plain)) if plain is not None else function


def is_traced(tree: Any) -> bool:
    """Whether any leaf's value is unknown until the program runs, or is being differentiated."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))
