"""Error counting, quenched and annealed: reference values, edges, identities and asymptotes."""

import math

import jax
import numpy as np
import pytest
from points import FIELDS, assert_reference, point, random_points, reference_cases, values
from scipy import integrate, optimize, special, stats

from jaxreplica import Status, preset, solve

pytestmark = pytest.mark.symmetric


def error(name, alpha, **parameters):
    return float(point(name, alpha, **parameters).generalization_error)


@pytest.mark.parametrize("case", reference_cases(["gibbs", "annealed"]))
def test_reference(case):
    assert_reference(case, point(case["preset"], case["alpha"], **case["parameters"]))


def test_random_points_converge_and_hold_on_a_doubled_quadrature():
    for parameters in random_points("gibbs", 200):
        plain, doubled = point("gibbs", **parameters), point("gibbs", nodes=32, **parameters)
        assert plain.converged, parameters
        np.testing.assert_allclose(values(plain), values(doubled), rtol=1e-7, atol=1e-11, err_msg=str(parameters))


def test_an_absent_parameter_is_zero_and_an_array_of_alpha_gives_arrays():
    alphas = np.array([[0, 1], [5, 100]])
    found = solve(preset("gibbs"), alphas)
    for index in np.ndindex(alphas.shape):
        np.testing.assert_allclose(values(found)[:, *index], values(point("gibbs", alphas[index])), rtol=1e-8)


