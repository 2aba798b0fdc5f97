"""An integral and its derivatives, on panels that are shortened until each one's estimated error is small.

An integrand here is an array. Its first axis lists values, and each further axis is one differentiation: entry 0
along it is left as it is, and the others are the derivatives in one parameter each.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica._backend.control import choose, loop
from jaxreplica.numerics.gauss_rules import standard_rule
from jaxreplica.numerics.landmarks import Landmarks, gap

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


class Problem(NamedTuple):
    """What to integrate.

    Attributes:
        density: From one point to the integrand.
        excused: From points to whether the integrand may be NaN or infinite there, if it has died away before.
        units: For each differentiation, 0 and then the inverse sizes of the parameters.
        edges: Rising, from one end of the range to the other. No panel crosses one.
        landmarks: Nor one of these.
        nodes: The points in a panel.
        aim: As `AIM`. At 0 nothing is integrated.
        slack: For each value, a factor on all tolerances.
    """

    density: Callable[[Array], Array]
    excused: Callable[[Array], Array]
    units: Sequence[Array]
    edges: np.ndarray
    landmarks: Landmarks
    nodes: int
    aim: Array
    slack: Array

    def tolerances(self, size: Array) -> tuple[Array, Array]:
        """The aim for one panel, and the allowance for the whole integral."""
        size = size * self.slack.reshape(-1, *[1] * len(self.units))
        floor = _ROUNDING * inherited(size, self.units)
        return self.aim * size + _RELAXED * floor, _ALLOWED * size + floor + _ROUNDING


def _panel(problem: Problem, left: Array, right: Array, gaps: Array) -> Sum:
    """One panel. `gaps` are the lengths that are left out at its two ends, beside breaks."""
    standard, weights, null_rules = _rule(problem.nodes)
    length = right - left
    points = jnp.where(standard < 1, left + length * standard, right)
    values = jax.vmap(problem.density, out_axes=-1)(points)
    dropped = ~jnp.isfinite(values) & problem.excused(points)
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
    marks = problem.landmarks
    gaps = jnp.concatenate([jnp.where(marks.breaks, gap(marks.places), 0.0), jnp.zeros(problem.edges.size)])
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
    accepted = (worst <= 1) | (length < gap(right) / 2)
    factor = jnp.clip(0.8 * worst**-0.1, 0.25, jnp.where(accepted, 4.0, 0.6))

    passed = accepted & arrives
    wraps = passed & (right >= problem.edges[-1])
    efforts = state.efforts + (ratios > 0.01)
    # The far side of a gap is found from the landmark itself, so that it is the very point at which its jump is read.
    beyond = jnp.max(jnp.where(ahead == stop, jnp.concatenate([marks.places, problem.edges]) + gaps, -jnp.inf))
    return _March(
        left=jnp.where(wraps, problem.edges[0], jnp.where(passed, beyond, jnp.where(accepted, right, state.left))),
        length=jnp.where(passed, jnp.inf, jnp.maximum(length * factor, gap(right) / 4)),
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
    most = _MOST_TURNS + _TURNS_A_LANDMARK * problem.landmarks.places.size

    def unfinished(state: _March) -> Array:
        return ~(state.wrapped & (state.left >= start)) & (problem.aim > 0)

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
    return _snapped(total), agree & (problem.landmarks.places[0] == jnp.inf) & (problem.aim > 0)


def is_confirmed(total: Sum, problem: Problem) -> Array:
    """Whether each error is within the allowance, and so are those of the functions that it is a derivative of."""
    failed = ~(total.error <= problem.tolerances(total.size)[1]) | ~problem.landmarks.complete
    return ~failed & (inherited(jnp.where(failed, jnp.inf, 0.0), problem.units) == 0)
