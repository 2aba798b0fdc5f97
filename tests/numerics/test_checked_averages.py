"""With nothing declared, a Gaussian average and its derivatives are right or NaN."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import gamma
from scipy.stats import norm

from jaxreplica.numerics import Features, Quadrature, Step, gaussian_average, log_gaussian_average, ndtr
from tests.helpers.hidden import bell_on_host, hidden_step, in_loop


def by_scipy(function, *breaks):
    edges = [-12, *sorted(breaks), 12]
    pieces = pairwise(edges)
    return sum(quad(lambda t: function(t) * norm.pdf(t), *ends, epsabs=1e-14, epsrel=1e-12)[0] for ends in pieces)


def with_derivatives(function, x):
    """The value and two derivatives, from one compiled integral."""

    def slope(x):
        value, slope = jax.value_and_grad(function)(x)
        return slope, (value, slope)

    curvature, (value, slope) = jax.jit(jax.jacfwd(slope, has_aux=True))(x)
    return np.array([value, slope, curvature])


WHOLE = np.arange(-300, 301)
STEP = [norm.sf(0.3), -norm.pdf(0.3), 0.3 * norm.pdf(0.3)]
HARD = {
    "tilted": (lambda t: jnp.exp(10 * t), np.exp(50)),
    "step": (lambda t: 1.0 * (t > 0.3), 0.3820885778),
    "kink": (lambda t: abs(t - 0.3), 0.8335224842),
    "far step": (lambda t: t > 20, norm.sf(20)),
    "far smooth step": (lambda t: ndtr((t - 8) / 0.01), norm.sf(8 / np.hypot(1, 0.01))),
    "second peak": (lambda t: 1 + jnp.exp(30 * (t - 15)), 2),
    "narrow box": (lambda t: abs(t - 0.3) < 1e-5, 2e-5 * norm.pdf(0.3)),
    "close roots": (lambda t: t * t - 1.2 * t + 0.36 < 1e-10, 2e-5 * norm.pdf(0.6)),
    "narrow bump": (lambda t: 1 + jnp.cosh((t - 0.4) / 1e-6) ** -4 / 1e-6, 1 + 4 / 3 * norm.pdf(0.4)),
    "flat top": (lambda t: jnp.exp(-(((t - 2) / 1e-5) ** 4)), 2e-5 * gamma(1.25) * norm.pdf(2)),
    "Lorentzian": (lambda t: 1 + (1 + ((t + 1) / 1e-6) ** 2) ** -2 / 1e-6, 1 + np.pi / 2 * norm.pdf(1)),
    "logarithm": (lambda t: jnp.log(abs(t)), -(np.euler_gamma + np.log(2)) / 2),
    "cusp": (lambda t: jnp.sqrt(abs(t)), 2**0.25 * gamma(0.75) / np.sqrt(np.pi)),
    "0/0": (lambda t: jnp.sin(t) / t, np.sqrt(2 * np.pi) * (norm.cdf(1) - 0.5)),
    "overflow far out": (lambda t: jnp.log(jnp.cosh(40 * t)), by_scipy(lambda t: np.log(np.cosh(40 * t)), -1, 0, 1)),
    "ripples": (lambda t: jnp.cos(100 * t) ** 2, 0.5),
    "hidden step": (lambda t: hidden_step(t - 0.3), norm.sf(0.3)),
    "bumps in a loop": (
        lambda t: 1 + in_loop(lambda t, turn: jnp.exp(-(((t - 0.3 * turn) / 1e-6) ** 2)) / 1e-6, t, 6),
        1 + np.sqrt(np.pi) * norm.pdf(0.3 * np.arange(6)).sum(),
    ),
    "bump in a callback": (lambda t: 1 + bell_on_host(0.7, 3e-4)(t), 1 + 3e-4 * np.exp(-0.245)),
    "constant": (lambda t: 3, 3),
    "comb": (lambda t: jnp.exp(-((jnp.sin(t) / 1e-6) ** 2)), 1e-6 * np.sqrt(np.pi) * norm.pdf(np.pi * WHOLE).sum()),
    "table": (lambda t: jnp.interp(t, WHOLE / 100, abs(WHOLE) / 100), 2 * (norm.pdf(0) - norm.pdf(3) + 3 * norm.sf(3))),
    "too many stairs": (lambda t: jnp.floor(10 * t), np.nan),
    "pole": (lambda t: 1 / t, np.nan),
    "divergent": (lambda t: jnp.exp(t * t / 2), np.nan),
    "overflow": (lambda t: jnp.exp(50 * t), np.nan),
    "undefined": (jnp.log, np.nan),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_integrands(name):
    function, exact = HARD[name]
    np.testing.assert_allclose(gaussian_average(function), exact, rtol=2e-6 if name == "close roots" else 1e-9)


def test_rounding_error_and_a_failure_spoil_no_other_entry():
    found = gaussian_average(lambda t: {"noise": jnp.tanh(t) ** 2 + jnp.cosh(t) ** -2 - 1, "pole": 1 / t, "t²": t * t})
    np.testing.assert_allclose([found["noise"], found["pole"], found["t²"]], [0, np.nan, 1], atol=1e-13)


def test_seeded_integrands_against_scipy():
    def integrand(t, c, xp=jnp):
        ramp = xp.clip(c[0] * t, c[1], c[1] + 1) * xp.where(t * t > c[2] ** 2, xp.tanh(30 * c[3] * (t - c[4])), 0.5)
        return ramp + xp.maximum(t, c[5]) * xp.exp(c[6] * t)

    def reference(c):
        return by_scipy(lambda t: integrand(t, c, np), *np.clip([c[1] / c[0], (c[1] + 1) / c[0], -c[2], *c[2:]], -9, 9))

    cases, direction = np.random.default_rng(0).normal(size=(8, 7)), np.linspace(-1, 1.3, 7)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda c: gaussian_average(lambda t: integrand(t, c)))))(cases)
    np.testing.assert_allclose(values, [reference(c) for c in cases], rtol=1e-9)
    differences = [(reference(c + 1e-5 * direction) - reference(c - 1e-5 * direction)) / 2e-5 for c in cases[:3]]
    np.testing.assert_allclose(slopes[:3] @ direction, differences, rtol=1e-6)


MOVING = {
    "jump": (lambda t, c: 1.0 * (t > c), lambda c: None, STEP),
    "kink": (lambda t, c: abs(t - c), lambda c: None, [0.8335224842, 1 - 2 * STEP[0], -2 * STEP[1]]),
    "hidden": (lambda t, c: hidden_step(t - c), lambda c: None, [STEP[0], np.nan, np.nan]),
    "hidden but declared": (lambda t, c: hidden_step(t - c), lambda c: Features(breaks=[2 * c / 2]), STEP),
    "hidden and declared at rest": (
        lambda t, c: hidden_step(t - c),
        lambda c: Features(breaks=[0.3]),
        [STEP[0], np.nan, np.nan],
    ),
    "hidden and at rest": (
        lambda t, c: c * hidden_step(t - 0.3),
        lambda c: Features(breaks=[0.3]),
        [0.3 * STEP[0], STEP[0], 0],
    ),
    "in a loop": (lambda t, c: in_loop(lambda t, _: t > c, t), lambda c: Features(breaks=[0.3]), STEP),
    "wrong hints": (lambda t, c: t > c, lambda c: Features([Step(2, 0.1)], [0.3, 0.31], (-1, 1)), STEP),
    "two jumps at one place": (lambda t, c: 1.0 * (t > 0.3) + (t > c), lambda c: None, [2 * STEP[0], np.nan, np.nan]),
}


QUICK = ("hidden and declared at rest", "wrong hints")


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in MOVING]
)
def test_derivatives_follow_a_moving_break(name):
    function, hints, exact = MOVING[name]
    found = with_derivatives(lambda c: gaussian_average(lambda t: function(t, c), features=hints(c)), 0.3)
    np.testing.assert_allclose(found, exact, rtol=1e-9)


def test_nested_averages_do_not_pair_their_nodes():
    found = gaussian_average(lambda t: gaussian_average(lambda z: (t * z, t**2 * z**2, (t > 0.3) * (z > t))))
    np.testing.assert_allclose(found, [0, 1, norm.sf(0.3) ** 2 / 2], rtol=1e-10)


def test_correlated_gaussians():
    found = gaussian_average(lambda u, v: (u * v, (u > 0) & (v > 0)), covariance=[[1, 1], [1, 4]])
    np.testing.assert_allclose(found, [1, 1 / 3], rtol=1e-10)


@pytest.mark.slow
def test_derivatives_in_a_covariance():
    def orthant(c):
        return gaussian_average(lambda u, v: (u > c[0]) * (v > 0), covariance=[[1, 2 * c[1]], [2 * c[1], 4]])

    value, slopes = jax.jit(jax.value_and_grad(orthant))(np.array([0, 0.6]))
    exact = [0.25 + np.arcsin(0.6) / 2 / np.pi, -norm.pdf(0) / 2, 1 / (2 * np.pi * 0.8)]
    np.testing.assert_allclose([value, *slopes], exact, rtol=1e-10)


@pytest.mark.slow
def test_a_singular_covariance_works_and_a_traced_wrong_one_is_nan():
    moment = jax.vmap(lambda r: gaussian_average(lambda u, v: u * u * v * v, covariance=[[1, r], [r, 1]]))
    np.testing.assert_allclose(moment(np.array([0.5, -1, 1.1])), [1.5, 3, np.nan], rtol=1e-10)


@pytest.mark.slow
def test_three_gaussians():
    covariance = np.array([[1, 0.5, -0.2], [0.5, 1, 0.3], [-0.2, 0.3, 1]])
    found = gaussian_average(lambda *u: (u[0] > 0) & (u[1] > 0) & (u[2] > 0), covariance=covariance)
    assert found == pytest.approx(1 / 8 + np.arcsin([0.5, -0.2, 0.3]).sum() / 4 / np.pi, rel=1e-9)


def test_logarithms_reach_far_tails():
    found = log_gaussian_average(
        lambda t: (jnp.logaddexp(300 * t, -300 * t), jnp.where(t > 100, 0, -jnp.inf), t - 1e9, t - jnp.inf, t * t)
    )
    np.testing.assert_allclose(found, [45000 + np.log(2), norm.logsf(100), 0.5 - 1e9, -np.inf, np.nan], rtol=1e-13)
    found = with_derivatives(lambda tilt: log_gaussian_average(lambda t: tilt * t), 1000.0)
    np.testing.assert_allclose(found, [5e5, 1000, 1], rtol=1e-8)


def test_hermite_rules_give_way_to_panels_unless_they_agree():
    averages = jax.vmap(lambda k: gaussian_average(lambda t: 1 + jnp.cos(k * t), hermite=20))
    np.testing.assert_allclose(averages(np.array([1.0, 30.0])), [1 + np.exp(-0.5), 1], rtol=1e-11)
    missed = gaussian_average(lambda t: jnp.exp(-(((t - 0.2) / 1e-5) ** 2)), hermite=20)
    assert missed == pytest.approx(1e-5 * np.sqrt(np.pi) * norm.pdf(0.2), rel=1e-9)


def test_arrays_keep_their_shapes_and_no_fineness_is_no_work():
    rates = np.array([[0.5, 1.0, 2.0]] * 2)
    found = gaussian_average(lambda t: (jnp.cos(t * rates), jnp.cos(t[:, None] * rates[0]), jnp.stack([t, t * t])))
    for ours, exact in zip(found, [np.exp(-(rates**2) / 2), np.exp(-(rates[0] ** 2) / 2), [0, 1.0]], strict=True):
        np.testing.assert_allclose(ours, np.array(exact), rtol=1e-12, strict=True)
    assert gaussian_average(jnp.cos, quadrature=Quadrature(0.0)) == 0


@pytest.mark.slow
def test_a_loop_in_python_compiles_once(compilations):
    def average(rate):
        return gaussian_average(lambda t: gaussian_average(lambda z: jnp.cos(rate * (t + z))))

    average(0.5)
    compilations.clear()
    assert average(1.5) == pytest.approx(np.exp(-2.25), rel=1e-12) and not compilations


def nested(depth):
    return gaussian_average(lambda t: nested(depth - 1)) if depth else 1.0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gaussian_average(jnp.add, covariance=[[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: gaussian_average(jnp.add, covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: gaussian_average(jnp.add, covariance=np.eye(5)), "1 to 4 Gaussians"),
        (lambda: gaussian_average(jnp.add, covariance=np.eye(2), features=Features()), "leave them out"),
        (lambda: gaussian_average(jnp.cos, hermite=1), "from 2 to 256"),
        (lambda: nested(5), "at most 4 deep"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()
