"""Online learning, against reference values and SciPy's solution of the closed forms. Few structures are compiled."""

import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxreplica
from jaxreplica import Model, Modulation, SignTeacher, Status, plot, preset, solve

REFERENCE = json.loads((Path(__file__).parent / "reference/online.json").read_text())
slow = pytest.mark.slow


def curve(model, *alphas):
    """The solution at up to four α, from the one program for that length."""
    solution = solve(model, np.resize(np.array(alphas, float), 4))
    return jax.tree.map(lambda field: np.asarray(field)[: len(alphas)], solution)


def errors(name, *alphas, **parameters):
    return curve(preset(f"online-{name}", **{"label_noise": 0.0} | parameters), *alphas).generalization_error


def by_scipy(name, alphas, rate, noise, overlap=0.0, norm=1.0):
    """ε and √Q, from ⟨Fu⟩, ⟨Fλ⟩ and ⟨F²⟩ in closed form."""
    c = 1 - 2 * noise

    def change(alpha, state):
        r, size = math.cos(state[0]), math.exp(state[1])
        e, s, speed = state[0] / math.pi, math.sin(state[0]), rate(alpha)
        a = noise + c * (e - r * s / math.pi)
        fu, fl, ff = {
            "hebb": (c * math.sqrt(2 / math.pi) / size, c * r * math.sqrt(2 / math.pi) / size, size**-2),
            "perceptron": np.array([c - r, c * r - 1, (noise + c * e) * math.sqrt(2 * math.pi) / size])
            / (math.sqrt(2 * math.pi) * size),
            "adatron": (c * s / math.pi - c * r * e - noise * r, -a, a),
        }[name]
        growth = speed * fl + speed**2 * ff / 2
        return [-(speed * fu - r * growth) / s, growth]

    start = [math.acos(overlap), math.log(norm)]
    path = solve_ivp(change, (0, alphas[-1]), start, "DOP853", alphas, rtol=1e-12, atol=1e-14).y
    return path[0] / math.pi, np.exp(path[1])


def reference_case(case):
    dear = case["preset"] in ("online-hebb", "online-adatron") or case["parameters"].get("teacher_units") == 3
    return pytest.param(case, marks=[slow] * dear, id=f"{case['preset']}-{case['alpha']}")


@pytest.mark.parametrize("case", [*map(reference_case, REFERENCE)])
def test_reference_values(case):
    found = curve(preset(case["preset"], **case["parameters"]), case["alpha"])
    for field, expected in case["expect"].items():
        assert getattr(found, field)[0] == pytest.approx(expected, rel=case["rtol"], abs=0), field


@pytest.mark.parametrize("name", ["perceptron", pytest.param("hebb", marks=slow), pytest.param("adatron", marks=slow)])
def test_random_curves_follow_the_closed_forms(name):
    random = np.random.default_rng(0)
    for _ in range(8):
        rate, noise, overlap, norm = random.uniform([0.1, 0, -0.9, 0.01], [1.9, 0.5, 0.9, 3])
        alphas = np.sort(10 ** random.uniform(-2, 2, 4))
        parameters = {"learning_rate": rate, "label_noise": noise, "initial_overlap": overlap, "initial_norm": norm}
        found = curve(preset(f"online-{name}", **parameters), *alphas[::-1])
        expected = by_scipy(name, alphas, lambda _, rate=rate: rate, noise, overlap, norm)
        np.testing.assert_allclose([found.generalization_error[::-1], found.norm[::-1]], expected, rtol=2e-8)


def test_landmarks_of_the_perceptron_and_the_optimal_rule():
    assert errors("perceptron", 0.0, 1e4) == pytest.approx([0.5, (2 / 3e4) ** (1 / 3) / math.pi], rel=3e-3)
    for rate in (0.5, 3.0):
        assert errors("perceptron", 500, label_noise=0.1, learning_rate=rate) == pytest.approx(math.acos(0.8) / math.pi)
    assert 1e6 * errors("optimal", 1e6) == pytest.approx(0.8834, abs=1e-4)
    assert 1e6 * errors("optimal", 1e6, label_noise=0.1) == pytest.approx(1.834, abs=1e-3)
    found = curve(preset("online-optimal", label_noise=0.1, initial_overlap=0.2), 0.5, 50.0)
    assert found.norm / found.teacher_overlap == pytest.approx(5.0, rel=1e-8)