def test_new_values_never_recompile():
    point("gibbs", 1.0)
    events = []

    def listen(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        point("gibbs", 7.0, temperature=0.3, label_noise=0.2)
        point("gibbs", 20.0, margin=1.0, input_noise=2.0)
        quiet = list(events)
        jax.jit(lambda x: x + 1)(0.0)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not quiet
    assert events, "the listener must hear a compilation that does happen"


@pytest.mark.parametrize("name", ["gibbs", "annealed"])
@pytest.mark.parametrize("temperature", [0.0, 0.5])
def test_no_examples(name, temperature):
    found = point(name, 0.0, temperature=temperature, label_noise=0.1)
    assert (found.generalization_error, found.teacher_overlap, found.free_entropy) == (0.5, 0, 0)
    assert found.stable


def test_the_first_example_halves_the_sphere():
    assert point("gibbs", 0.0).information_gain == pytest.approx(math.log(2), rel=1e-9)
    assert point("gibbs", 1e-14).teacher_overlap == pytest.approx(2e-14 / math.pi, rel=1e-7, abs=0)


@pytest.mark.parametrize("margin", [-1.0, 0.0, 0.5, 3.0])
def test_storage_runs_through_gardners_capacity(margin):
    capacity = 1 / ((1 + margin**2) * special.ndtr(margin) + margin * stats.norm.pdf(margin))
    below, at, above = (point("gibbs", capacity * f, margin=margin, label_noise=0.5) for f in (1 - 1e-6, 1, 1 + 1e-6))
    for found in (below, at, above):
        assert found.teacher_overlap == pytest.approx(0, abs=1e-12)
    assert 1 - 1e-4 < below.self_overlap < 1 == at.self_overlap == above.self_overlap
    assert below.energy == 0 == at.energy
    assert 0 < above.energy < 1e-5
    assert not above.stable


@pytest.mark.parametrize("alpha", [2.5, 10.0, 1e4])
def test_storage_past_capacity_has_gardner_and_derridas_error(alpha):
    def load(reach):
        return alpha * integrate.quad(lambda t: t * t * stats.norm.pdf(t), -reach, 0, epsrel=1e-12)[0] - 1

    expected = special.ndtr(-optimize.brentq(load, 1e-3, 10))
    assert point("gibbs", alpha, label_noise=0.5).training_error == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(("noise", "capacity"), [({"label_noise": 0.1}, 2.992286), ({"input_noise": 0.75}, 3.133095)])
def test_one_curve_runs_through_the_capacity(noise, capacity):
    below, above = (point("gibbs", capacity + side, **noise) for side in (-1e-6, 1e-6))
    assert below.self_overlap < 1 == above.self_overlap
    assert below.generalization_error == pytest.approx(float(above.generalization_error), rel=1e-4)


def test_the_matched_temperature_gives_equal_overlaps_and_the_teachers_training_error():
    generator = np.random.default_rng(0)
    for flip, log_alpha in generator.uniform([0.001, -2], [0.49, 4], (20, 2)):
        found = point("gibbs", 10**log_alpha, label_noise=flip, temperature=1 / math.log((1 - flip) / flip))
        assert found.self_overlap == pytest.approx(float(found.teacher_overlap), rel=1e-8)
        assert found.training_error == pytest.approx(flip, rel=1e-7)


def test_the_annealed_error_is_above_the_quenched_without_noise():
    for alpha in np.geomspace(0.01, 1e4, 25):
        assert error("annealed", alpha) >= error("gibbs", alpha)


@pytest.mark.parametrize("name", ["gibbs", "annealed"])
def test_training_error_and_information_gain_are_slopes_of_the_free_entropy(name):
    generator, moves = np.random.default_rng(1), 1 + 1e-3 * np.array([-2, -1, 1, 2])
    stencil = np.array([1, -8, 8, -1]) / 12e-3
    for log_alpha, log_beta, flip in generator.uniform([-1, -1, 0], [3, 1, 0.5], (6, 3)):
        alpha, beta, noise = 10**log_alpha, 10**log_beta, {"label_noise": flip, "input_noise": flip}
        found = point(name, alpha, temperature=1 / beta, **noise)
        in_beta = stencil @ [point(name, alpha, temperature=1 / (beta * f), **noise).free_entropy for f in moves]
        in_alpha = stencil @ [point(name, alpha * f, temperature=1 / beta, **noise).free_entropy for f in moves]
        assert found.training_error == pytest.approx(-in_beta / beta / alpha, rel=1e-6)
        assert found.information_gain == pytest.approx(-in_alpha / alpha, rel=1e-6)


def test_asymptotes_without_noise():
    assert 1e6 * error("annealed", 1e6) == pytest.approx(1, rel=1e-5)
    assert 1e6 * error("gibbs", 1e6) == pytest.approx(0.62466, abs=5e-6)


def test_asymptotes_of_the_ground_state_under_noise():
    assert 1e5 * error("gibbs", 1e5, label_noise=0.1) == pytest.approx(2.07, abs=5e-3)
    ratio = error("gibbs", 1e12, input_noise=0.75) / error("gibbs", 1e11, input_noise=0.75)
    assert math.log10(ratio) == pytest.approx(-1 / 4, abs=1e-3)


@pytest.mark.parametrize("alpha", [2.0, 8.0])
def test_cooling_approaches_zero_temperature(alpha):
    cold = point("gibbs", alpha, label_noise=0.1)
    warm = [point("gibbs", alpha, label_noise=0.1, temperature=temperature) for temperature in (1e-1, 1e-3, 1e-5)]
    for field in ("generalization_error", "energy"):
        gaps = [abs(getattr(found, field) - getattr(cold, field)) for found in warm]
        assert gaps[2] < 1e-4 < gaps[0]
        assert gaps[1] < gaps[0] / 10


def test_the_ground_state_overfits():
    assert error("gibbs", 5.0, label_noise=0.1, temperature=0.3) < error("gibbs", 5.0, label_noise=0.1) - 0.02


@pytest.mark.parametrize("parameters", [{"alpha": 1e300}, {"alpha": 1e300, "temperature": 1e-300, "label_noise": 0.1}])
def test_a_point_that_cannot_be_solved_has_no_numbers(parameters):
    found = point("gibbs", **parameters)
    assert Status(int(found.status)) != Status.CONVERGED
    assert not found.converged
    assert not found.stable
    assert all(np.isnan(getattr(found, field)) for field in FIELDS)
