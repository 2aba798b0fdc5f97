"""Losses written by a user are solved right, or flagged. Two compiled programs serve them all."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from costs import COSTS, solved_and_expected, user_model
from points import assert_reference, reference_cases, values

from jaxreplica import Status, solve

NOISY = {"label_noise": 0.1, "input_noise": 0.3}
WALLED = ("wall", "barrier")


def assert_right(name, alpha, **parameters):
    found, expected = solved_and_expected(name, alpha, **parameters)
    assert found.converged, Status(int(found.status)).label
    for field, value in expected.items():
        assert float(getattr(found, field)) == pytest.approx(value, rel=1e-6, abs=1e-9), field


@pytest.mark.parametrize("name", COSTS)
def test_zero_temperature_agrees_with_brute_force(name):
    assert_right(name, 0.1)
    assert_right(name, 1.0, **NOISY)
    if name in WALLED:
        assert_right(name, 8.0)
    assert_right(name, 100.0)


@pytest.mark.parametrize("name", COSTS)
def test_positive_temperature_agrees_with_brute_force(name):
    assert_right(name, 1.5, temperature=0.1)
    assert_right(name, 1.0, temperature=0.7, **NOISY)


@pytest.mark.parametrize("name", ["hinge", "huber", "exponential", "sigmoid", "ramp"])
def test_whole_curves_converge_and_fall(name):
    model = user_model(name)
    errors = np.array([solve(model, alpha).generalization_error for alpha in np.geomspace(0.1, 100, 15)])
    assert (np.diff(errors) < 0).all()


@pytest.mark.parametrize("name", [name for name, (_, kinks) in COSTS.items() if kinks])
@pytest.mark.parametrize("temperature", [0.0, 0.5])
def test_an_undeclared_kink_is_flagged(name, temperature):
    found = solve(user_model(name, declared=False, temperature=temperature), 2.0)
    assert found.status == Status.INACCURATE_QUADRATURE
    assert np.isnan(values(found)).all()
    assert "kinks=" in Status.INACCURATE_QUADRATURE.advice


@pytest.mark.parametrize("name", WALLED)
@pytest.mark.parametrize("temperature", [0.0, 0.5])
def test_no_student_passes_a_wall_beyond_the_capacity(name, temperature):
    assert solve(user_model(name, temperature=temperature, label_noise=0.1), 3.0).status == Status.NO_SUCH_STUDENT


@pytest.mark.parametrize("case", reference_cases(["logistic"]))
def test_a_naive_logistic_loss_has_the_presets_reference_values(case):
    assert_reference(case, solve(user_model("naive logistic", **case["parameters"]), case["alpha"]))


def test_a_jump_of_the_proximal_map_breaks_replica_symmetry():
    assert solve(user_model("sigmoid", **NOISY), 1.0).replicon == -math.inf
    assert solve(user_model("sigmoid", **NOISY), 100.0).stable


def test_nan_that_construction_could_not_see_gives_a_status():
    broken = eqx.tree_at(lambda model: model.rule.function.factor, user_model("exponential"), jnp.float64(np.nan))
    assert solve(broken, 2.0).status == Status.NOT_FINITE


def test_scaling_the_loss_and_the_temperature_together_changes_nothing():
    scaled = user_model("sigmoid", temperature=40.0)
    scaled = eqx.tree_at(lambda model: model.rule.function.factor, scaled, jnp.float64(100.0))
    expected = solve(user_model("sigmoid", temperature=0.4), 3.0)
    assert solve(scaled, 3.0).generalization_error == pytest.approx(float(expected.generalization_error), rel=1e-8)
