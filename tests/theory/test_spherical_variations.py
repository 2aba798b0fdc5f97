"""Thresholds, easy questions and wedges on the sphere."""

import math

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from variations import REFERENCE, RULES, TEACHERS, check_combination, check_reference, model, rules_with_slow

from jaxreplica import SignTeacher, preset, solve

pytestmark = pytest.mark.symmetric

CRITICAL_WIDTH = math.sqrt(2 * math.log(2))


@pytest.mark.parametrize("case", [case for case in REFERENCE if "weights" not in case["parameters"]])
def test_reference_values(case):
    check_reference(case)


@pytest.mark.parametrize("teacher", TEACHERS)
@pytest.mark.parametrize(
    "rule",
    rules_with_slow(*set(RULES) - {"logistic", "perceptron", "adatron", "square", "adaline", "max-stability", "hebb"}),
)
def test_every_teacher_and_rule(rule, teacher):
    check_combination(rule, teacher)


def output(u, teacher_threshold=0.0, teacher_wedge=0.0, **_):
    u = u - teacher_threshold
    return np.sign(u * (u * u - teacher_wedge**2))


@pytest.mark.parametrize("teacher", TEACHERS)
def test_hebb_follows_the_mean_of_label_times_field(teacher):
    given = TEACHERS[teacher]
    least, centre, width = (
        given.get(key, 0.0) for key in ("selection_threshold", "teacher_threshold", "teacher_wedge")
    )
    mean = integrate.quad(
        lambda u: u * output(u, **given) * stats.norm.pdf(u) * (abs(u) > least),
        -9,
        9,
        points=[-least, least, centre - width, centre, centre + width],
    )[0]
    signal = math.sqrt(3.0) * (1 - 2 * given.get("label_noise", 0.0)) * mean / (2 * stats.norm.sf(least))
    assert solve(model("hebb", **given), 3.0).teacher_overlap == pytest.approx(signal / math.hypot(1, signal), rel=1e-8)


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("mean", [0.0, 0.5, -1.0])
def test_easy_questions_with_input_noise(mean, noise):
    teacher = SignTeacher(
        selection_threshold=0.5, input_noise=noise, label_noise=0.1, teacher_threshold=-0.2, teacher_wedge=0.9
    )
    edges = np.array([-1.1, -0.2, 0.7])

    def density(u):
        positive = (np.array([1, -1, 1]) * stats.norm.cdf((u - edges) / (noise or 1e-300))).sum()
        return stats.norm.pdf(u, mean, 0.6) * (0.1 + 0.8 * positive) / (2 * stats.norm.sf(0.5))

    expected = integrate.quad(density, 0.5, 9, points=[0.7])[0] + integrate.quad(density, -9, -0.5, points=[-1.1])[0]
    assert teacher.likelihood(1, np.float64(mean), np.float64(0.36)) == pytest.approx(expected, abs=1e-11)


def test_a_fixed_threshold_slows_learning_to_one_over_root_log_alpha():
    # Only examples within the angle θ of u_min constrain the student, so α exp(−u_min²/2θ²) is about constant.
    alphas = np.array([1e3, 1e4, 1e5, 1e6, 1e7])
    errors = np.array([solve(preset("gibbs", selection_threshold=0.5), alpha).generalization_error for alpha in alphas])
    slopes = np.diff(1 / np.sin(np.pi * errors) ** 2) / np.diff(np.log(alphas))
    assert np.all(np.diff(slopes) > 0)
    assert slopes[-1] == pytest.approx(2 / 0.5**2, rel=0.12)


def test_a_plain_student_of_a_wedge_turns_against_it():
    before, after = (solve(model("gibbs", teacher_wedge=1.0, temperature=1.0), alpha) for alpha in (34.5, 34.7))
    assert before.teacher_overlap > 0.3
    assert after.teacher_overlap == pytest.approx(-0.99, abs=0.005)


