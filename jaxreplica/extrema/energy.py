"""A user's free energy as a function of one flat vector, with its first two derivatives."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxreplica._backend.traced import constants_of, run_with
from jaxreplica.extrema.hermite import hermite_twins
from jaxreplica.numerics.averages import Refinement
from jaxreplica.numerics.quadrature import Quadrature

REFINEMENT = 1.5
"""The ratio of the finenesses of two levels of quadrature."""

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
        refinable: Whether the quadrature has any effect. It may be traced.
    """

    def __init__(
        self, free_energy: FreeEnergy, like: PyTree, args: tuple, keywords: dict[str, Any], nodes: int
    ) -> None:
        flat, restore = ravel_pytree(like)
        refinements = []

        def energy(point: Array, fineness: Array) -> Array:
            # The search may pass through places where an average cannot be confirmed. Its result may not lie in one.
            refinements.append(Refinement(Quadrature(fineness, nodes), lenient=fineness <= 1))
            with refinements[0].in_force():
                value = free_energy(restore(point), *args, **keywords)
            if not eqx.is_array_like(value) or jnp.shape(value) != () or jnp.iscomplexobj(value):
                raise TypeError(
                    f"the free energy must return one real number, got {value!r:.60}; "
                    "for arrays of parameters use jax.vmap or sweep_extrema"
                )
            return jnp.asarray(value, jnp.float64)

        self._program = jax.make_jaxpr(energy)(flat, np.float64(1.0))
        self._twins, has_rule = hermite_twins(constants_of(self._program))
        self.refinable = has_rule | refinements[0].used

    def __call__(self, point: Array, quadrature: Quadrature) -> Array:
        """Every other level of refinement exchanges each Gauss–Hermite rule for its twin."""
        odd = jnp.round(jnp.log(quadrature.fineness) / math.log(REFINEMENT)) % 2 == 1
        replaced = {id(own): jnp.where(odd, twin, own) for own, twin in self._twins}
        return jnp.asarray(run_with(self._program, replaced, point, quadrature.fineness)[0])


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
