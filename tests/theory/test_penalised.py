"""Free norms: reference values, closed forms, limits and gradients."""

import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from points import assert_reference
from scipy import integrate, optimize, stats
from variations import PLAIN, TEACHERS

from jaxreplica import FreeWeights, LinearTeacher, Model, Potential, Prior, Spectrum, Status, preset, solve

pytestmark = pytest.mark.symmetric

CASES = json.loads((Path(__file__).parent / "reference" / "ridge.json").read_text())
CAPACITY = 2.992286  # at label noise 0.1


def classify(name, alpha, **given):
    """One structure for each loss."""
    return solve(preset(name, **{"label_noise": 0.0, "input_noise": 0.0} | given), alpha)


def regress(name, alpha, **given):
    return solve(preset(name, **{"output_noise": 0.0} | given), alpha)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['preset']}-{case['alpha']}-{case['parameters']}")
def test_reference_values(case):
    assert_reference(case, classify(case["preset"], float(case["alpha"]), **case["parameters"]))


@pytest.mark.parametrize("name", ["logistic", "perceptron"])
def test_whole_range_converges_on_both_sides_of_the_capacity(name):
    generator = np.random.default_rng(0)
    near = CAPACITY * (1 + np.outer([-1, 1], [1e-1, 1e-2, 1e-3, 1e-5]).ravel())
    points = [(alpha, ridge, 0.1) for alpha in near for ridge in (0.0, 1e-8)] + [(1e4, 0.0, 0.0), (1e4, 1e-8, 0.0)]
    points += [(10 ** generator.uniform(-4, 4), 10 ** generator.uniform(-8, 3), flip) for flip in (0.0, 0.2, 0.5) * 8]
    for alpha, ridge, flip in points:
        assert classify(name, alpha, ridge=ridge, label_noise=flip).stable, (alpha, ridge, flip)


@pytest.mark.parametrize("alpha", [0.3, 3.0, 300.0])
def test_without_noise_ridge_zero_is_the_most_stable_student(alpha):
    stable = solve(preset("max-stability"), alpha)
    hinge, logistic = (classify(name, alpha, ridge=0.0) for name in ("perceptron", "logistic"))
    for found in (hinge, logistic):
        assert found.generalization_error == pytest.approx(float(stable.generalization_error), rel=1e-9)
        assert found.susceptibility == math.inf
    assert hinge.norm == pytest.approx(1 / float(stable.achieved_margin), rel=1e-8)
    assert logistic.norm == math.inf


def test_logistic_regression_inflates_the_weights_as_published():
    """Zhao, Sur and Candès give 1.50."""
    model = preset("logistic", teacher_gain=math.sqrt(5), ridge=0.0)
    found = solve(model, 5.0)
    assert [found.generalization_error, found.norm] == pytest.approx([0.17957498, 3.9674316], rel=3e-8)
    assert found.susceptibility == pytest.approx(3.026926, rel=2e-7)
    assert found.norm * found.teacher_overlap / math.sqrt(5) == pytest.approx(1.499, abs=5e-4)
    assert solve(model, 3.0713).norm == math.inf > solve(model, 3.0714).norm

    def cost(z, u):
        field = float(found.norm) * (cosine * u + math.sqrt(1 - cosine**2) * z)
        chance = 1 / (1 + np.exp(-math.sqrt(5) * u))
        return chance * np.logaddexp(0, -field) + (1 - chance) * np.logaddexp(0, field)

    cosine, (points, weights) = float(found.teacher_overlap), np.polynomial.hermite_e.hermegauss(250)
    assert found.test_loss == pytest.approx(weights @ cost(points[:, None], points) @ weights / (2 * math.pi), rel=1e-8)


def marchenko_pastur(alpha, ridge, noise):
    """The squared error from the resolvent g = ⟨1/(s + λ)⟩ of the Wishart spectrum: σ²g − λ(λ − σ²) g′."""
    import mpmath

    with mpmath.workdps(50):
        alpha, ridge = mpmath.mpf(alpha), mpmath.mpf(ridge)

        def resolvent(z):
            return (1 - alpha - z + mpmath.sqrt((1 - alpha - z) ** 2 + 4 * z)) / (2 * z)

        return float(noise**2 * resolvent(ridge) - ridge * (ridge - noise**2) * mpmath.diff(resolvent, ridge))


