"""`extremize` finds stationary points of every signature, differentiates them, and calls nothing else converged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import ndtri

from jaxreplica import Solver, Status, extremize
from jaxreplica.numerics import gaussian_average


def saddle(point, a):
    """Stationary at x = √a, q = a/(1 + a) and w = (a, −2a), with one negative mode."""
    x, q, w = point["x"], point["q"], point["w"]
    return x + a / x + a * jnp.log(q) + jnp.log1p(-q) + jnp.sum((w - a * jnp.array([1, -2])) ** 2)


START = {"x": 1, "q": np.float32(0.5), "w": np.zeros(2)}
RANGES = {"x": "positive", "q": "unit"}


@pytest.mark.parametrize("a", [1e-6, 0.3, 2.0, 1e5])
def test_a_saddle_far_from_its_start(a):
    found = extremize(saddle, START, a, ranges=RANGES)
    assert found.converged and found.negative_modes == 1
    np.testing.assert_allclose([found.point["x"], found.point["q"]], [a**0.5, a / (1 + a)], rtol=1e-12)
    np.testing.assert_allclose(found.point["w"], [a, -2 * a], rtol=1e-12)
    np.testing.assert_allclose(found.value, 2 * a**0.5 - a * np.log1p(1 / a) - np.log1p(a), rtol=1e-10)


def test_every_kind_of_range_in_nested_containers():
    class Pair(NamedTuple):
        below: float
        between: np.ndarray

    def energy(point):
        (below, between), free = point
        return (
            jnp.log(3 - below)
            + below / 5
            + jnp.sum(jnp.log(between + 1) + jnp.log(jnp.array([2, 9]) - between))
            + free**2
        )

    ranges = (Pair((None, 3), (-1, np.array([2, 9]))), None)
    found = extremize(energy, (Pair(2.9, np.zeros(2)), 4.0), ranges=ranges)
    np.testing.assert_allclose(np.hstack(jax.tree.leaves(found.point)), [-2, 0.5, 4, 0], atol=1e-12)
    assert isinstance(found.point[0], Pair) and found.negative_modes == 3


# One program for many free energies of two unknowns: each case is a compilation saved.
HARD = {
    "overshoots undamped": (lambda x, y: jnp.sqrt(1e-4 + (x - 1) ** 2) - jnp.sqrt(1e-4 + (y + 3) ** 2), (1, -3)),
    "tiny units": (lambda x, y: 1e-30 * (jnp.cosh(x - 1) - jnp.cosh(y)), (1, 0)),
    "unlike units": (lambda x, y: 1e-12 * jnp.cosh(x - 1) - 1e12 * jnp.cosh(y), (1, 0)),
    "curved valley": (lambda x, y: (1 - x) ** 2 + 10 * (y - x**2) ** 2, (1, 1)),
    "singular start": (lambda x, y: (x - 2) ** 4 / 4 - x + y**2, (3, 0)),
    "NaN beyond the root": (lambda x, y: 50 * x - jnp.log(x) + y**2, (0.02, 0)),
    "zero diagonal": (lambda x, y: (x - 5) * (y + 1), (5, -1)),
}
HOPELESS = {
    "constant": lambda x, y: 0 * x + 1,
    "linear": lambda x, y: x + y,
    "no real root": lambda x, y: x**3 / 3 + x + y**2,
    "nearly a root": lambda x, y: x**3 / 3 + 1e-18 * x + y**2,
    "root at infinity": lambda x, y: jnp.exp(-x) + y**2,
    "power law": lambda x, y: x / jnp.sqrt(1 + x**2) + y**2,
    "underflow": lambda x, y: jnp.exp(-(x**2)) + y**2,
    "steep tail": lambda x, y: jnp.exp(-1e10 * (x - 2)) + (y - 2) ** 2,
    "cubic": lambda x, y: (x - 1) ** 3 + (y - 2) ** 3,
    "quartic in rounding error": lambda x, y: x**4 - 4 * x**3 + 6 * x**2 - 4 * x + y**2,
    "line of minima": lambda x, y: (x - 0.3 * y) ** 2,
    "circle of minima": lambda x, y: (x**2 + y**2 - 1) ** 2,
    "corner": lambda x, y: jnp.abs(x) + x**2 + y**2,
    "NaN": lambda x, y: jnp.sqrt(-x) + y**2,
    "NaN with a finite gradient": lambda x, y: jnp.log(-x) - x + y**2,
    "NaN at the root": lambda x, y: x**2 + y**2 + 0 * jnp.log(x - 1),
}
ENERGIES = {name: energy for name, (energy, _) in HARD.items()} | HOPELESS


def one_of(point, which):
    return jax.lax.switch(which, list(ENERGIES.values()), *point)


def attempt(name, **options):
    return extremize(one_of, (2.0, 2.0), np.int32(list(ENERGIES).index(name)), **options)


@pytest.mark.parametrize("name", HARD)
def test_hard_roots_are_found(name):
    np.testing.assert_allclose(attempt(name).point, HARD[name][1], atol=1e-10)


@pytest.mark.parametrize("name", HOPELESS)
@pytest.mark.parametrize("tolerance", [1e-8, 0.1])
def test_no_regular_root_gives_a_status(name, tolerance):
    found = attempt(name, solver=Solver(tolerance=tolerance))
    assert not found.converged and found.negative_modes == -1
    assert np.isnan([*found.point, found.value]).all()
    assert found.status in ((Status.NOT_FINITE,) if "NaN" in name else (Status.SINGULAR, Status.ITERATION_LIMIT))


def parabola(x, centre):
    return (x - centre) ** 2


@pytest.mark.parametrize("centre", [-1.0, 0.0, 1.0, 2.0])
def test_the_edge_of_a_range_is_no_root(centre):
    assert extremize(parabola, 0.5, centre, ranges="unit").status == Status.SINGULAR


def root_of(a):
    """√a where a is positive; elsewhere there is no stationary point. `a` is closed over."""
    return extremize(lambda x: x + a / x, 1.0, ranges="positive")


def test_derivatives_of_both_orders():
    def outputs(a):
        found = extremize(lambda p, b: saddle(p, a[0] * b), START, a[1], ranges=RANGES)
        return jnp.stack([found.point["x"], found.point["q"], found.value])

    def exact(a):
        a = a[0] * a[1]
        return jnp.stack([a**0.5, a / (1 + a), 2 * a**0.5 - a * jnp.log1p(1 / a) - jnp.log1p(a)])

    def derivatives(function):
        return jax.jit(lambda a: (jax.jacfwd(function)(a), jax.hessian(function)(a)))(jnp.array([1.5, 2.0]))

    for ours, theirs in zip(derivatives(outputs), derivatives(exact), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)


def test_a_failed_point_spoils_only_itself():
    def roots(scale):
        return jax.vmap(root_of)(scale * jnp.array([4.0, -1.0, 0.0])).point

    forward, reverse = jax.jit(lambda scale: (jax.jacfwd(roots)(scale), jax.jacrev(roots)(scale)))(1.0)
    np.testing.assert_allclose(forward[:2], [1, np.nan], rtol=1e-12)
    np.testing.assert_allclose(reverse[:2], [1, np.nan], rtol=1e-12)


def test_a_traced_start_outside_its_range_gives_a_status():
    found = jax.vmap(lambda start: extremize(parabola, start, 0.3, ranges="unit"))(jnp.array([0.5, 1.0, jnp.nan]))
    assert found.status.tolist() == [Status.CONVERGED, Status.INVALID_PARAMETER, Status.INVALID_PARAMETER]
    np.testing.assert_allclose(found.point, [0.3, np.nan, np.nan])


def test_the_quadrature_is_refined_down_to_a_kink():
    @jax.jit
    def rounded(m, width):
        return gaussian_average(lambda t: jnp.hypot(width, t - m)) - 0.3 * m

    t, step = np.linspace(-9, 9, 20001, retstep=True)
    weights = step * np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
    exact = brentq(lambda m: weights @ ((m - t) / np.hypot(0.3, t - m)) - 0.3, 0, 1, xtol=1e-14)
    np.testing.assert_allclose(extremize(rounded, 0.4, 0.3).point, exact, atol=1e-8)
    np.testing.assert_allclose(extremize(rounded, 0.4, 0.0).point, ndtri(0.65), atol=1e-10)


def test_gradients_pass_through_a_gaussian_average():
    def energy(q, a):
        return gaussian_average(lambda t: jnp.cosh(jnp.sqrt(q) * t)) - a * q / 2  # q = 2 ln a

    slope = jax.grad(lambda a: extremize(energy, 1.0, a, ranges="positive").point)(1.5)
    np.testing.assert_allclose(slope, 2 / 1.5, rtol=1e-9)


def test_new_values_do_not_recompile(compilations):
    traces = []

    def counted(x, centre):
        traces.append(centre)
        return (x - centre) ** 2

    assert extremize(counted, 0, 1.0).point == pytest.approx(1)
    assert compilations
    centre = np.float32(2.5)
    jnp.asarray(centre, jnp.float64)  # JAX compiles this conversion by itself
    compilations.clear()
    traces.clear()
    assert extremize(counted, 1.0, centre).point == pytest.approx(2.5)
    assert not compilations
    assert len(traces) == 1, "one plain call shows that the function has not changed"


@pytest.mark.parametrize(
    ("initial", "ranges", "error", "words"),
    [
        ({"q": 1.0}, {"q": "unit"}, ValueError, r"initial.q holds 1.0, but must lie strictly inside .*\(0.0, 1.0\)"),
        (np.nan, None, ValueError, "holds nan"),
        (0.5, (1, 0), ValueError, "strictly inside"),
        (0.5, "postive", ValueError, "did you mean positive"),
        ({"overlap": 0.5}, {"overlaps": "unit"}, ValueError, "did you mean overlap"),
        ((0.5, 0.5), ("unit",), ValueError, "matches the order parameters"),
        (0.5, 1, ValueError, "a pair"),
        (np.ones(2), (0, np.full(3, 2)), ValueError, "do not broadcast"),
        ({}, None, ValueError, "at least one"),
        ("0.5", None, TypeError, "real numbers"),
        (np.ones(2), None, TypeError, "must return one real number"),
    ],
)
def test_bad_input_names_its_cause(initial, ranges, error, words):
    with pytest.raises(error, match=words):
        extremize(parabola, initial, 0.3, ranges=ranges)
