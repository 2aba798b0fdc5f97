"""Quadrature against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxreplica.numerics import Features, Step, gauss_hermite, gaussian_average, ndtr


@pytest.mark.parametrize("nodes", [3, 64, 512])
def test_hermite_rules_have_the_gaussians_moments(nodes):
    points, weights = map(np.asarray, gauss_hermite(nodes))
    np.testing.assert_allclose([weights @ points**power for power in (0, 2, 4)], [1, 1, 3], rtol=1e-12)


def test_a_rescaled_hermite_rule_finds_a_narrow_bell():
    points, weights = map(np.asarray, gauss_hermite(64, centre=1.5, width=1e-4))
    expected = stats.norm.pdf(1.5, scale=np.hypot(1, 1e-4))
    assert weights @ stats.norm.pdf(points, 1.5, 1e-4) == pytest.approx(expected, rel=1e-10)


def test_a_rule_needs_a_node():
    with pytest.raises(ValueError, match="nodes"):
        gauss_hermite(0)


@jax.jit
@jax.value_and_grad
def step_average(centre, width):
    return gaussian_average(lambda t: ndtr((t - centre) / width), features=Features([Step(centre, width)]))


@pytest.mark.parametrize("width", [10.0, 0.3, 1e-3, 1e-6])
@pytest.mark.parametrize("centre", [0.0, -1.7, 3.0])
def test_a_step_of_any_width_keeps_its_value_and_slope(centre, width):
    value, slope = step_average(centre, width)
    assert value == pytest.approx(special.ndtr(-centre / np.hypot(1, width)), rel=1e-9)
    assert slope == pytest.approx(-stats.norm.pdf(centre, scale=np.hypot(1, width)), rel=1e-8)


@pytest.mark.parametrize("size", [3, 20])
def test_gradients_in_many_coefficients(size):
    def average(coefficients):
        return gaussian_average(lambda t: jnp.cos(t[:, None] * np.arange(size) / size) @ coefficients)

    found = jax.jit(jax.grad(average))(np.ones(size))
    np.testing.assert_allclose(found, np.exp(-((np.arange(size) / size) ** 2) / 2), rtol=1e-10)