@pytest.mark.parametrize("ridge", [1e-8, 1e-4, 0.25, 1e3])
@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_ridge_regression_has_the_marchenko_pastur_error(ridge, noise):
    alphas = [1e-3, 0.5, 0.99, 1.0, 1.01, 2.0, 1e4]
    found = [regress("least-squares", alpha, ridge=ridge, output_noise=noise).mean_squared_error for alpha in alphas]
    np.testing.assert_allclose(found, [marchenko_pastur(alpha, ridge, noise) for alpha in alphas], rtol=1e-9)
    if noise and ridge < 1e-3:
        assert alphas[np.argmax(found)] == 1.0


def test_least_squares_without_a_ridge():
    def error(alpha, noise=0.5):
        return regress("least-squares", alpha, ridge=0.0, output_noise=noise)

    assert [error(alpha).generalization_error for alpha in (0.0, 0.5, 2.0)] == pytest.approx([1, 0.75, 0.25], rel=1e-12)
    assert error(2.0).training_error == pytest.approx(0.125, rel=1e-12)
    assert error(2.0).test_loss == pytest.approx(0.25, rel=1e-12)
    assert error(1.0).status == Status.SINGULAR
    assert error(1.5, 0.0).generalization_error == 0


def test_correlated_inputs():
    def error(inputs):
        return solve(preset("least-squares", ridge=0.1, inputs=inputs), 2.0).mean_squared_error

    assert error(Spectrum([0.1, 1.9], teacher=[1, 0])) == pytest.approx(0.2867222, rel=1e-7)
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    student = turn @ np.diag([0.1, 1.9]) @ turn.T
    same = Spectrum.from_covariances(student=student, teacher=student, cross=student, weights=7 * turn[:, 0])
    assert error(same) == pytest.approx(0.2867222, rel=1e-7)
    # A hidden fifth of the signal is noise to the student, and counts as error too.
    part = Spectrum.from_covariances(
        student=np.eye(2), teacher=np.eye(3), cross=np.eye(3, 2), weights=[2**0.5, 2**0.5, 1]
    )
    assert error(part) == pytest.approx(0.2 + 0.8 * marchenko_pastur(2.0, 0.1, 0.5), rel=1e-9)


@pytest.mark.slow
def test_robust_regression_has_the_classical_variance_at_large_alpha():
    def error(name, **given):
        noise = {"output_noise": 0.5, "outlier_share": 0.1, "outlier_noise": 5.0}
        return 1e6 * float(regress(name, 1e6, ridge=0.0, **noise, **given).generalization_error)

    def density(r):
        return 0.9 * stats.norm.pdf(r, scale=0.5) + 0.1 * stats.norm.pdf(r, scale=math.hypot(0.5, 5))

    assert error("least-absolute") == pytest.approx(1 / (2 * density(0)) ** 2, rel=1e-3)
    inside, square = (integrate.quad(lambda r, k=k: r**k * density(r), -0.7, 0.7)[0] for k in (0, 2))
    assert error("huber", huber_width=0.7) == pytest.approx((square + 0.49 * (1 - inside)) / inside**2, rel=1e-5)


@pytest.mark.slow
def test_basis_pursuit_turns_perfect_on_the_donoho_tanner_line():
    def needed(k):
        return 0.2 * (1 + k**2) + 1.6 * ((1 + k**2) * stats.norm.sf(k) - k * stats.norm.pdf(k))

    line = optimize.minimize_scalar(needed, (0.5, 2)).fun
    below, above = (regress("least-squares", line * side, lasso=0.0, teacher_density=0.2) for side in (0.999, 1.001))
    assert below.generalization_error > 1e-7
    assert above.generalization_error == 0


