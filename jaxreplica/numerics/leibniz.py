"""Derivatives of a checked Gaussian integral, to any order, by Leibniz's rule.

Each is an integral of the differentiated integrand, with an error control of its own, plus a term for every break:
the jump there, times the speed at which the break moves. The speed comes from the switch that vanishes at the break.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxreplica._backend.control import choose, loop
from jaxreplica._backend.switches import Kind, Switches
from jaxreplica._backend.traced import Traced
from jaxreplica.numerics.error_control import Problem, Sum, by_hermite, integrate, is_confirmed
from jaxreplica.numerics.landmarks import Landmarks, gap
from jaxreplica.numerics.quadrature import REACH
from jaxreplica.numerics.special import ROOT_TWO_PI, normal_density

VALUES, BREAKS, STEPS, SUPPORT = range(4)
"""The outputs of a traced integrand. Breaks and steps are the guides that the user declared."""

_MOST_FORWARDS = 16
_SIDES = np.array([-1.0, 1.0])


class Plan(eqx.Module):
    """All that an integral needs beside its integrand. None of it carries derivatives.

    Attributes:
        landmarks: Those of the integrand.
        shift: If the integrand is given by its logarithm, what is taken off that.
        support: Outside of this the integrand need not be finite.
        aim: The error of one panel.
        lenient: Whether to return a sum that could not be confirmed, in place of NaN.
        edges: Those of the first panels.
        nodes: The points in a panel.
        hermite: Those of a Gauss–Hermite rule to try first, if any.
    """

    landmarks: Landmarks
    shift: Array | None
    support: Array
    aim: Array
    lenient: Array
    edges: tuple[float, ...] = eqx.field(static=True)
    nodes: int = eqx.field(static=True)
    hermite: int | None = eqx.field(static=True)

    def excused(self, points: Array) -> Array:
        return (jnp.abs(points) > REACH) | (points < self.support[0]) | (points > self.support[1])


def _with_jacobian(function: Callable[[Array], Any], inputs: Array, outputs: int) -> tuple[Array, Any]:
    """The Jacobian of a function's first result, and both results."""

    def twice(inputs: Array) -> tuple[Array, Any]:
        results = function(inputs)
        return results[0], results

    differentiate = jax.jacfwd if inputs.size <= max(_MOST_FORWARDS, outputs) else jax.jacrev
    return differentiate(twice, has_aux=True)(inputs)


def _beside(value: Array, derivatives: Array) -> Array:
    return jnp.concatenate([value[..., None], derivatives], axis=-1)


class _Boundary(NamedTuple):
    """What a break adds to an integral, and how uncertain that is."""

    term: Array
    error: Array


