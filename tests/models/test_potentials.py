"""What is found out about a user's potential before any solve. The expected places are those of the formulas."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from jaxreplica import Potential, Status, preset
from jaxreplica.models.potentials import SurveyedPotential
from jaxreplica.numerics.kinks import FAR
from tests.helpers.hidden import bell_on_host, hidden_ramp, in_loop

pytestmark = pytest.mark.symmetric


def two_troughs(d, height=1.0):
    """One concave stretch, in which V″ has two troughs."""
    return d * d / 50 - height * (jax.nn.softplus(3 * d - 3) + jax.nn.softplus(3 * d + 3)) / 3


@pytest.mark.parametrize(
    ("function", "hints", "kinks", "least", "convex"),
    [
        (lambda d: jnp.maximum(1.01 - d, 0), {"kinks": [1], "minimum": math.inf}, [1.01], [1.01, math.inf], True),
        (lambda d: jnp.clip(1 - d, 0, 2) ** 4, {"bends": 0, "minimum": 3}, [-1, 1], [1, math.inf], False),
        (lambda d: jnp.abs(d - 700), {}, [700], [700, 700], True),
        (lambda d: jnp.exp(-d) - jnp.exp(-((d - 1.3) ** 2) / 2e-10), {"bends": 0}, [], [1.3, 1.3], False),
    ],
)
def test_false_hints_change_nothing(function, hints, kinks, least, convex):
    rule = Potential(function, **hints)
    found = SurveyedPotential(rule, rule.survey())
    assert found.found.faults.status == Status.CONVERGED
    np.testing.assert_allclose(rule.breaks(), kinks, rtol=1e-14)
    np.testing.assert_allclose(found.least()[:2], least, rtol=1e-9)
    assert found.convex == rule.surely_convex == convex


def test_bends_counts_concave_stretches_and_the_proximal_map_is_the_global_minimum():
    fields, places = np.linspace(-5, 2, 41), np.linspace(-20, 20, 40001)

    @jax.jit
    def minimisers(height):
        rule = Potential(lambda d: two_troughs(d, height), bends=1)
        return SurveyedPotential(rule, rule.survey()).proximal(jnp.log(1.6)).minimise(fields)[0]

    objective = np.asarray(two_troughs(places)) + (places - fields[:, None]) ** 2 / 3.2
    np.testing.assert_allclose(minimisers(1.0), places[objective.argmin(axis=1)], atol=1e-3)


class Hinge(eqx.Module):
    height: float
    margin: float

    def __call__(self, d):
        return self.height * jnp.maximum(self.margin - d, 0)


def test_new_numbers_keep_the_structure_and_move_the_kink():
    first, second = Potential(Hinge(0.0, 1.0)), Potential(Hinge(-2.0, 0.3))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert eqx.tree_at(lambda rule: rule.function.margin, first, jnp.float64(2.5)).breaks() == [2.5]


def test_a_surveyed_potential_takes_another_temperature():
    rule = Potential(Hinge(1.0, 1.0), temperature=0.0)
    assert SurveyedPotential(rule, rule.survey()).at_temperature(jnp.float64(0.25)).inverse_temperature == 4


@pytest.mark.slow
def test_a_hidden_kink_is_flagged_unless_it_is_given():
    def hidden(d):
        return hidden_ramp(1.001 - d)

    assert Potential(hidden, kinks=1.001).survey().faults.status == Status.CONVERGED
    for kinks in ((), 1.0):
        assert Potential(hidden, kinks=kinks).survey().faults.status == Status.INACCURATE_QUADRATURE


@pytest.mark.slow
def test_a_narrow_well_is_found_in_a_loop_and_flagged_in_a_callback_unless_it_is_enclosed():
    looped = Potential(lambda d: jnp.exp(-d) - in_loop(lambda d, _: jnp.exp(-((d - 1.3) ** 2) / 2e-12), d)).survey()
    hidden = [
        Potential(lambda d: jnp.exp(-d) - bell_on_host(1.3, 1e-4)(d), kinks=kinks).survey()
        for kinks in ((), (1.2995, 1.3005))
    ]
    assert hidden[0].faults.status == Status.INACCURATE_QUADRATURE
    for found in (looped, hidden[1]):
        assert found.faults.status == Status.CONVERGED
        np.testing.assert_allclose(found.least, 1.3, rtol=1e-8)


@pytest.mark.slow
def test_endless_kinks_are_refused_and_endless_smooth_waves_are_not():
    with pytest.raises(ValueError, match="more than 64 kinks"):
        Potential(lambda d: jnp.abs(jnp.sin(d)))
    waves = Potential(lambda d: d * d + jnp.exp(jnp.cos(d)) / 10)
    assert waves.surely_convex
    assert all(place == FAR for place in waves.breaks())


@pytest.mark.parametrize("log_step", [-400, -30, -2, 0, 1, 2.5, 5, 14, 69, 800])
def test_the_logistic_minimiser_has_all_its_digits(log_step):
    step = np.exp(min(log_step, 69))
    sizes = np.geomspace(1e-3, 1e4, 15)
    fields = np.concatenate(
        [sizes, -sizes, -step * np.array([0.1, 0.49, 0.5, 0.51, 0.9, 2]), log_step + np.arange(-3, 4)]
    )
    proximal = preset("logistic").rule.proximal(jnp.float64(log_step))
    found = np.array([proximal.minimise(fields)[0], proximal.move(fields)])
    with mpmath.workdps(60):
        x = mpmath.exp(log_step)
        for field, (stability, move) in zip(map(mpmath.mpf, fields), found.T, strict=True):
            # Δ − h − x σ(−Δ) rises, so a change of its sign brackets the root.
            width = 1e-14 * (1 + abs(stability) + abs(log_step))
            below, above = (mpmath.mpf(stability) + side * width for side in (-1, 1))
            assert below - field < x / (1 + mpmath.exp(below)) and above - field > x / (1 + mpmath.exp(above))
            assert move == pytest.approx(float(x / (1 + mpmath.exp(stability))), rel=2 * width, abs=1e-300)
