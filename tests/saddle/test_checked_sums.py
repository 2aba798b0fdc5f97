"""A stationary point of a free energy with Gaussian averages is that of the integrals, or has a status."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import fsolve

from jaxreplica import Status, extremize
from jaxreplica.numerics import gauss_hermite, gaussian_average, log_gaussian_average


def spin_glass(average):
    def energy(q, temperature, *rule):
        def log_cosh(t):
            local = (0.3 + jnp.sqrt(q) * t) / temperature
            return jnp.logaddexp(local, -local)

        return -((1 - q) ** 2) / (4 * temperature) - temperature * average(log_cosh, *rule)

    return energy


def summed(function, points, weights):
    return weights @ function(points)


def with_rule(where):
    """A free energy and its further arguments, for each place in which a user may keep a rule."""
    rule = gauss_hermite(40)
    outside = spin_glass(lambda function: summed(function, *rule))
    points, weights = np.polynomial.hermite.hermgauss(40)
    rescaled = points * np.sqrt(2), weights / np.sqrt(np.pi)
    return {
        "inside": (spin_glass(lambda function: summed(function, *gauss_hermite(40, width=0.9))), ()),
        "outside": (outside, ()),
        "compiled": (jax.jit(outside), ()),
        "arguments": (spin_glass(summed), rule),
        "NumPy's": (spin_glass(lambda function: summed(function, *rescaled)), ()),
    }[where]


@pytest.mark.parametrize("where", ["inside", "outside", "compiled", "arguments", "NumPy's"])
def test_a_hermite_sum_is_confirmed_on_other_nodes(where):
    energy, rule = with_rule(where)
    assert extremize(energy, 0.9, 0.1, *rule, ranges="unit").status == Status.INACCURATE_QUADRATURE
    assert 1 - extremize(energy, 0.9, 0.8, *rule, ranges="unit").point == pytest.approx(0.6837242111, abs=1e-8)


@pytest.mark.parametrize("gaussians", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_bell_between_the_nodes_of_both_rules_is_flagged_where_it_has_weight(gaussians):
    points, weights = map(np.asarray, gauss_hermite(20))
    if gaussians == 2:
        points, weights = np.add.outer(points, 0 * points), np.outer(weights, weights)

    def energy(x, centre):
        return jnp.sum(weights * ((x - points) ** 2 + x * jnp.exp(-(((points - centre) / 1e-4) ** 2))))

    assert extremize(energy, 0.3, 0.2).status == Status.INACCURATE_QUADRATURE
    assert extremize(energy, 0.3, 7.5).point == pytest.approx(0, abs=1e-12)


def test_a_sum_over_a_spin_is_no_hermite_rule():
    spins, shares = np.array([-1.0, 1.0]), np.array([0.5, 0.5])
    found = extremize(lambda x: jnp.log(shares @ jnp.exp(x * spins)) - x / 2, 0.1)
    assert found.point == pytest.approx(np.arctanh(0.5), rel=1e-12)


def test_a_cold_spin_glass_needs_no_features():
    energy = spin_glass(gaussian_average)
    assert 1 - extremize(energy, 0.9, 0.1, ranges="unit").point == pytest.approx(0.0788535227, abs=1e-10)
    susceptibility = (1 - extremize(energy, 0.9, 1e-4, ranges="unit").point) / 1e-4
    assert susceptibility == pytest.approx(np.sqrt(2 / np.pi) * np.exp(-(0.3**2) / 2), rel=1e-4)


def test_a_tilted_tail_is_kept_or_blamed():
    def energy(x, tilt):
        return jnp.log(gaussian_average(lambda t: jnp.exp(x * t))) - tilt * x

    found = extremize(energy, 9.0, 10.0)
    np.testing.assert_allclose([found.point, found.value], [10, -50], rtol=1e-10)
    assert extremize(energy, 24.0, 24.5).status == Status.INACCURATE_QUADRATURE  # its tail overflows


@pytest.mark.slow
def test_one_step_of_symmetry_breaking():
    beta, m = 2.5, 0.3

    def energy(point):
        low, high = point[0], point[0] + point[1]

        def block(t):
            def log_weight(z):
                local = beta * (0.1 + jnp.sqrt(low) * t + jnp.sqrt(point[1]) * z)
                return m * jnp.logaddexp(local, -local)

            return log_gaussian_average(log_weight) / m

        return beta**2 / 4 * ((1 - m) * high**2 + m * low**2 - 2 * high) + gaussian_average(block)

    t = np.linspace(-10, 10, 401)
    gauss = np.exp(-(t**2) / 2) / np.exp(-(t**2) / 2).sum()

    def equations(q):
        local = beta * (0.1 + np.sqrt(q[0]) * t[:, None] + np.sqrt(q[1] - q[0]) * t)
        weights = gauss * np.cosh(local) ** m
        first, second = ((weights * np.tanh(local) ** power).sum(1) / weights.sum(1) for power in (1, 2))
        return gauss @ first**2 - q[0], gauss @ second - q[1]

    found = extremize(energy, np.array([0.3, 0.4]), ranges="unit")
    np.testing.assert_allclose(np.cumsum(found.point), fsolve(equations, [0.3, 0.7], xtol=1e-12), rtol=1e-8)


@pytest.mark.slow
def test_a_changed_variable_inside_an_average_is_noticed():
    settings = {"power": 2}

    def energy(x):
        return x**2 / 2 - x * gaussian_average(lambda t: t ** settings["power"])

    assert extremize(energy, 0.5).point == pytest.approx(1)
    settings["power"] = 4
    assert extremize(energy, 0.5).point == pytest.approx(3)
