"""Transitions against known numbers. Models share their keywords, so that few programs are compiled."""

import math

import jax
import numpy as np
import pytest

import jaxreplica
from jaxreplica import preset, transitions
from jaxreplica.phases import landscape

pytestmark = pytest.mark.symmetric

CRITICAL = math.sqrt(2 * math.log(2))


def ising(temperature=0.0, label_noise=0.0):
    return preset("gibbs", weights="ising", temperature=temperature, label_noise=label_noise)


def sphere(**given):
    return preset("gibbs", **dict.fromkeys(["label_noise", "input_noise", "teacher_threshold", "margin"], 0.0) | given)


def check(events, expected, rtol=2e-9):
    assert [event.kind for event in events] == [kind for kind, _ in expected]
    np.testing.assert_allclose([event.alpha for event in events], [alpha for _, alpha in expected], rtol=rtol)


@pytest.mark.parametrize(
    ("parameters", "alpha"),
    [
        ({"label_noise": 0.1}, 2.992286007),
        ({"input_noise": 0.75}, 3.133095135),
        ({"teacher_threshold": 0.5}, 4.038589175),
        ({"margin": 0.5}, 1.786135655),
        ({"label_noise": 0.5}, 2.0),
        ({"label_noise": 0.5, "margin": 1.0}, 0.5195722296),
    ],
)
def test_replica_symmetry_of_error_counting_ends_at_the_capacity(parameters, alpha):
    check(transitions(sphere(**parameters), (0.1, 30)), [("capacity", alpha), ("instability", alpha)])


def test_negative_margin_breaks_replica_symmetry_before_the_capacity():
    model = sphere(label_noise=0.5, margin=-0.5)
    instability, capacity = transitions(model, (0, 10))
    assert (instability.kind, capacity.kind) == ("instability", "capacity")
    assert abs(jaxreplica.solve(model, instability.alpha).replicon) < 1e-9


def test_plain_learning_has_no_transition():
    assert transitions(sphere(), (0, 100)) == []


@pytest.mark.parametrize(
    ("width", "high", "expected"),
    [
        (1.5, 4, [("spinodal", 2.078661716), ("first-order", 2.148740388), ("spinodal", 2.339324947)]),
        (0.4, 8, [("spinodal", 5.03901371), ("first-order", 5.506634339), ("spinodal", 6.206959221)]),
        (CRITICAL, 10, [("spinodal", 2.35349895), ("first-order", 2.728896778)]),
    ],
)
def test_wedge(width, high, expected):
    check(transitions(preset("gibbs", wedge=width), (0.1, high)), expected)


def test_range_inside_the_loop_still_finds_the_jump():
    check(transitions(preset("gibbs", wedge=1.5), (2.14, 2.15)), [("first-order", 2.148740388)])


def test_ising_student_jumps_to_the_teacher():
    jump, spinodal = events = transitions(ising(), (0.1, 6))
    check(events, [("first-order", 1.24468399), ("spinodal", 1.492631818)], rtol=5e-9)
    assert (jump.overlap_below, jump.overlap_above) == pytest.approx((0.69376, 1), abs=1e-5)
    assert math.isnan(spinodal.overlap_above)


def test_ising_storage_freezes_within_the_proven_bounds():
    (event,) = transitions(ising(label_noise=0.5), (0.1, 3))
    assert event.kind == "zero-entropy"
    assert 0.833078599 <= event.alpha <= 0.833078600


def test_jump_from_a_frozen_state_ignores_the_temperature():
    colder, warmer = (transitions(ising(temperature, 0.05), (0.1, 2)) for temperature in (0.1, 0.2))
    assert [event.kind for event in colder] == [event.kind for event in warmer] == ["zero-entropy", "first-order"]
    assert colder[0].alpha < warmer[0].alpha
    assert colder[1].alpha == pytest.approx(1.835, abs=5e-4)
    assert colder[1].alpha == pytest.approx(warmer[1].alpha, rel=1e-10)


def test_ising_student_of_a_spherical_teacher_freezes():
    model = preset("gibbs", weights="ising", teacher_weights="spherical")
    check(transitions(model, (0.1, 1.3)), [("zero-entropy", 1.151861566)])


def test_annealed_ising_student_jumps():
    (jump,) = transitions(preset("annealed", weights="ising"), (0.1, 1.6))
    assert (jump.kind, jump.alpha) == ("first-order", pytest.approx(1.448, abs=5e-4))


def test_blind_ising_student_jumps_at_one_example_per_weight():
    (jump,) = events = transitions(preset("gibbs", weights="ising", wedge=CRITICAL), (0.1, 3))
    check(events, [("first-order", 1.0)])
    assert (jump.error_below, jump.error_above) == pytest.approx((0.5, 0), abs=1e-9)


def test_plain_student_of_a_wedge_turns_against_the_teacher():
    events = transitions(preset("gibbs", teacher_wedge=1.0, temperature=1.0), (20, 40))
    (jump,) = (event for event in events if event.kind == "first-order")
    assert jump.alpha == pytest.approx(34.6, abs=0.05)
    assert jump.overlap_above == pytest.approx(-0.99, abs=0.005)


def test_annealed_ising_student_of_a_wide_wedge_jumps_to_the_teachers_opposite():
    jump, spinodal = transitions(preset("annealed", weights="ising", teacher_wedge=2.0), (0.1, 1.8))
    assert (jump.kind, jump.overlap_above, spinodal.kind) == ("first-order", -1, "spinodal")
    assert jump.error_above == pytest.approx(math.erfc(2 / math.sqrt(2)))


def test_missing_state_is_reported(monkeypatch):
    monkeypatch.setattr(landscape, "freezing_points", lambda *_: [])
    with pytest.warns(RuntimeWarning, match="dominant state was not found"):
        events = transitions(ising(0.2, 0.05), (0.1, 3))
    assert events == []


@pytest.mark.parametrize("alpha", [2.0, (3, 1), (1, 1), (-1, 2), (0, math.inf), (1, 2, 3), ("a", "b"), None])
def test_bad_range_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        transitions(sphere(), alpha)


def test_names_and_tracers_are_refused():
    with pytest.raises(TypeError, match="must be a Model"):
        transitions("gibbs", (1, 2))
    with pytest.raises(TypeError, match="not under jit"):
        jax.jit(lambda width: transitions(preset("gibbs", wedge=width), (1, 2)))(1.0)
