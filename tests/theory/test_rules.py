"""The rules of lecture 3: reference values, closed forms, edges and asymptotes."""

import math

import numpy as np
import pytest
from points import assert_reference, point, random_points, reference_cases, values

from jaxreplica import Status

pytestmark = pytest.mark.symmetric

LOSSES = ["hebb", "perceptron", "adatron", "square", "logistic"]
RULES = [*LOSSES, "adaline", "max-stability", "bayes", "optimal"]


def error(name, alpha, **parameters):
    return float(point(name, alpha, **parameters).generalization_error)


def unit_margin(name):
    return {"margin": 1.0} if name in ("perceptron", "adatron", "square") else {}


@pytest.mark.parametrize("case", reference_cases(RULES))
def test_reference(case):
    assert_reference(case, point(case["preset"], case["alpha"], **case["parameters"]))


@pytest.mark.parametrize("name", RULES)
def test_random_points_converge_and_none_beats_bayes(name):
    for parameters in random_points(name, 12):
        found = point(name, **parameters)
        if name == "max-stability" and found.status == Status.NO_SUCH_STUDENT:
            assert parameters["alpha"] > 2
            continue
        assert found.converged, parameters
        best = error("bayes", **{key: parameters[key] for key in parameters if key not in ("temperature", "margin")})
        assert found.generalization_error >= best * (1 - 1e-8), parameters
        if name == "optimal":
            assert found.generalization_error == pytest.approx(best, rel=1e-7), parameters


@pytest.mark.parametrize("name", RULES)
def test_no_examples_and_random_labels_teach_nothing(name):
    for alpha, flip in ((0.0, 0.0), (0.3, 0.5), (1.5, 0.5)):
        found = point(name, alpha, label_noise=flip, **unit_margin(name))
        assert found.converged
        assert found.generalization_error == pytest.approx(0.5, abs=1e-10)


@pytest.mark.parametrize("alpha", [1e-12, 1e-3, 1.0, 1e4, 1e12])
def test_hebb_has_its_closed_form(alpha):
    if alpha > 1e4 and not point("hebb", alpha).converged:
        assert np.isnan(error("hebb", alpha))  # outside the documented range a point may be flagged instead
        return
    assert error("hebb", alpha) == pytest.approx(math.atan(math.sqrt(math.pi / (2 * alpha))) / math.pi, rel=1e-8)


@pytest.mark.parametrize("alpha", [1e-6, 0.5, 1 - 1e-6, 1.0, 1 + 1e-6, 2.0, 1e4])
def test_adaline_has_its_closed_forms_through_alpha_one(alpha):
    square = (
        2 * alpha * (1 - alpha) / (math.pi - 2 * alpha) if alpha < 1 else 2 * (alpha - 1) / (math.pi + 2 * alpha - 4)
    )
    assert point("adaline", alpha).teacher_overlap == pytest.approx(math.sqrt(square), rel=1e-7)


def test_the_pseudo_inverse_is_best_at_its_landmark():
    assert error("adaline", 0.62) < min(error("adaline", 0.61), error("adaline", 0.64))


@pytest.mark.parametrize(("margin", "alpha"), [(1.0, 0.1), (1.0, 0.62), (0.0, 0.5), (-0.5, 0.5)])
def test_the_square_loss_interpolates_while_it_can(margin, alpha):
    found, overlap = point("square", alpha, margin=margin), alpha * margin * math.sqrt(2 / math.pi)
    assert found.teacher_overlap == pytest.approx(overlap, abs=1e-9)
    assert found.self_overlap == pytest.approx((alpha * margin**2 - overlap**2) / (1 - alpha), abs=1e-9)
    assert (found.energy, found.free_entropy) == (0, -math.inf)
    assert found.training_error == pytest.approx(float(margin < 0), abs=1e-9)


@pytest.mark.parametrize(("alpha", "temperature"), [(0.5, 0.1), (3.9, 1.0), (4.1, 1.0), (9.0, 0.1), (1e4, 0.01)])
def test_the_square_loss_at_margin_zero_freezes_into_a_glass(alpha, temperature):
    found = point("square", alpha, margin=0.0, temperature=temperature)
    assert found.self_overlap == pytest.approx(max(1 - temperature / (math.sqrt(alpha) - 1), 0) * (alpha > 1), abs=1e-9)
    assert found.teacher_overlap == pytest.approx(0, abs=1e-9)


def test_the_closed_form_of_the_square_loss_is_the_squared_hinge_at_a_large_margin():
    closed, general = (
        point(name, 2.0, margin=12.0, temperature=5.0, label_noise=0.1) for name in ("square", "adatron")
    )
    np.testing.assert_allclose(values(closed), values(general), rtol=1e-8)


@pytest.mark.parametrize("alpha", [1.5, 100.0])
def test_the_square_loss_at_margin_zero_finds_the_least_eigenvalue(alpha):
    found = point("square", alpha, margin=0.0)
    assert found.energy == pytest.approx((math.sqrt(alpha) - 1) ** 2 / 2, rel=1e-8)  # Marchenko and Pastur
    assert found.teacher_overlap == pytest.approx(0, abs=1e-8)


def test_the_most_stable_student_ends_at_the_capacity():
    assert point("max-stability", 2.0, label_noise=0.5).achieved_margin == pytest.approx(0, abs=1e-9)
    assert point("max-stability", 2.99228, label_noise=0.1).converged
    beyond = point("max-stability", 2.99229, label_noise=0.1)
    assert beyond.status == Status.NO_SUCH_STUDENT
    assert np.isnan(values(beyond)).all()


@pytest.mark.parametrize("name", ["perceptron", "adatron"])
def test_a_hinge_at_the_greatest_margin_gives_the_most_stable_student(name):
    stable = point("max-stability", 3.0, input_noise=0.3)
    for factor in (1 - 1e-7, 1, 1 + 1e-7):
        found = point(name, 3.0, input_noise=0.3, margin=factor * float(stable.achieved_margin))
        assert found.generalization_error == pytest.approx(float(stable.generalization_error), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "power", "constant", "digits"),
    [
        ("max-stability", 1, 0.5005, 4),
        ("bayes", 1, 0.4417, 4),
        ("optimal", 1, 0.4417, 4),
        ("hebb", 0.5, 1 / math.sqrt(2 * math.pi), 6),
        ("adaline", 0.5, math.sqrt((math.pi - 2) / (2 * math.pi**2)), 6),
    ],
)
def test_asymptotes_without_noise(name, power, constant, digits):
    assert 1e6**power * error(name, 1e6) == pytest.approx(constant, abs=0.5 * 10**-digits)


@pytest.mark.parametrize(("noise", "power"), [({"input_noise": 0.75}, -0.5), ({"label_noise": 0.1}, -1)])
def test_the_optimal_potentials_decay_under_noise(noise, power):
    assert math.log10(error("optimal", 1e6, **noise) / error("optimal", 1e5, **noise)) == pytest.approx(power, abs=1e-4)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("alpha", [0.3, 4.0])
def test_cooling_approaches_zero_temperature(name, alpha):
    cold, *warm = (
        point(name, alpha, label_noise=0.1, temperature=temperature, **unit_margin(name))
        for temperature in (0.0, 1e-2, 1e-6)
    )
    for field in ("generalization_error", "self_overlap", "energy"):
        far, near = (abs(getattr(found, field) - getattr(cold, field)) for found in warm)
        assert near < far / 50, field
