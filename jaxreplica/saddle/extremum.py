"""`extremize`: one stationary point of a free energy that is written as one function, with its derivatives."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxreplica._backend.progress import waiting
from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica._backend.traced import constants_of, run_with
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.numerics.averages import Refinement
from jaxreplica.numerics.guards import freeze, freeze_unless, undefined_slope
from jaxreplica.numerics.quadrature import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.damped import Damped, askew, quadrature_at
from jaxreplica.saddle.hermite import hermite_twins, misses_a_bell
from jaxreplica.saddle.newton import REFINEMENT, Solver, implicit_root, iterate
from jaxreplica.saddle.ranges import Box, make_box

DEFAULT_SOLVER = Solver()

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
        self._twins, self._has_rule = hermite_twins(constants_of(self._program))
        self.refinable = self._has_rule | refinements[0].used

    def __call__(self, point: Array, quadrature: Quadrature) -> Array:
        """Every other level of refinement exchanges each Gauss–Hermite rule for its twin."""
        odd = jnp.round(jnp.log(quadrature.fineness) / math.log(REFINEMENT)) % 2 == 1
        replaced = {id(own): jnp.where(odd, twin, own) for own, twin in self._twins}
        return jnp.asarray(run_with(self._program, replaced, point, quadrature.fineness)[0])

    def misses_a_bell(self, box: Box, place: Array, solver: Solver) -> Array:
        """Whether a narrow feature lies between the nodes of a Gauss–Hermite rule and of its twin."""
        if not self._twins:
            return jnp.asarray(False)
        constants = constants_of(self._program)

        def misses_at(point: Array) -> Array:
            def shifted(shift: Array) -> Array:
                replaced = {id(own): twin for own, twin in hermite_twins(constants, shift)[0]}
                return jnp.asarray(run_with(self._program, replaced, point, np.float64(1.0))[0])

            frozen = freeze(eqx.filter_closure_convert(shifted, jnp.float64(0.0)))
            # A node on a bell overrates it.
            return misses_a_bell(frozen, 100 * solver.tolerance, jnp.asarray(self._has_rule))

        # One whose height is 0 at the point still adds to the gradient, and shows beside it.
        places = place + np.outer([0.0, 0.02], askew(place.size))
        return jnp.any(jax.lax.map(lambda place: misses_at(box.point(place)[0]), places))


class Extremum(eqx.Module):
    """A stationary point of a free energy. If it has not converged, `point` and `value` are NaN.

    Attributes:
        point: The order parameters, in a pytree like the initial one.
        value: The free energy there.
        negative_modes: How many eigenvalues of the Hessian are negative: 0 at a minimum. It is −1 after a failure.
        converged: Whether the status is `Status.CONVERGED`.
        status: A `Status`, as an integer.
        residual: The norm of the gradient before the last Newton step.
        iterations: How often the free energy was evaluated.
    """

    _: KW_ONLY
    point: PyTree
    value: Float[Array, ""]
    negative_modes: Int[Array, ""]
    converged: Bool[Array, ""]
    status: Int[Array, ""]
    residual: Float[Array, ""]
    iterations: Int[Array, ""]


class _Gradient(eqx.Module):
    energy: Energy

    def __call__(self, point: Array, quadrature: Quadrature) -> Array:
        return jax.grad(lambda point: self.energy(point, quadrature))(point)


def check_call(free_energy: FreeEnergy, solver: Solver) -> None:
    """Refuse arguments of the wrong kind."""
    require_double_precision()
    if not callable(free_energy):
        raise TypeError(f"free_energy must be a function of the order parameters, got {free_energy!r:.60}")
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a Solver, got {solver!r:.60}")


def value_at(free_energy: FreeEnergy, point: PyTree, args: tuple, keywords: dict[str, Any]) -> Any:
    """One plain call, by which `drop_if_stale` knows a free energy."""
    return free_energy(point, *args, **keywords)


@eqx.filter_jit
def locate(
    free_energy: FreeEnergy, initial: PyTree, box: Box, args: tuple, keywords: dict[str, Any], solver: Solver
) -> Extremum:
    """`extremize`, for checked arguments."""
    start, restore = ravel_pytree(initial)
    # As a pytree, the energy shows every number that it depends on, whether passed to it or closed over.
    flat = FlatEnergy(free_energy, initial, args, keywords, solver.nodes)
    energy = eqx.filter_closure_convert(flat.__call__, start, quadrature_at(0, solver))
    start, box = freeze((start, box))
    frozen, inside = freeze(energy), box.holds(start)

    def equations(place: Array, quadrature: Quadrature) -> tuple[Array, Array]:
        return jax.value_and_grad(lambda point: frozen(point, quadrature))(box.point(place)[0])[::-1]

    found = iterate(equations, box.place(start), solver, step=Damped(box, refinable=flat.refinable), wanted=inside)
    missed = (found.status == Status.CONVERGED) & flat.misses_a_bell(box, found.point, solver)
    found = found._replace(status=jnp.where(missed, jnp.int32(Status.INACCURATE_QUADRATURE), found.status))
    converged, quadrature = found.status == Status.CONVERGED, quadrature_at(found.level, solver)
    guarded = freeze_unless(converged, energy)
    point = implicit_root(_Gradient(guarded), box.point(found.point)[0], quadrature)
    results = jnp.where(converged, jnp.append(point, guarded(point, quadrature)), jnp.nan)
    results += undefined_slope(~converged, (energy, args), results.size)
    return Extremum(
        point=restore(results[:-1]),
        value=results[-1],
        negative_modes=found.memory.modes,
        converged=converged,
        status=jnp.where(inside, found.status, jnp.int32(Status.INVALID_PARAMETER)),
        residual=found.norm,
        iterations=found.iterations,
    )


def extremize(
    free_energy: FreeEnergy, initial: PyTree, *args: Any, ranges: Any = None, solver: Solver = DEFAULT_SOLVER
) -> Extremum:
    """The stationary point of `free_energy(point, *args)` that Newton's method reaches from `initial`.

    It may be a minimum, a maximum or a saddle. It lies strictly inside the ranges and its Hessian is regular:
    anything else gives a status and NaN. Like `solve`, this works under `jit`, `vmap`, `grad`, `jacfwd` and
    `hessian`, in `args` and in whatever the function closes over, and a point that fails affects no other.

    Args:
        free_energy: A pure JAX function that returns one number. The result is confirmed on finer panels for each
            Gaussian average in it, and on other nodes for each sum over `gauss_hermite`.
        initial: Where to start: a number, an array, or any pytree of them.
        *args: Passed on. Floats and arrays are traced; anything else is static.
        ranges: "positive", "unit" for (0, 1), "real", or a pair (low, high); or a pytree of these that matches
            `initial`. A dictionary may leave out the names that are real.
        solver: Tolerance, quadrature and limits. A tolerance above 1e-5 acts as 1e-5.

    Raises:
        ValueError: If the ranges do not match `initial`, or a concrete start is outside them. A traced one gives a
            status.
    """
    check_call(free_energy, solver)
    initial, args = order_parameters(initial), widen(args)
    drop_if_stale(value_at, free_energy, initial, args, {})
    with waiting("compiling and solving"):
        return locate(free_energy, initial, make_box(ranges, initial), args, {}, solver)
