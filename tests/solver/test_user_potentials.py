"""Losses written by a user are solved right, or flagged. One compiled program serves them all."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from costs import COSTS, solved_and_expected, user_model
from points import assert_reference, reference_cases

from jaxreplica import Model, Potential, SignTeacher, Status, branches, optimal_potential, preset, solve, sweep

pytestmark = pytest.mark.symmetric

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


@pytest.mark.slow
def test_a_mirrored_winding_potential_has_the_mirrored_ground_state():
    def wells(tilt):
        return solve(Model(rule=Potential(lambda d: (d * d - 1) ** 2 - tilt * d)), 50.0)

    along, against = wells(0.1), wells(-0.1)
    assert along.teacher_overlap > 0
    assert against.teacher_overlap == pytest.approx(-float(along.teacher_overlap), rel=1e-7)


@pytest.mark.slow
def test_a_network_with_an_activation_is_a_potential():
    network = eqx.nn.MLP("scalar", "scalar", 1, 1, activation=jax.nn.softplus, key=jax.random.key(0))
    layers = [value for layer in network.layers for value in (layer.weight, layer.bias)]
    logistic = [jnp.full_like(value, fill) for value, fill in zip(layers, (-1, 0, 1, 0), strict=True)]
    network = eqx.tree_at(
        lambda net: [v for layer in net.layers for v in (layer.weight, layer.bias)], network, logistic
    )
    data = sweep(Model(rule=Potential(network, minimum=math.inf, bends=0)), alpha=2.0)
    assert float(data["generalization_error"]) == pytest.approx(0.194344004448, rel=1e-8)


@pytest.mark.slow
def test_the_optimal_potential_is_optimal_by_the_general_route():
    teacher = SignTeacher(label_noise=0.1)
    rule = Potential(optimal_potential(preset("optimal", label_noise=0.1), 5.0), minimum=math.inf, bends=1)
    assert solve(Model(teacher=teacher, rule=rule), 5.0).generalization_error == pytest.approx(0.147111699276, rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.3, 4.0])
def test_a_moving_kink_and_jump_have_the_slope_of_finite_differences(alpha):
    value, slope = ramp_error(0.8, alpha)
    assert 0 < value < 0.5
    assert slope == pytest.approx(float(ramp_error(0.80001, alpha)[0] - ramp_error(0.79999, alpha)[0]) / 2e-5, rel=1e-6)


@jax.jit
@jax.value_and_grad
def ramp_error(margin, alpha):
    rule = Potential(lambda d: jnp.clip(margin - d, 0, 1))
    return solve(Model(teacher=SignTeacher(label_noise=0.1), rule=rule), alpha).generalization_error


class Kinked(eqx.Module):
    margin: float

    def __call__(self, stability):
        return jnp.maximum(self.margin - stability, 0)


@pytest.mark.slow
@pytest.mark.parametrize("function", [lambda d: jnp.maximum(1.01 - d, 0), Kinked(1.01)])
def test_a_false_kink_beside_the_true_one_changes_nothing(function):
    model = Model(teacher=SignTeacher(label_noise=0.1), rule=Potential(function, kinks=[1], bends=0))
    assert solve(model, 0.3).generalization_error == pytest.approx(0.4188371581, abs=1e-10)


@pytest.mark.slow
def test_the_slope_in_a_margin_ignores_a_fixed_hint():
    def error(margin):
        rule = Potential(lambda d: jnp.maximum(margin - d, 0), kinks=[1.0])
        return solve(Model(teacher=SignTeacher(label_noise=0.1), rule=rule), 5.0).generalization_error

    assert jax.jit(jax.grad(error))(1.0) == pytest.approx(0.03053176, abs=1e-8)


@pytest.mark.slow
def test_the_dominant_basin_is_found_at_a_high_temperature():
    model = Model(rule=Potential(lambda d: d - 1.15 * jnp.tanh(8 * d), temperature=10.0))
    found = solve(model, 300.0)
    assert found.generalization_error == pytest.approx(0.028328, abs=1e-6)
    assert found.free_entropy == pytest.approx(5.18083, abs=1e-5)
    assert solve(model, 300.0, branch="uninformed").generalization_error == pytest.approx(0.621254, abs=1e-6)


@pytest.mark.slow
def test_branches_and_solve_agree_on_the_basins_of_a_loss():
    model = Model(rule=Potential(lambda d: d - 1.15 * jnp.tanh(8 * d)))
    traced = branches(model, (299.99, 300.01))
    errors = traced["generalization_error"].values[traced["kind"].values != "unstable"]
    found = [float(solve(model, 300.0, branch=branch).generalization_error) for branch in ("informed", "uninformed")]
    assert found == pytest.approx([errors.min(), errors.max()], abs=1e-4)
    assert found[1] > found[0] + 0.1


class Units(eqx.Module):
    """Softplus units written out by hand, so that each compares twice where nothing breaks."""

    heights: jax.Array

    def __call__(self, stability):
        sharpness = np.array([1, 3, 6, 4, 2])
        z = sharpness * (np.array([0, -0.5, -0.07, 0.37, 0.8]) - stability)
        return jnp.sum(self.heights / sharpness * (jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-abs(z)))))


@pytest.mark.slow
def test_comparisons_at_which_nothing_breaks_do_no_harm():
    rule = Potential(Units(jnp.array([1, 1e-3, 1e-3, 1e-3, 1e-3])), minimum=math.inf, bends=0)
    found = solve(Model(teacher=SignTeacher(input_noise=0.75), rule=rule), 5.0)
    assert found.generalization_error == pytest.approx(0.169525719, abs=1e-6)