@pytest.mark.parametrize(("density", "below", "above"), [(0.2, 0.355, 0.357), (0.5, 0.685, 0.687)])
def test_sparse_recovery(density, below, above):
    model = preset("bayes-regression", teacher_density=density, output_noise=0.0)
    assert solve(model, below, branch="uninformed").mean_squared_error > 0.05
    assert solve(model, above, branch="uninformed").mean_squared_error == 0
    assert solve(model, density - 1e-3).mean_squared_error > 0.4
    assert solve(model, density + 1e-3).mean_squared_error == 0
    assert solve(model, 0.0).mean_squared_error == 1


def test_for_a_gaussian_teacher_the_bayes_error_is_that_of_the_matched_ridge():
    found = solve(preset("bayes-regression", teacher_density=1.0, output_noise=0.5), 1.5)
    assert found.mean_squared_error == pytest.approx(marchenko_pastur(1.5, 0.25, 0.5), rel=1e-9)


def test_a_users_binary_prior_jumps_where_the_ising_student_does():
    model = preset("bayes", prior=Prior(means=[-3, 3], variances=0))
    assert solve(model, 1.24468).self_overlap == pytest.approx(0.69376, abs=1e-5)
    assert solve(model, 1.24469).generalization_error < 1e-30


def test_gradients_match_finite_differences():
    def fields(inputs):
        found = classify("logistic", inputs[0], ridge=inputs[1], label_noise=inputs[2])
        return jnp.stack([found.generalization_error, found.norm, found.test_loss, found.energy])

    inputs = np.array([4.0, 0.05, 0.1])
    moves = np.diag(1e-4 * inputs)
    expected = np.array([(fields(inputs + move) - fields(inputs - move)) / (2 * move.sum()) for move in moves]).T
    np.testing.assert_allclose(jax.jacrev(fields)(inputs), expected, rtol=1e-6)


@pytest.mark.slow
def test_a_logistic_loss_that_overflows_is_right_or_flagged():
    rule = Potential(lambda d: jnp.log(1 + jnp.exp(-d)), bends=0)
    for alpha, ridge, must_hold in ((3.0, 0.1, True), (1e4, 1e-8, False), (100.0, 1e-4, False), (1.0, 0.0, False)):
        found = solve(Model(weights=FreeWeights(ridge=ridge), rule=rule), alpha)
        if found.converged or must_hold:
            expected = classify("logistic", alpha, ridge=ridge)
            for field in ("generalization_error", "norm", "test_loss"):
                assert getattr(found, field) == pytest.approx(float(getattr(expected, field)), rel=1e-7)
        else:
            assert "potential" in Status(int(found.status)).advice.lower()


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "ridge"), [(0.5, 0.0), (2.0, 0.5), (10.0, 1e-4), (300.0, 1e-8), (5.0, 0.0)])
def test_a_users_losses_agree_with_the_built_in_ones(alpha, ridge):
    hinge = preset("perceptron", ridge=ridge, label_noise=0.1)
    absolute = preset("least-absolute", ridge=ridge, output_noise=0.3, outlier_share=0.1, outlier_noise=20.0)
    for model, rule in ((hinge, HINGE), (absolute, ABSOLUTE)):
        found, expected = (
            solve(Model(teacher=model.teacher, weights=model.weights, rule=rule), alpha),
            solve(model, alpha),
        )
        for field in ("generalization_error", "norm", "test_loss", "energy", "training_error"):
            assert getattr(found, field) == pytest.approx(float(getattr(expected, field)), rel=1e-7, abs=1e-11)


def test_the_slope_in_a_ridge_of_zero_is_that_of_the_least_norm_fit():
    def fields(ridge):
        found = regress("least-squares", 0.5, ridge=ridge, output_noise=0.5)
        return jnp.stack([found.generalization_error, found.energy]), found.norm

    (error, energy), norm = jax.jacfwd(fields, has_aux=True)(0.0)
    assert error == pytest.approx(-2, rel=1e-9)
    assert energy == pytest.approx(float(norm**2 / 2), rel=1e-9)