@slow
def test_landmarks_of_hebb_and_adatron():
    assert errors("hebb", 1e6, label_noise=0.1) == pytest.approx(1 / (0.8 * math.sqrt(2e6 * math.pi)), rel=1e-4)
    assert errors("hebb", 2.0, initial_norm=1e-12) == pytest.approx(math.acos((1 + math.pi / 4) ** -0.5) / math.pi)
    assert 1e6 * errors("adatron", 1e6) == pytest.approx(3 / 2, rel=1e-4)
    assert 1e6 * errors("adatron", 1e6, learning_rate=1.5) == pytest.approx(4 / 3, rel=1e-4)
    fading = curve(preset("online-adatron", label_noise=0.1), 1e3, 2e4)
    assert fading.norm == pytest.approx([5e-32, 0.0], rel=0.1, abs=0)
    assert fading.generalization_error[1] == pytest.approx(fading.generalization_error[0])


def soft(*alphas, **parameters):
    return curve(preset("online-soft-committee", **parameters), *alphas)


def test_the_plateau_at_a_small_rate():
    start = {"initial_teacher_overlaps": np.full((2, 2), 0.1), "initial_self_overlaps": np.full((2, 2), 0.02)}
    found = soft(1e13, learning_rate=1e-9, **start)
    assert found.generalization_error == pytest.approx(1 / 3 - 4 / math.pi * math.asin(1 / 4), rel=1e-5)
    np.testing.assert_allclose(found.order_parameters["self_overlaps"], 1 / 3, rtol=1e-5)
    np.testing.assert_allclose(found.order_parameters["teacher_overlaps"], 6**-0.5, rtol=1e-5)


def test_rounding_does_not_lead_off_the_plateau():
    found = soft(1000, 3000, initial_teacher_overlaps=0.0, initial_self_overlaps=[[0.5, 0.0], [0.0, 0.3]])
    assert found.generalization_error == pytest.approx([0.0206565] * 2, abs=1e-6)


@pytest.mark.parametrize(
    ("units", "rate"), [(2, 2.30683), pytest.param(1, 4.05578, marks=slow), pytest.param(3, 1.62067, marks=slow)]
)
def test_the_greatest_rate_at_which_the_perfect_student_is_stable(units, rate):
    start = {"hidden_units": units, "initial_teacher_overlaps": 1.0, "initial_self_overlaps": 1 + 1e-7}
    below, above = (soft(400, 1000, learning_rate=rate + step, **start).generalization_error for step in (-1e-4, 1e-4))
    assert below[1] < below[0]
    assert above[1] > above[0]


def test_slopes_match_differences_and_a_bad_point_spoils_no_other():
    def error(point):
        return solve(
            preset("online-perceptron", learning_rate=point[0], label_noise=0.1), point[1]
        ).generalization_error

    points = jnp.array([[1.5, 5.0], [-1.0, 5.0], [0.0, 3.0], [1.5, 2.0]])
    slopes = np.asarray(jax.vmap(jax.grad(error))(points))
    assert np.isnan(slopes[1]).all()
    for (rate, alpha), found in zip(np.asarray(points)[[0, 2, 3]], slopes[[0, 2, 3]], strict=True):
        sides = [by_scipy("perceptron", [alpha], lambda _, r=rate + h: r, 0.1)[0][0] for h in (-1e-5, 1e-5)]
        times = by_scipy("perceptron", [alpha - 1e-4, alpha + 1e-4], lambda _, r=rate: r, 0.1)[0]
        assert found == pytest.approx([np.diff(sides)[0] / 2e-5, np.diff(times)[0] / 2e-4], rel=1e-5, abs=1e-9)


@slow
def test_second_derivatives_and_those_in_a_matrix():
    def error(rate):
        return solve(preset("online-hebb", learning_rate=rate), 3.0).generalization_error

    sides = [by_scipy("hebb", [3.0], lambda _, r=0.7 + h: r, 0.0)[0][0] for h in (-1e-3, 0, 1e-3)]
    assert float(jax.hessian(error)(0.7)) == pytest.approx(np.diff(sides, 2)[0] / 1e-6, rel=1e-4)

    def late(overlaps):
        return solve(preset("online-soft-committee", initial_teacher_overlaps=overlaps), 80.0).generalization_error

    start, move = np.array([[0.05, 0.01], [0.0, 0.03]]), np.array([[0.0, 1e-5], [0.0, 0.0]])
    sides = [soft(80, initial_teacher_overlaps=start + side * move).generalization_error[0] for side in (-1, 1)]
    assert float(jax.grad(late)(start)[0, 1]) == pytest.approx(np.diff(sides)[0] / 2e-5, rel=1e-5)


