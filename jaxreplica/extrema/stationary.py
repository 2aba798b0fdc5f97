"""`extremize`: one stationary point of a user's free energy, with its derivatives."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica.extrema.damped import find_stationary, quadrature_at
from jaxreplica.extrema.energy import Energy, FlatEnergy, FreeEnergy, order_parameters, widen
from jaxreplica.extrema.ranges import Box, make_box
from jaxreplica.models.parameters import require_double_precision
from jaxreplica.numerics.guards import freeze, freeze_unless, undefined_slope
from jaxreplica.numerics.quadrature import Quadrature
from jaxreplica.numerics.status import Status
from jaxreplica.saddle.newton import Solver, implicit_root

DEFAULT_SOLVER = Solver()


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
    found = find_stationary(freeze(energy), start, box, solver, refinable=flat.refinable)

    converged, quadrature = found.status == Status.CONVERGED, quadrature_at(found.level, solver)
    guarded = freeze_unless(converged, energy)
    point = implicit_root(_Gradient(guarded), box.point(found.place)[0], quadrature)
    results = jnp.where(converged, jnp.append(point, guarded(point, quadrature)), jnp.nan)
    results += undefined_slope(~converged, (energy, args), results.size)
    return Extremum(
        point=restore(results[:-1]),
        value=results[-1],
        negative_modes=found.negative_modes,
        converged=converged,
        status=found.status,
        residual=found.residual,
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
    return locate(free_energy, initial, make_box(ranges, initial), args, {}, solver)