@pytest.mark.slow
def test_a_ridge_of_zero_has_the_slope_from_above_and_no_curvature():
    def error(ridge):
        return classify("adatron", 1.0, ridge=ridge, label_noise=0.1).generalization_error

    both = jax.jit(jax.jacfwd(lambda ridge: (jax.grad(error)(ridge),) * 2, has_aux=True))
    curvature, slope = both(0.0)
    assert slope == pytest.approx(float(both(1e-7)[1]), rel=1e-5)
    assert np.isnan(curvature)


@pytest.mark.slow
def test_with_correlated_inputs_the_fields_have_a_size_of_their_own():
    found = solve(preset("least-squares", ridge=0.1, inputs=Spectrum([0.1, 1.9], teacher=[1, 0])), 2.0)
    variances = np.array([0.1, 1.9])
    curvature = optimize.brentq(lambda v: v * (1 + np.mean(variances / (0.1 + v * variances))) - 2, 0, 2)
    gains = curvature * variances / (0.1 + curvature * variances)
    error = (1 - gains[0]) ** 2 / (1 - np.mean(gains**2) / 2)
    assert found.teacher_overlap * found.field_norm == pytest.approx(gains[0], rel=1e-8)  # 0.554
    assert found.field_norm**2 == pytest.approx(error - 1 + 2 * gains[0], rel=1e-8)  # 0.395


HINGE = Potential(lambda d: jnp.maximum(1 - d, 0), kinks=1, bends=0)
ABSOLUTE = Potential(jnp.abs, kinks=0, bends=0)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: preset("gibbs", ridge=0.1), "J = 0"),
        (lambda: preset("perceptron", ridge=0.1, margin=0.0), "J = 0"),
        (lambda: preset("square", lasso=0.1, margin=0.0), "J = 0"),
        (lambda: preset("logistic", ridge=0.1, temperature=0.5), "temperature 0"),
        (lambda: preset("logistic", ridge=0.1, weights="ising"), "fixed norm"),
        (lambda: preset("logistic", ridge=-1), "ridge must be"),
        (lambda: preset("logistic", teacher_density=0.2), "give ridge or lasso"),
        (lambda: preset("hebb", lasso=0.2), "unbounded"),
        (lambda: preset("huber", label_noise=0.1), "no use"),
        (lambda: preset("huber", outlier_share=0.1), "both"),
        (lambda: preset("huber", lasso=0.1, inputs=Spectrum([1, 2])), "only for the ridge"),
        (lambda: Model(teacher=LinearTeacher(), rule=preset("hebb").rule), "real labels"),
        (lambda: Spectrum([1, -1]), "eigenvalues must be"),
        (lambda: Spectrum([1, 2], teacher=[1, 2, 3]), "one length"),
        (lambda: Spectrum([0, 2], teacher=[1, 0]), "field is 0"),
        (lambda: Spectrum.from_covariances(student=[[1]], teacher=[[1]], cross=[[2]], weights=[1]), "does not fit"),
        (lambda: Prior(means=0, variances=0), "not all 0"),
    ],
)
def test_refusals(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.parametrize("teacher", TEACHERS)
@pytest.mark.parametrize(
    ("rule", "penalty"),
    [
        pytest.param(rule, penalty, marks=() if (rule, penalty) == ("perceptron", "ridge") else pytest.mark.slow)
        for rule in ("hebb", "perceptron", "adatron", "square", "logistic")
        for penalty in ("ridge", "lasso")
        if (rule, penalty) != ("hebb", "lasso")
    ],
)
def test_every_teacher_and_loss(rule, penalty, teacher):
    model = preset(rule, **PLAIN | TEACHERS[teacher], **{penalty: 0.1})
    for alpha in (0.4, 3.0, 300.0):
        found = solve(model, alpha)
        assert found.stable
        assert found.training_loss < found.test_loss or "selection_threshold" in TEACHERS[teacher]
        assert (found.teacher_overlap < 0) == (teacher == "wide wedge")