@slow
def test_a_schedule_with_a_brief_pulse_and_the_slope_in_the_time_of_a_jump():
    def error(switch):
        def rate(alpha):
            return jnp.where(alpha < switch, 2.0, 0.5) + jnp.where((alpha > 30) & (alpha < 30.001), 100.0, 0.0)

        return solve(preset("online-hebb", learning_rate=rate), 40.0).generalization_error

    def exact(switch):
        pieces = np.array([[switch, 2.0], [39.999 - switch, 0.5], [0.001, 100.5]])
        signal, noise = math.sqrt(2 / math.pi) * pieces[:, 0] @ pieces[:, 1], pieces[:, 0] @ pieces[:, 1] ** 2
        return math.atan2(math.sqrt(1 + noise), signal) / math.pi

    value, slope = jax.value_and_grad(error)(4.0)
    assert float(value) == pytest.approx(exact(4.0), rel=1e-8)
    assert float(slope) == pytest.approx((exact(4.0001) - exact(3.9999)) / 2e-4, rel=1e-6)


@slow
def test_a_modulation_of_ones_own_has_the_curve_and_the_slope_of_the_rule_that_it_spells_out():
    def error(rate):
        rule = Modulation(lambda field, label, overlap, norm: rate * label * (label * field < 0))
        return solve(Model(teacher=SignTeacher(label_noise=0.1), rule=rule), 5.0).generalization_error

    value, slope = jax.value_and_grad(error)(1.5)
    low, middle, high = (by_scipy("perceptron", [5.0], lambda _, r=1.5 + h: r, 0.1)[0][0] for h in (-1e-4, 0, 1e-4))
    assert float(value) == pytest.approx(middle, rel=1e-8)
    assert float(slope) == pytest.approx((high - low) / 2e-4, rel=1e-5)


@slow
def test_sweeps_files_plots_and_tuning(tmp_path):
    data = jaxreplica.sweep("online-soft-committee", alpha=[0, 60], learning_rate=[0.5, 1.0], hidden_units=2)
    assert data["teacher_overlaps"].shape == (2, 2, 2, 2)
    assert data["generalization_error"].values[:, 1] == pytest.approx(soft(0, 60).generalization_error, rel=1e-7)
    jaxreplica.save(data, tmp_path / "soft.csv")
    assert jaxreplica.load(tmp_path / "soft.csv").equals(data)
    assert len(plot.curves(data).lines) >= 2
    best = jaxreplica.tune("online-optimal", {"learning_rate": (0.2, 1.9)}, alpha=5.0)
    assert best["learning_rate"].item() == pytest.approx(1.0, abs=1e-5)


@slow
def test_a_path_that_runs_out_of_steps_keeps_its_earlier_points():
    assert curve(preset("online-perceptron", label_noise=0.1), 5.0, 1e9).status.tolist() == [0, Status.NOT_FINITE]


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("online-optimal", {"initial_overlap": 0.0}, "must be above 0"),
        ("online-optimal", {"teacher_wedge": 0.5}, "wedge"),
        ("online-hebb", {"initial_norm": 0.0}, "initial_norm must be in"),
        ("online-hebb", {"learning_rate": lambda alpha: jnp.ones(2)}, "a learning rate must map"),
        ("online-hebb", {"temperature": 0.1}, "no use"),
        ("online-soft-committee", {"hidden_units": 33}, "from 1 to 32"),
        ("online-soft-committee", {"teacher_units": 2.5}, "whole number"),
        ("online-soft-committee", {"initial_teacher_overlaps": 0.8}, "no weights have"),
        ("online-soft-committee", {"initial_self_overlaps": [[1, 0.1], [0, 1]]}, "symmetric"),
        ("online-soft-committee", {"initial_self_overlaps": np.eye(3)}, r"shape \(2, 2\)"),
        ("online-soft-committee", {"initial_self_overlaps": [[1, 0], [1]]}, "differ in length"),
    ],
)
def test_refusals(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        preset(name, **parameters)


def test_there_are_no_transitions_to_look_for():
    with pytest.raises(ValueError, match="no phases"):
        jaxreplica.transitions(preset("online-hebb"), (1, 2))
