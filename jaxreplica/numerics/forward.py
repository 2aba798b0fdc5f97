"""Reverse-mode derivatives for functions of a few numbers that have only forward-mode ones."""

from collections.abc import Callable

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree


def differentiate_forwards(function: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    """function(inputs), with derivatives of any order, in both modes, taken from its forward-mode Jacobian.

    Args:
        function: May contain a `while_loop`. It must close over nothing that is traced.
        inputs: A pytree of floating-point arrays.
    """
    flat, restore = ravel_pytree(inputs)

    def plain(flat: Array) -> PyTree:
        return function(restore(flat))

    def jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[PyTree, PyTree]:
        jacobian, value = differentiate_forwards(jax.jacfwd(lambda x: (plain(x),) * 2, has_aux=True), primals[0])
        return value, jax.tree.map(lambda rows: rows @ tangents[0], jacobian)

    wrapped = jax.custom_jvp(plain)
    wrapped.defjvp(jvp)
    return wrapped(flat)
