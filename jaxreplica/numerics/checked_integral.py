"""A Gaussian integral and its derivatives of any order, on panels that are shortened until their errors are small.

An integrand here is an array. Its first axis lists values, and each further axis is one differentiation: entry 0
along it is left as it is, and the others are the derivatives in one parameter each.

By Leibniz's rule, a derivative is the integral of the differentiated integrand, plus a term for every break: the jump
there, times the speed at which the break moves. The speed comes from the switch that vanishes at the break.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxreplica._backend.control import choose, loop
from jaxreplica._backend.switches import Switches
from jaxreplica._backend.traced import Traced
from jaxreplica.numerics.gauss_rules import standard_rule
from jaxreplica.numerics.kinks import Landmarks, Signs, jump_is_lost, nudge, trial_move
from jaxreplica.numerics.quadrature import REACH
from jaxreplica.numerics.special import ROOT_TWO_PI, normal_density

AIM = 1e-11
"""The error of one panel, as a share of the integral of the absolute value."""

_ALLOWED = 1e-8  # the same for the whole integral, beyond which it is NaN
_ROUNDING = 1e-13  # what is allowed on top: for a derivative as a share of its function, and outright for noise
_RELAXED = 0.05  # the share of the allowance that one panel of noise may take
_NOISY, _HOPELESS = 80, 1000  # how often an entry may hold the panels short between two edges
_HERMITE_SLACK = 100  # the estimate is of a whole sum, and of the coarser rule
_MOST_TURNS, _TURNS_A_LANDMARK = 5000, 8
_LEAST_JUMP = 1e-8  # as a share of the function beside it


@functools.cache
def _rule(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauss–Legendre points and weights on [0, 1], and three rules that give 0 for all polynomials of lower degree.

    Both ends are added with no weight. The null rules read them, so that a jump cannot hide beside one.
    """
    points, weights = np.polynomial.legendre.leggauss(nodes)
    points, roots = np.array([-1, *points, 1]), np.sqrt(np.array([weights[0], *weights, weights[0]]) / 2)
    basis = np.linalg.qr(roots[:, None] * np.polynomial.legendre.legvander(points, nodes + 1))[0]
    return (1 + points) / 2, np.array([0, *weights / 2, 0]), (roots[:, None] * basis[:, -3:]).T


class Sum(NamedTuple):
    """Integrals, those of the absolute values, and estimated errors."""

    value: Array
    size: Array
    error: Array


def inherited(amounts: Array, units: Sequence[Array]) -> Array:
    """What each derivative takes over from the functions that it is a derivative of, in its own units."""
    total = jnp.zeros_like(amounts)
    for axis, unit in enumerate(units, 1):
        parents = jax.lax.slice_in_dim(amounts + total, 0, 1, axis=axis)
        factors = jnp.expand_dims(unit, [other for other in range(amounts.ndim) if other != axis])
        total += jnp.where(factors > 0, parents * factors, 0.0)
    return total


