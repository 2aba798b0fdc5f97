"""Derivatives that are always taken forwards, above all those of a user's scalar function, held as a pytree.

Reverse mode turns the unused branch of `where(d < 1, (1 - d) ** 1.5, 0)` into NaN, and cannot pass a `while_loop`.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from jaxreplica._backend.staleness import Hasher, drop_if_stale
from jaxreplica._backend.traced import replayed
from jaxreplica.numerics.guards import freeze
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

    def __call__(self, *given: Array) -> Array:
        return eqx.combine(self.arrays, self.static)(*given)


def _key(function: Callable[..., Array], program: Any, numbers: Sequence[Any]) -> tuple[bytes, ...] | None:
    """What the program of `function(x, *numbers)` computes, or None if that cannot be hashed, as for a callback."""
    hasher = Hasher()
    key = tuple(hasher.program(program, [], 0))
    if "custom_" in str(program):  # custom derivative rules show only in derivatives

        def slopes(x: Array, *numbers: Array) -> Any:
            return with_slope(with_slope(with_slope(lambda x: function(x, *numbers))))(x)

        try:
            key += tuple(hasher.program(jax.make_jaxpr(slopes)(np.float64(0.0), *numbers), [], 0))
        except (NotImplementedError, TypeError, ValueError):
            return None
    return None if hasher.calls_python else key


@dataclasses.dataclass(frozen=True)
class _Snapshot:
    """A plain function as it computes now. Those that compute the same are equal, and so share compiled programs.

    Known by its identity alone, a function would keep its first trace after a variable that it reads had changed.
    """

    key: Any
    traced: Callable[..., Array] = dataclasses.field(compare=False)
    function: Callable[..., Array] = dataclasses.field(compare=False)
    numbers: tuple[Any, ...] = dataclasses.field(compare=False)

    @staticmethod
    def of(function: Callable[..., Array], *numbers: Any) -> "_Snapshot":
        """Of a function of x, and of further arrays like these."""
        program = jax.make_jaxpr(lambda *given: function(*given))(np.float64(0.0), *numbers)

        def traced(*given: Array) -> Array:
            return replayed(program)(*given)[0]

        key = _key(traced, program, numbers) or (function, *Hasher().program(program, [], 0))
        return _Snapshot(key, traced, function, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in numbers))

    def __call__(self, *given: Array) -> Array:
        return self.traced(*given)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Snapshot.of, (self.function, *self.numbers)


class _Closure(eqx.Module):
    """A function, with the arrays that it closes over as leaves."""

    numbers: list[Array]
    snapshot: _Snapshot = eqx.field(static=True)

    @staticmethod
    def of(converted: Any, *others: Any) -> "_Closure":
        arrays, rest = eqx.partition(converted, eqx.is_array)
        numbers, structure = jax.tree.flatten(arrays)

        def call(*given: Array) -> Array:
            return eqx.combine(structure.unflatten(given[1 + len(others) :]), rest)(*given[: 1 + len(others)])

        return _Closure(numbers, _Snapshot.of(call, *others, *numbers))

    def __call__(self, *given: Array) -> Array:
        return self.snapshot(*given, *self.numbers)


def _widen(leaf: Any) -> Any:
    return jnp.asarray(leaf, jnp.float64) if eqx.is_inexact_array(leaf) or isinstance(leaf, float) else leaf


def as_pytree(function: Callable[..., Any], *others: Any, what: str = "a potential") -> Callable[..., Array]:
    """A scalar function as a pytree with 64-bit leaves: a module's numbers, or the tracers that a closure holds.

    It may take further numbers, like these `others`.
    """
    plain = (
        function if jax.tree_util.treedef_is_leaf(jax.tree.structure(function)) and jax.tree.leaves(function) else None
    )
    if isinstance(function, eqx.Module | jax.tree_util.Partial):
        function = jax.tree.map(_widen, function)
    if not all(map(eqx.is_array, jax.tree.leaves(function))):
        function = _Split(*eqx.partition(function, eqx.is_array))
    own = {id(leaf) for leaf in jax.tree.leaves(function)}
    converted: Any = eqx.filter_closure_convert(lambda *x: function(*x), *map(jnp.float64, (0.0, *others)))  # pyright: ignore
    shape = converted.out_struct
    if getattr(shape, "size", 1 if isinstance(shape, int | float) else 0) != 1:
        raise ValueError(
            f"{what} must map {'its numbers' if others else 'one number'} to one number, but it gave {shape}"
        )
    hidden = [leaf for leaf in jax.tree.leaves(converted) if is_traced(leaf) and id(leaf) not in own]
    if hidden:
        return _Closure.of(converted, *others)
    if plain is not None:
        return _Closure([], _Snapshot.of(plain, *others))
    drop_stale_uses(function, *others)
    return function


def drop_stale_uses(function: Callable[..., Array], *others: Any) -> None:
    """Drop programs that hold an earlier state of a result of `as_pytree`. Only a module can have changed."""
    if not isinstance(function, _Closure):
        drop_if_stale(operator.call, function, np.float64(0.0), *others)


def is_traced(tree: Any) -> bool:
    """Whether any leaf's value is unknown until the program runs, or is being differentiated."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def values_of(tree: Any) -> Any:
    """The same pytree without tracers, or None if its values are not known yet. Under `grad` alone they are."""
    tree = freeze(tree) if is_traced(tree) else tree
    return None if is_traced(tree) else tree


def differentiate_forwards(function: Callable[..., PyTree], inputs: PyTree, *constants: PyTree) -> PyTree:
    """function(inputs, *constants), with derivatives of any order, in both modes, from its forward-mode Jacobian.

    Args:
        function: May contain a `while_loop`. It must close over nothing that is traced.
        inputs: A pytree of floating-point arrays.
        *constants: Pytrees of arrays, in which it is not differentiated.
    """
    flat, restore = ravel_pytree(inputs)

    def plain(flat: Array, *constants: PyTree) -> PyTree:
        return function(restore(flat), *constants)

    def jvp(primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
        jacobian, value = differentiate_forwards(jax.jacfwd(lambda *x: (plain(*x),) * 2, has_aux=True), *primals)
        return value, jax.tree.map(lambda rows: rows @ tangents[0], jacobian)

    wrapped = jax.custom_jvp(plain)
    wrapped.defjvp(jvp)
    return wrapped(flat, *constants)