def test_the_ground_state_turns_against_the_wedge_too():
    found = solve(model("gibbs", teacher_wedge=1.0), 1e4)
    assert found.energy / 1e4 == pytest.approx(2 * stats.norm.sf(1.0), rel=1e-3)


@pytest.mark.parametrize("width", [CRITICAL_WIDTH + shift for shift in (0, 1e-12, -1e-7, 1e-4)])
def test_nothing_is_learnt_near_the_critical_width(width):
    found = solve(model("wedge student", wedge=width), 2.7)
    assert found.generalization_error == pytest.approx(0.5, abs=1e-9)
    assert found.entropy == pytest.approx(-2.7 * math.log(2), abs=1e-9)
    assert solve(model("wedge student", wedge=width), 2.75).teacher_overlap > 0.8


def test_of_two_minima_in_q_the_lower_one_is_the_state():
    # Random labels give R = 0. A glassy minimum passes below the nearly blind one, so φ has a kink but no jump.
    alphas = np.linspace(7.40, 7.50, 11)
    found = [solve(model("wedge student", wedge=1.0, label_noise=0.5, temperature=0.2), alpha) for alpha in alphas]
    overlaps, values = np.array([[one.self_overlap, one.free_entropy] for one in found]).T
    assert overlaps[-1] - overlaps[0] > 0.3
    assert np.all(np.diff(values, 2) < 1e-6)


def test_a_wedge_of_no_width_is_a_perceptron():
    noisy = {"label_noise": 0.1, "temperature": 0.0}
    for alpha in (2.0, 6.0):
        wedge, plain = solve(model("wedge student", wedge=0.0, **noisy), alpha), solve(model("gibbs", **noisy), alpha)
        assert wedge.generalization_error == pytest.approx(float(plain.generalization_error), rel=1e-8)
        assert wedge.training_error == pytest.approx(float(plain.training_error), rel=1e-8)


def test_the_annealed_wedge_takes_the_global_maximum():
    def free_entropy(overlap, alpha):
        def agree(u):
            edges = (np.array([-1.5, 0, 1.5]) - overlap * u) / math.sqrt(1 - overlap**2)
            positive = (np.array([1, -1, 1]) * stats.norm.sf(edges)).sum()
            return stats.norm.pdf(u) * positive

        return math.log(1 - overlap**2) / 2 + alpha * math.log(
            2 * (integrate.quad(agree, -1.5, 0)[0] + integrate.quad(agree, 1.5, 9)[0])
        )

    for alpha in (1.5, 3.5):
        peaks = [
            optimize.minimize_scalar(lambda r, alpha=alpha: -free_entropy(r, alpha), bounds=bounds, method="bounded")
            for bounds in ((-0.5, 0.6), (0.6, 0.999))
        ]
        found = solve(model("annealed", wedge=1.5), alpha)
        assert found.free_entropy == pytest.approx(-min(peak.fun for peak in peaks), rel=1e-7)


@pytest.mark.slow
def test_gradients_follow_the_branch_asked_for():
    def error(alpha, width):
        return solve(preset("gibbs", wedge=width), alpha, branch="informed").generalization_error

    both = jax.jit(jax.value_and_grad(error, argnums=(0, 1)))
    value, slopes = both(2.1, 1.5)
    assert value < solve(model("wedge student", wedge=1.5), 2.1).generalization_error - 0.05
    assert slopes[0] == pytest.approx(float((both(2.1 + 1e-5, 1.5)[0] - both(2.1 - 1e-5, 1.5)[0]) / 2e-5), rel=1e-6)
    assert slopes[1] == pytest.approx(float((both(2.1, 1.5 + 1e-5)[0] - both(2.1, 1.5 - 1e-5)[0]) / 2e-5), rel=1e-6)


def test_a_wedge_student_has_no_margin():
    with pytest.raises(ValueError, match="wedge or margin"):
        preset("gibbs", wedge=1.0, margin=0.5)
