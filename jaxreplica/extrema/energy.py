"""A user's free energy as a function of one flat vector, with its first two derivatives."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxreplica.numerics.quadrature import DefaultQuadrature, Quadrature

FreeEnergy = Callable[..., Any]
Energy = Callable[[Array, Quadrature], Array]


def widen(tree: PyTree) -> PyTree:
    """The same pytree with every float in a float64 array, so that new values need no new compilation."""

    def convert(leaf: Any) -> Any:
        real = isinstance(leaf, float) or (eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating))
        return jnp.asarray(leaf, jnp.float64) if real else leaf

    return jax.tree.map(convert, tree)


def order_parameters(initial: PyTree) -> PyTree:
    """`initial` with float64 leaves. Concrete ones stay on the host, where they can be checked under `jit` too."""

    def convert(leaf: Any) -> Any:
        array = leaf if isinstance(leaf, Tracer) else np.asarray(leaf)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"initial must be a pytree of real numbers, but holds {leaf!r:.60}")
        return array.astype(np.float64)

    point = jax.tree.map(convert, initial)
    if not any(leaf.size for leaf in jax.tree.leaves(point)):
        raise ValueError(f"initial must hold at least one order parameter, got {initial!r:.60}")
    return point


class FlatEnergy:
    """The free energy of a flat point on a given quadrature, with its other arguments fixed.

    Attributes:
        refinable: Whether a call has used that quadrature.
    """

    def __init__(self, free_energy: FreeEnergy, like: PyTree, args: tuple, keywords: dict[str, Any]) -> None:
        restore = ravel_pytree(like)[1]
        self._function, self.refinable = lambda point: free_energy(restore(point), *args, **keywords), False

    def __call__(self, point: Array, quadrature: Quadrature) -> Array:
        default = DefaultQuadrature(quadrature)
        with default.in_force():
            value = self._function(point)
        self.refinable |= default.used
        if not eqx.is_array_like(value) or jnp.shape(value) != () or jnp.iscomplexobj(value):
            raise TypeError(
                f"the free energy must return one real number, got {value!r:.60}; "
                "for arrays of parameters use jax.vmap or sweep_extrema"
            )
        return jnp.asarray(value, jnp.float64)


def expand(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array, Array]:
    """The value, gradient and Hessian, in one pass."""

    def slope(point: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(point)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(point)
    return value, gradient, hessian


def curvatures(hessian: Array) -> Array:
    """Eigenvalues after rows and columns are scaled alike to size 1. That keeps their signs and removes the units."""

    def balance(_: Array, matrix: Array) -> Array:
        scale = 1 / jnp.sqrt(jnp.maximum(jnp.max(jnp.abs(matrix), axis=0), 1e-300))
        return matrix * scale * scale[:, None]

    return jnp.linalg.eigvalsh(jax.lax.fori_loop(0, 8, balance, jnp.where(jnp.isfinite(hessian), hessian, 0.0)))
