"""Transitions of free weights, against equations that are written out here."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxreplica import (
    FreeWeights,
    LinearTeacher,
    Model,
    Potential,
    Prior,
    Spectrum,
    branches,
    entropy_profile,
    preset,
    solve,
    transitions,
)

pytestmark = pytest.mark.symmetric

SLOW = pytest.mark.slow


def events(model, alphas=(0.1, 4)):
    return sorted((round(event.alpha, 7), event.kind) for event in transitions(model, alphas))


def assert_events(model, *expected):
    found = events(model)
    assert [kind for _, kind in found] == [kind for _, kind in expected]
    assert [alpha for alpha, _ in found] == pytest.approx([alpha for alpha, _ in expected], abs=1e-6)


def sparse(density, noise=0.0):
    return preset("bayes-regression", teacher_density=density, output_noise=noise)


def sparse_spinodal(density):
    """The greatest α = mmse(s)/s, over the variance s of the noise on one weight."""

    def load(log_noise):
        noise, seen = np.exp(log_noise), np.linspace(-20, 20, 40_001)
        wide = density * stats.norm.pdf(seen, scale=np.sqrt(1 / density + noise))
        total = wide + (1 - density) * stats.norm.pdf(seen, scale=np.sqrt(noise))
        return (1 - np.trapezoid((wide * seen / (1 + density * noise)) ** 2 / total, seen)) / noise

    return -optimize.minimize_scalar(lambda x: -load(x), bounds=(-4, 1), method="bounded").fun


@pytest.mark.parametrize("density", [0.2, pytest.param(0.5, marks=SLOW)])
def test_sparse_recovery_is_possible_from_the_density_on_and_easy_past_the_spinodal(density):
    assert_events(
        sparse(density), (density, "first-order"), (density, "spinodal"), (sparse_spinodal(density), "spinodal")
    )


@SLOW
def test_with_noise_the_branches_are_those_that_solve_finds():
    model = sparse(0.2, 0.01)
    (first, _), (jump, _), (last, _) = found = events(model)
    assert [kind for _, kind in found] == ["spinodal", "first-order", "spinodal"] and first < 0.3 < jump < last
    assert solve(model, jump - 1e-5).mean_squared_error > 0.3 > 1e-3 > solve(model, jump + 1e-5).mean_squared_error
    curves = branches(model, (0.25, 0.3))
    for kind, branch in (("dominant", "uninformed"), ("metastable", "informed")):
        end = curves.isel(point=curves["kind"] == kind).isel(point=-1)
        expected = solve(model, 0.3, branch=branch).mean_squared_error
        np.testing.assert_allclose(end["mean_squared_error"], expected, rtol=1e-7)


@SLOW
def test_a_binary_prior_has_the_transitions_of_the_ising_student():
    model = preset("bayes", prior=Prior(means=[-1, 1], variances=0))
    assert_events(model, *events(preset("gibbs", weights="ising"))[:2])


@SLOW
def test_a_gaussian_teacher_without_noise_is_recovered_at_one_example_a_weight():
    assert_events(sparse(1.0), (1.0, "recovery"))
    assert_events(preset("least-squares", ridge=0.0, output_noise=0.0), (1.0, "recovery"))


def test_least_squares_has_a_capacity_only_without_a_ridge():
    assert_events(preset("least-squares", ridge=0.0, output_noise=0.5), (1.0, "capacity"))
    assert_events(preset("least-squares", ridge=0.1, output_noise=0.5))
    with pytest.raises(ValueError, match="fixed norm"):
        entropy_profile(preset("perceptron", ridge=0.1), 1.0, [0.5])


@SLOW
def test_the_capacity_counts_only_the_dimensions_in_which_inputs_vary():
    assert_events(preset("least-squares", output_noise=0.5, inputs=Spectrum([0, 1, 2, 3])), (0.75, "capacity"))


@SLOW
@pytest.mark.parametrize("name", ["logistic", "perceptron"])
def test_random_labels_are_separable_up_to_covers_capacity(name):
    assert_events(preset(name, ridge=0.0, label_noise=0.5), (2.0, "capacity"))


@SLOW
def test_basis_pursuit_recovers_on_the_donoho_tanner_line():
    def needed(k):
        return 0.2 * (1 + k**2) + 1.6 * ((1 + k**2) * stats.norm.sf(k) - k * stats.norm.pdf(k))

    model = preset("least-squares", lasso=0.0, teacher_density=0.2)
    assert_events(model, (optimize.minimize_scalar(needed, (0.5, 2)).fun, "recovery"))
    assert branches(model, (0.3, 1))["converged"].all()


@SLOW
def test_a_tube_holds_the_residuals_up_to_gardners_capacity():
    """α_c is the greatest e / E (|r| − δ)₊², over the error e, for residuals r of variance e + σ²."""

    def load(error):
        k = 0.3 / np.sqrt(error + 0.25)
        return error / (error + 0.25) / (2 * ((1 + k**2) * stats.norm.sf(k) - k * stats.norm.pdf(k)))

    rule = Potential(lambda r: jnp.maximum(jnp.abs(r) - 0.3, 0), kinks=[-0.3, 0.3], bends=0)
    model = Model(teacher=LinearTeacher(output_noise=0.5), weights=FreeWeights(), rule=rule)
    best = optimize.minimize_scalar(lambda error: -load(error), bounds=(0.1, 10), method="bounded")
    assert_events(model, (-best.fun, "capacity"))


@SLOW
def test_an_ising_teacher_gives_the_bayes_rule_a_spinodal():
    assert (3.0116968, "spinodal") in events(preset("bayes", teacher_weights="ising", label_noise=0.1))