class Plan(eqx.Module):
    """All that an integral needs beside its integrand. None of it carries derivatives.

    Attributes:
        landmarks: Those of the integrand. No panel crosses one.
        shift: If the integrand is given by its logarithm, what is taken off that.
        support: Outside of this the integrand need not be finite.
        aim: As `AIM`. At 0 nothing is integrated.
        lenient: Whether to return a sum that could not be confirmed, in place of NaN.
        edges: Those of the first panels, rising from one end of the range to the other.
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
        """Whether the integrand may be NaN or infinite at these points, if it has died away before."""
        return (jnp.abs(points) > REACH) | (points < self.support[0]) | (points > self.support[1])


class Problem(NamedTuple):
    """What to integrate, and how.

    Attributes:
        density: From one point to the integrand.
        units: For each differentiation, 0 and then the inverse sizes of the parameters.
    """

    density: Callable[[Array], Array]
    units: Sequence[Array]
    plan: Plan

    @property
    def edges(self) -> np.ndarray:
        return np.array(self.plan.edges)

    def tolerances(self, size: Array) -> tuple[Array, Array]:
        """The aim for one panel, and the allowance for the whole integral."""
        if (shift := self.plan.shift) is not None:  # the rounding error of a logarithm grows with its size
            size = size * (1 + 1e-6 * jnp.abs(shift)).reshape(-1, *[1] * len(self.units))
        floor = _ROUNDING * inherited(size, self.units)
        return self.plan.aim * size + _RELAXED * floor, _ALLOWED * size + floor + _ROUNDING


def _panel(problem: Problem, left: Array, right: Array, gaps: Array) -> Sum:
    """One panel. `gaps` are the lengths that are left out at its two ends, beside breaks."""
    standard, weights, null_rules = _rule(problem.plan.nodes)
    length = right - left
    points = jnp.where(standard < 1, left + length * standard, right)
    values = jax.vmap(problem.density, out_axes=-1)(points)
    dropped = ~jnp.isfinite(values) & problem.plan.excused(points)
    values = jnp.where(dropped, 0.0, values)

    mean, size, largest = values @ weights, jnp.abs(values) @ weights, jnp.max(jnp.abs(values), axis=-1)
    roughness = jnp.sum(jnp.abs(values @ null_rules.T), axis=-1)
    ends = jnp.stack([values[..., 0], values[..., -1]], axis=-1)
    outermost = jnp.stack([left <= problem.edges[0], right >= problem.edges[-1]])
    error = length * roughness + jnp.abs(ends - mean[..., None]) @ gaps + jnp.sum(jnp.abs(ends) * outermost, axis=-1)
    error += jnp.where(jnp.any(dropped, axis=-1), largest, 0.0)
    # A jump that no switch has shown would add to the derivatives as it moves, by an amount that is unknown.
    error += inherited(jnp.where(roughness > _LEAST_JUMP * largest, roughness, 0.0), problem.units)
    # The derivatives are those of the integral without the gaps, which move with their breaks.
    plain = np.zeros(mean.shape[1:], bool)
    plain.flat[0] = True
    return Sum(length * mean + jnp.where(plain, ends @ gaps, 0.0), length * size, error)


class _March(NamedTuple):
    left: Array
    length: Array
    behind: Array  # the gap that was left out before `left`
    wrapped: Array
    total: Sum
    promised: Array  # the greatest size of any panel that was tried
    efforts: Array
    turns: Array


def _advance(state: _March, problem: Problem) -> _March:
    marks = problem.plan.landmarks
    gaps = jnp.concatenate([jnp.where(marks.breaks, nudge(marks.places), 0.0), jnp.zeros(problem.edges.size)])
    stops = jnp.concatenate([marks.places, problem.edges]) - gaps
    ahead = jnp.where(stops + gaps > state.left, stops, jnp.inf)
    stop = jnp.min(ahead)
    beside = jnp.max(jnp.where(ahead == stop, gaps, 0.0))
    arrives = state.left + 1.1 * state.length >= stop
    right = jnp.where(arrives, jnp.maximum(stop, state.left), state.left + state.length)
    panel = _panel(problem, state.left, right, jnp.stack([state.behind, jnp.where(arrives, beside, 0.0)]))

    promised = jnp.fmax(state.promised, panel.size)
    aim, allowance = problem.tolerances(jnp.maximum(state.total.size, promised))
    aim = jnp.where(state.efforts < _NOISY, aim, _RELAXED * allowance)
    ratios = jnp.where((panel.error > 0) & (state.efforts < _HOPELESS), panel.error / aim, 0.0)
    ratios = jnp.where(jnp.isfinite(state.total.value + panel.value) & (ratios > 0), ratios, 0.0)
    worst, length = jnp.max(ratios), right - state.left
    accepted = (worst <= 1) | (length < nudge(right) / 2)
    factor = jnp.clip(0.8 * worst**-0.1, 0.25, jnp.where(accepted, 4.0, 0.6))

    passed = accepted & arrives
    wraps = passed & (right >= problem.edges[-1])
    efforts = state.efforts + (ratios > 0.01)
    # The far side of a gap is found from the landmark itself, so that it is the very point at which its jump is read.
    beyond = jnp.max(jnp.where(ahead == stop, jnp.concatenate([marks.places, problem.edges]) + gaps, -jnp.inf))
    return _March(
        left=jnp.where(wraps, problem.edges[0], jnp.where(passed, beyond, jnp.where(accepted, right, state.left))),
        length=jnp.where(passed, jnp.inf, jnp.maximum(length * factor, nudge(right) / 4)),
        behind=jnp.where(accepted, jnp.where(passed, beside, 0.0), state.behind),
        wrapped=state.wrapped | wraps,
        total=choose(accepted, jax.tree.map(jnp.add, state.total, panel), state.total),
        promised=promised,
        efforts=jnp.where(passed, jnp.where(efforts < _NOISY, 0, _NOISY), efforts),
        turns=state.turns + 1,
    )


def _snapped(total: Sum) -> Sum:
    """Sums that cancel are 0. An average around this one would take their rounding error for a very rough function."""
    return total._replace(value=jnp.where(jnp.abs(total.value) < 1e-15 * total.size, 0.0, total.value))


def integrate(problem: Problem, shape: tuple[int, ...]) -> Sum:
    """The sums over all panels, which are NaN if there are too many.

    They are laid from just left of the centre, and go round by way of the two ends. So the bulk comes first and sets
    the scale by which the tails are judged.
    """
    start, zeros = problem.edges[problem.edges.size // 2 - 1], jnp.zeros(shape)
    most = _MOST_TURNS + _TURNS_A_LANDMARK * problem.plan.landmarks.places.size

    def unfinished(state: _March) -> Array:
        return ~(state.wrapped & (state.left >= start)) & (problem.plan.aim > 0)

    state = _March(
        left=jnp.float64(start),
        length=jnp.float64(jnp.inf),
        behind=jnp.float64(0.0),
        wrapped=jnp.asarray(False),
        total=Sum(zeros, zeros, zeros),
        promised=zeros,
        efforts=jnp.zeros(shape, jnp.int32),
        turns=jnp.int32(0),
    )
    state = loop(lambda state: unfinished(state) & (state.turns < most), lambda state: _advance(state, problem), state)
    return _snapped(state.total._replace(value=jnp.where(unfinished(state), jnp.nan, state.total.value)))


def by_hermite(problem: Problem, nodes: int) -> tuple[Sum, Array]:
    """The sums of a Gaussian integral on 2·nodes + 1 points, and whether they can stand in for the panels.

    They can if the rule on `nodes` points agrees, and there is no landmark that both might have missed.
    """
    rules = [standard_rule("hermite", count) for count in (nodes, 2 * nodes + 1)]
    points, weights = map(np.concatenate, zip(*rules, strict=True))
    used = np.abs(points) < problem.edges[-1]
    fine = (np.arange(points.size) >= nodes)[used]
    points, weights = points[used], weights[used] * np.sqrt(2 * np.pi) * np.exp(points[used] ** 2 / 2)
    terms = jax.vmap(problem.density, out_axes=-1)(jnp.asarray(points)) * weights
    total = Sum(terms @ (1.0 * fine), jnp.abs(terms) @ (1.0 * fine), jnp.abs(terms @ np.where(fine, 1.0, -1.0)))
    agree = jnp.all(total.error <= _HERMITE_SLACK * problem.tolerances(total.size)[0])
    return _snapped(total), agree & (problem.plan.landmarks.places[0] == jnp.inf) & (problem.plan.aim > 0)


def is_confirmed(total: Sum, problem: Problem) -> Array:
    """Whether each error is within the allowance, and so are those of the functions that it is a derivative of."""
    failed = ~(total.error <= problem.tolerances(total.size)[1]) | ~problem.plan.landmarks.complete
    return ~failed & (inherited(jnp.where(failed, jnp.inf, 0.0), problem.units) == 0)


VALUES, BREAKS, STEPS, SUPPORT = range(4)
"""The outputs of a traced integrand. Breaks and steps are the guides that the user declared."""

_MOST_FORWARDS = 16
_SIDES = np.array([-1.0, 1.0])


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
        hard, soft, _ = Signs.of(Switches(self.function.replay, every=True), t)
        return jnp.append(hard, self.function.output(BREAKS, t)), jnp.append(soft, self.function.output(STEPS, t))

    def switches(self, t: Array) -> Array:
        return self.guides(t)[0]

    def _speed(self, place: Array) -> tuple[Array, Array]:
        """The derivatives of a break's place, and how far those of another break at the same place differ."""
        flat, at = self._lowered()

        def both_sides(inputs: Array) -> tuple[Array]:
            return (jax.vmap(at(inputs[:-1]).switches)(inputs[-1] + nudge(place) * _SIDES),)

        inputs = jnp.append(flat, place)
        jacobian, (values,) = _with_jacobian(both_sides, inputs, jax.eval_shape(both_sides, inputs)[0].size)
        # A switch may itself bend here, or jump across 0 because an earlier one has changed sign.
        steeper = jnp.abs(jacobian[1, :, -1]) >= jnp.abs(jacobian[0, :, -1])
        rows = jnp.where(steeper[:, None], jacobian[1], jacobian[0])
        vanishes = jnp.max(jnp.abs(values), axis=0) < 1e5 * nudge(place) * jnp.abs(rows[:, -1])
        active = vanishes & (jnp.sign(values[0]) != jnp.sign(values[1])) & jnp.all(jnp.isfinite(rows), axis=1)
        speeds = -jnp.where(active[:, None], rows[:, :-1], 0.0) / jnp.where(active, rows[:, -1], 1.0)[:, None]
        speed = speeds[jnp.argmax(active)]
        found = np.arange(active.size) < active.size - self.function.size(BREAKS)
        spread = jnp.max(jnp.where((active & found)[:, None], jnp.abs(speeds - speed), 0.0), axis=0)
        return speed, jnp.where(jnp.any(active), spread, self.units()[-1][1:])

    def _strays(self, place: Array, plan: Plan) -> Array:
        """For each entry before the last differentiation, whether its jump leaves this place as the parameters move."""
        still, points = jax.lax.stop_gradient((self, place + 20 * nudge(place) * _SIDES))
        flat, at = still._lowered()

        def sides(flat: Array) -> Array:
            values = jax.vmap(lambda t: at(flat).density(t, plan), out_axes=-1)(points)
            return values / (jnp.max(jnp.abs(values), axis=-1, keepdims=True) + 1e-300)

        return jump_is_lost(*jax.vmap(sides)(jnp.stack([flat, trial_move(flat)])))

    def boundary(self, place: Array, plan: Plan) -> _Boundary:
        flat, at = self._lowered()
        lower = at(flat)
        sides = place + nudge(place) * _SIDES
        values = jax.vmap(lambda t: lower.density(t, plan), out_axes=-1)(sides)
        values = jnp.where(~jnp.isfinite(values) & plan.excused(sides), 0.0, values)
        jump, before = values[..., 0] - values[..., 1], _Boundary(jnp.zeros(lower.shape), jnp.zeros(lower.shape))
        direct = jnp.zeros((*lower.shape, flat.size))
        if lower.orders:
            inputs = jnp.append(flat, place)
            jacobian, before = _with_jacobian(lambda x: at(x[:-1]).boundary(x[-1], plan), inputs, jump.size)
            direct, jump = jacobian[..., :-1], jump + jacobian[..., -1]
        speed, spread = self._speed(place)
        if self.function.size(BREAKS):  # a fixed place may be right for these parameters alone
            strays = self._strays(place, plan) & jnp.all(speed == 0)
            spread += jnp.where(strays[..., None], self.units()[-1][1:], 0.0)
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
    problem = Problem(lambda t: integrand.density(t, plan), integrand.units(), plan)
    if plan.hermite is None:
        total = integrate(problem, integrand.shape)
    else:
        total, enough = by_hermite(problem, plan.hermite)
        rest = problem._replace(plan=dataclasses.replace(plan, aim=plan.aim * ~enough))
        total = choose(enough, total, integrate(rest, integrand.shape))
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
