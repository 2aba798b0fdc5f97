"""Gaussian tail functions and their derivatives, against mpmath."""

import jax
import mpmath
import numpy as np
import pytest

from jaxreplica.numerics import erfcx, log_ndtr, ndtr
from jaxreplica.numerics.special import log_normal_mass, log_step, log_three_steps

PLACES = np.array([-1e4, -300, -37, -20.1, -8, -1.3, -1e-9, 0, 0.4, 2.5, 7.9, 12, 26.6])


def exact(function, places, order=0):
    with mpmath.workdps(250):
        return [float(mpmath.diff(function, mpmath.mpf(float(x)), order, h=mpmath.mpf(10) ** -20)) for x in places]


def derivative(function, order):
    for _ in range(order):
        function = jax.grad(function)
    return jax.jit(jax.vmap(function))


def test_inputs_that_break_other_libraries():
    assert erfcx(26.6) == pytest.approx(0.021195178159166, rel=1e-13)
    assert log_ndtr(7.9) == pytest.approx(-1.39451714666e-15, rel=1e-11, abs=0)
    curvature = derivative(log_ndtr, 2)(np.array([-20.1, -1e4]))
    np.testing.assert_allclose(curvature, [-0.99756083368, -0.99999999], rtol=1e-11)


def test_distribution_function():
    np.testing.assert_allclose(ndtr(PLACES), exact(mpmath.ncdf, PLACES), rtol=1e-12)


@pytest.mark.parametrize("order", [0, 1])
def test_erfcx(order):
    places = np.array([-20, -1.3, 0, 0.4, 7.9, 26.55, 26.64, 1e4])
    expected = exact(lambda x: mpmath.exp(x * x) * mpmath.erfc(x), places, order)
    np.testing.assert_allclose(derivative(erfcx, order)(places), expected, rtol=1e-12)


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_logarithm_in_both_tails(order):
    expected = exact(lambda x: mpmath.log(mpmath.ncdf(x)), PLACES, order)
    np.testing.assert_allclose(derivative(log_ndtr, order)(PLACES), expected, rtol=1e-11, atol=1e-19 * (order == 3))


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_step_above_a_floor(order):
    compiled = derivative(log_step, order)
    for log_floor in (-0.01, -3.0, -100.0):

        def step(x, log_floor=log_floor):
            return mpmath.log(mpmath.exp(log_floor) - mpmath.expm1(log_floor) * mpmath.ncdf(x))

        found = compiled(PLACES, np.full(PLACES.size, log_floor))
        np.testing.assert_allclose(found, exact(step, PLACES, order), rtol=1e-11, atol=1e-200)


@pytest.mark.parametrize(("low", "high"), [(-1.0, 2.0), (30.0, 31.0), (-31.0, -30.0)])
def test_the_mass_of_an_interval_in_either_tail(low, high):
    (expected,) = exact(lambda x: mpmath.log(mpmath.ncdf(x) - mpmath.ncdf(low)), [high])
    assert log_normal_mass(np.float64(low), np.float64(high)) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("orders", [(0, 0), (2, 0), (1, 1), (0, 2)])
def test_three_steps_above_a_floor(orders):
    def found(x, log_floor, width):
        return log_three_steps(x - width, x, x + width, log_floor=log_floor)

    for argument in [0] * orders[0] + [1] * orders[1]:
        found = jax.grad(found, argument)
    cases = [(x, floor, width) for x in (-30, -3, 0, 0.4, 3, 30) for floor in (-0.3, -900.0) for width in (0, 0.5, 40)]
    with mpmath.workdps(60):
        expected = []
        for x, log_floor, width in cases:

            def steps(x, log_floor, width=width):
                low, high = (x - width, x) if x < 0 else (-x, width - x)
                mass = mpmath.ncdf(high) - mpmath.ncdf(low) + mpmath.ncdf(-x - width)
                return mpmath.log(mpmath.exp(log_floor) - mpmath.expm1(log_floor) * mass)

            expected.append(float(mpmath.diff(steps, (x, log_floor), orders, h=mpmath.mpf(10) ** -20)))
    np.testing.assert_allclose(jax.jit(jax.vmap(found))(*np.array(cases).T), expected, rtol=1e-10, atol=1e-15)