class Integrand(eqx.Module):
    """A traced function, and for each differentiation the places of the constants in which it is taken."""

    function: Traced
    orders: tuple[tuple[int, ...], ...] = eqx.field(static=True, default=())

    @property
    def shape(self) -> tuple[int, ...]:
        counts = (sum(jnp.size(self.function.constants[i]) for i in order) for order in self.orders)
        return (self.function.size(VALUES), *(1 + count for count in counts))

    def _lowered(self) -> tuple[Array, Callable[[Array], "Integrand"]]:
        """The parameters of the last differentiation, and the integrand before it as a function of them."""
        constants = self.function.constants
        flat, restore = ravel_pytree({i: constants[i] for i in self.orders[-1]})

        def at(flat: Array) -> Integrand:
            moved = restore(flat)
            function = dataclasses.replace(self.function, constants=[moved.get(i, c) for i, c in enumerate(constants)])
            return Integrand(function, self.orders[:-1])

        return flat, at

    def units(self) -> list[Array]:
        if not self.orders:
            return []
        flat, at = self._lowered()
        return [*at(flat).units(), jnp.append(0.0, 1 / jnp.clip(jnp.abs(flat), 1.0, 1e100))]

    def density(self, t: Array, plan: Plan) -> Array:
        if self.orders:
            flat, at = self._lowered()
            outputs = int(np.prod(self.shape[:-1]))
            jacobian, (value,) = _with_jacobian(lambda flat: (at(flat).density(t, plan),), flat, outputs)
            return _beside(value, jacobian)
        values = self.function.output(VALUES, t)
        if plan.shift is None:
            return values * normal_density(t)
        empty = values == -jnp.inf
        return jnp.where(empty, 0.0, jnp.exp(jnp.where(empty, 0.0, values - t * t / 2 - plan.shift)) / ROOT_TWO_PI)

    def guides(self, t: Array) -> tuple[Array, Array]:
        """What changes sign at a break, and the soft switches. In both, those that were declared come last."""
        found = Switches(self.function.replay, every=True)
        values, soft = found(found.numbers, t), found.kinds == Kind.SOFT
        hard = [values[found.kinds == Kind.SIGN], jnp.sin(jnp.pi * values[found.kinds == Kind.WHOLE])]
        slopes = [values[soft & ~found.powers], jnp.log(values[soft & found.powers])]
        breaks, steps = self.function.output(BREAKS, t), self.function.output(STEPS, t)
        return jnp.concatenate([*hard, breaks]), jnp.concatenate([*slopes, steps])

    def switches(self, t: Array) -> Array:
        return self.guides(t)[0]

    def _speed(self, place: Array) -> tuple[Array, Array]:
        """The derivatives of a break's place, and how far those of another break at the same place differ."""
        flat, at = self._lowered()

        def both_sides(inputs: Array) -> tuple[Array]:
            return (jax.vmap(at(inputs[:-1]).switches)(inputs[-1] + gap(place) * _SIDES),)

        inputs = jnp.append(flat, place)
        jacobian, (values,) = _with_jacobian(both_sides, inputs, jax.eval_shape(both_sides, inputs)[0].size)
        # A switch may itself bend here, or jump across 0 because an earlier one has changed sign.
        steeper = jnp.abs(jacobian[1, :, -1]) >= jnp.abs(jacobian[0, :, -1])
        rows = jnp.where(steeper[:, None], jacobian[1], jacobian[0])
        vanishes = jnp.max(jnp.abs(values), axis=0) < 1e5 * gap(place) * jnp.abs(rows[:, -1])
        active = vanishes & (jnp.sign(values[0]) != jnp.sign(values[1])) & jnp.all(jnp.isfinite(rows), axis=1)
        speeds = -jnp.where(active[:, None], rows[:, :-1], 0.0) / jnp.where(active, rows[:, -1], 1.0)[:, None]
        speed = speeds[jnp.argmax(active)]
        found = np.arange(active.size) < active.size - self.function.size(BREAKS)
        spread = jnp.max(jnp.where((active & found)[:, None], jnp.abs(speeds - speed), 0.0), axis=0)
        return speed, jnp.where(jnp.any(active), spread, self.units()[-1][1:])

    def boundary(self, place: Array, plan: Plan) -> _Boundary:
        flat, at = self._lowered()
        lower = at(flat)
        sides = place + gap(place) * _SIDES
        values = jax.vmap(lambda t: lower.density(t, plan), out_axes=-1)(sides)
        values = jnp.where(~jnp.isfinite(values) & plan.excused(sides), 0.0, values)
        jump, before = values[..., 0] - values[..., 1], _Boundary(jnp.zeros(lower.shape), jnp.zeros(lower.shape))
        direct = jnp.zeros((*lower.shape, flat.size))
        if lower.orders:
            inputs = jnp.append(flat, place)
            jacobian, before = _with_jacobian(lambda x: at(x[:-1]).boundary(x[-1], plan), inputs, jump.size)
            direct, jump = jacobian[..., :-1], jump + jacobian[..., -1]
        speed, spread = self._speed(place)
        error = before.error[..., None] * self.units()[-1][1:] + jnp.abs(jump)[..., None] * spread
        return _Boundary(
            _beside(before.term, direct + jump[..., None] * speed), jax.lax.stop_gradient(_beside(before.error, error))
        )


def _add_boundaries(total: Sum, integrand: Integrand, plan: Plan) -> Sum:
    places = jnp.where(plan.landmarks.breaks, plan.landmarks.places, jnp.inf)

    def advance(state: tuple[Array, Sum]) -> tuple[Array, Sum]:
        place, total = state
        term, error = integrand.boundary(place, plan)
        kept = jnp.isfinite(term + error) | (jnp.abs(place) <= REACH)
        added = Sum(
            *(old + jnp.where(kept, new, 0.0) for old, new in zip(total, (term, abs(term), error), strict=True))
        )
        return jnp.min(jnp.where(places > place, places, jnp.inf)), added

    return loop(lambda state: state[0] < jnp.inf, advance, (jnp.min(places), total))[1]


@eqx.filter_custom_jvp
def checked_integral(integrand: Integrand, plan: Plan) -> Array:
    """∫Dt of the integrand. An entry whose error may be too large is NaN."""
    slack = jnp.ones(integrand.shape[0]) if plan.shift is None else 1 + 1e-6 * jnp.abs(plan.shift)
    problem = Problem(
        density=lambda t: integrand.density(t, plan),
        excused=plan.excused,
        units=integrand.units(),
        edges=np.array(plan.edges),
        landmarks=plan.landmarks,
        nodes=plan.nodes,
        aim=plan.aim,
        slack=slack,  # the rounding error of a logarithm grows with its size
    )
    if plan.hermite is None:
        total = integrate(problem, integrand.shape)
    else:
        total, enough = by_hermite(problem, plan.hermite)
        total = choose(enough, total, integrate(problem._replace(aim=problem.aim * ~enough), integrand.shape))
    if integrand.orders and jax.eval_shape(integrand.switches, jnp.float64(0.0)).size:
        total = _add_boundaries(total, integrand, plan)
    return jnp.where(plan.lenient | is_confirmed(total, problem), total.value, jnp.nan)


@checked_integral.def_jvp
def _checked_integral_jvp(primals: tuple[Integrand, Plan], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    # Reverse mode cannot pass a loop of dynamic length, so the whole Jacobian is integrated and then applied.
    integrand, plan = primals
    changes = {i: change for i, change in enumerate(tangents[0].function.constants) if change is not None}
    if not changes:
        value = checked_integral(integrand, plan)
        return value, jnp.zeros_like(value)
    both = checked_integral(Integrand(integrand.function, (*integrand.orders, tuple(changes))), plan)
    return both[..., 0], both[..., 1:] @ ravel_pytree(changes)[0]
