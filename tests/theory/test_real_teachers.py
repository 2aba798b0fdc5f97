"""The Bayes rule for phase retrieval and for a user's real labels, against other quadratures and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy.special import entr, expit
from scipy.stats import norm

from jaxreplica import FreeWeights, Model, RealTeacher, Status, SweepOptions, preset, solve, sweep, transitions

slow = pytest.mark.slow
BAYES = preset("bayes").rule
UNINFORMED = SweepOptions(branch="uninformed")


def by_double_integral(q):
    """α(q) and φ, from the averages over the mean m and the field u."""
    t = np.linspace(-9, 9, 1201)
    weights, v = np.outer(*[norm.pdf(t) * (t[1] - t[0])] * 2), 1 - q
    u = (m := np.sqrt(q) * t[:, None]) + np.sqrt(v) * t
    alpha = q / (1 - np.sum(weights * u**2 / np.cosh(np.clip(u * m / v, -300, 300)) ** 2) / v)
    unknown = np.sum(weights * (entr(expit(2 * u * m / v)) + entr(expit(-2 * u * m / v))))
    return alpha, (np.log(v) + q) / 2 + alpha * (unknown - np.log(2 * np.pi * np.e * v) / 2)


def test_the_uninformed_state_of_phase_retrieval():
    overlaps = np.array([0.01, 0.3, 0.6, 0.84])
    alpha, free_entropy = np.transpose([by_double_integral(q) for q in overlaps])
    found = sweep("bayes", alpha=alpha, teacher_output="absolute", options=UNINFORMED)
    np.testing.assert_allclose(found["self_overlap"], overlaps, rtol=1e-9)
    np.testing.assert_allclose(found["generalization_error"], 1 - overlaps, rtol=1e-9)
    np.testing.assert_allclose(found["free_entropy"], free_entropy, rtol=1e-9)
    ends = sweep(
        "bayes", alpha=[0, 0.3, 0.5, 0.500001, 1.12847, 1.12848], teacher_output="absolute", options=UNINFORMED
    )
    np.testing.assert_allclose(ends["self_overlap"], [0, 0, 0, 4e-7, 0.8457, 1], rtol=1e-4)
    assert ends["stable"].all()


def test_the_equilibrium_jumps_to_the_teacher():
    found = sweep("bayes", alpha=[0.4, 1.0, 1.00001, 1e4], teacher_output="absolute")
    np.testing.assert_allclose(found["generalization_error"], [1, 1 - 0.476264, 0, 0], rtol=1e-6)


def test_phase_retrieval_has_three_thresholds():
    events = transitions(preset("bayes", teacher_output="absolute"), (0.2, 2))
    assert [event.kind for event in events] == ["onset", "first-order", "spinodal", "spinodal"]
    assert [event.alpha for event in events] == pytest.approx([0.5, 1, 1, 1.128471407], rel=1e-8)
    assert events[-1].overlap_below ** 2 == pytest.approx(0.84665, abs=1e-5)


@slow
def test_a_sparse_teacher_is_recovered_from_as_many_examples_as_it_has_weights():
    events = transitions(preset("bayes", teacher_output="absolute", teacher_density=0.3), (0.2, 2))
    assert [event.kind for event in events] == ["first-order", "spinodal", "onset", "spinodal"]
    assert [event.alpha for event in events[:3]] == pytest.approx([0.3, 0.3, 0.5], rel=1e-6)


@slow
def test_the_slope_of_phase_retrieval():
    model = preset("bayes", teacher_output="absolute")
    slopes = jax.vmap(jax.grad(lambda alpha: solve(model, alpha).generalization_error))
    (low, _), (middle, _), (high, _) = (by_double_integral(q) for q in (0.3 - 1e-5, 0.3, 0.3 + 1e-5))
    np.testing.assert_allclose(
        slopes(np.array([0.3, middle, 2.0])), [0, -2e-5 / (high - low), 0], rtol=1e-6, atol=1e-20
    )


def with_outliers(noise):
    def density(y, u):
        return 0.9 * stats.norm.pdf(y, u, noise) + 0.1 * stats.norm.pdf(y, u, jnp.hypot(noise, 3.0))

    return Model(teacher=RealTeacher(density), weights=FreeWeights(), rule=BAYES)


@slow
def test_a_users_linear_teacher_is_the_built_in_one():
    def built_in(noise):
        return preset("bayes-regression", output_noise=noise, outlier_share=0.1, outlier_noise=3.0)

    def error(noise, build):
        return solve(build(noise), 2.0).generalization_error

    alpha = np.array([0.0, 0.01, 1.0, 30.0, 1e4])
    found, expected = (solve(build(0.5), alpha) for build in (with_outliers, built_in))
    for name in ("generalization_error", "teacher_overlap", "replicon"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, err_msg=name)
    assert jax.grad(error)(0.5, with_outliers) == pytest.approx(float(jax.grad(error)(0.5, built_in)), rel=1e-7)


@slow
def test_the_threshold_of_weak_recovery_is_that_of_the_spectral_method():
    """It is 1/E (E[u² − 1 | y])², as Mondelli and Montanari have it."""
    u, y = np.linspace(-9, 9, 1801), np.linspace(-3, 50, 1061)[:, None]
    joint = norm.pdf(y, u**2, 0.3) * norm.pdf(u) * 0.01
    expected = 1 / np.sum((joint @ (u**2 - 1)) ** 2 / joint.sum(axis=1) * 0.05)
    model = Model(teacher=RealTeacher(lambda y, u: stats.norm.pdf(y, u**2, 0.3)), rule=BAYES)
    onset, *_ = transitions(model, (0.2, 3))
    assert (onset.kind, onset.alpha) == ("onset", pytest.approx(expected, rel=1e-7))


@slow
def test_labels_of_two_values_are_those_of_a_logistic_teacher():
    def model(gain):
        return Model(teacher=RealTeacher(lambda y, u: jax.nn.sigmoid(gain * y * u), values=[-1, 1]), rule=BAYES)

    axes = {"alpha": [0.5, 20.0], "gain": [2.0, 5.0, np.nan]}
    found, expected = sweep(model, **axes), sweep("bayes", alpha=axes["alpha"], teacher_gain=axes["gain"][:2])
    np.testing.assert_allclose(found["teacher_overlap"][:, :2], expected["teacher_overlap"], rtol=1e-8)
    assert (found["status"][:, 2] == Status.INVALID_PARAMETER).all()


@slow
@pytest.mark.parametrize(
    ("density", "options", "message"),
    [
        (lambda y, u: jnp.exp(-((y - u) ** 2)), {}, "does not sum to 1"),
        (lambda y, u: stats.norm.pdf(y, jnp.sqrt(u)), {}, "NaN, infinite or negative"),
        (lambda y, u: stats.laplace.pdf(y, u, 0.3), {"fineness": 1}, "too rough"),
        (lambda y, u: jnp.stack([y, u]), {}, "to one number"),
        (lambda y, u: 0.5, {"values": np.arange(5000)}, "at most 2048"),
    ],
)
def test_a_bad_density_is_refused(density, options, message):
    with pytest.raises(ValueError, match=message):
        RealTeacher(density, **options)
