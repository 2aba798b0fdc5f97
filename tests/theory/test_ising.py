"""Ising weights: liquid, frozen and perfect states."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special
from variations import REFERENCE, RULES, TEACHERS, check_combination, check_reference, model, rules_with_slow

from jaxreplica import Ising, Model, Potential, SignTeacher, Solver, Status, preset, solve

pytestmark = pytest.mark.symmetric

LOSSES = {"logistic", "perceptron", "adatron", "square", "wedge student"}


def hinge(stability):
    return jnp.maximum(1 - stability, 0)


def ising(alpha, rule="gibbs", **parameters):
    return solve(model(rule, weights="ising", **parameters), alpha)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.slow if "teacher_weights" in case["parameters"] else ())
        for case in REFERENCE
        if "weights" in case["parameters"]
    ],
)
def test_reference_values(case):
    check_reference(case)


@pytest.mark.parametrize("teacher", TEACHERS)
@pytest.mark.parametrize("rule", rules_with_slow(*set(RULES) - LOSSES - {"annealed"}))
def test_every_teacher_and_rule(rule, teacher):
    check_combination(rule, teacher, weights="ising")


def test_storage_runs_out_of_entropy_where_ding_and_sun_say():
    below, above = ising(0.833078599, label_noise=0.5), ising(0.8331, label_noise=0.5)
    assert 0 < below.entropy < 1e-9
    assert below.self_overlap == pytest.approx(0.563949, abs=1e-6)
    assert (below.energy, above.entropy) == (0, 0)
    assert 0 < above.energy < 1e-4


def test_frozen_storage_tends_to_the_sherrington_kirkpatrick_limit():
    # Each example adds a small Gaussian term of variance 1/4, so the gain in energy grows as √α.
    gains = [(alpha / 2 - ising(alpha, label_noise=0.5).energy) / math.sqrt(alpha) for alpha in (1e3, 1e4)]
    assert gains[0] == pytest.approx(float(gains[1]), rel=1e-3)
    assert gains[1] < math.sqrt(math.log(2) / 2)  # the bound of independent energies


@pytest.mark.parametrize("temperature", [0.0, 0.1, 0.2])
def test_the_frozen_state_jumps_to_the_teacher_at_one_alpha(temperature):
    before, after = (ising(alpha, label_noise=0.05, temperature=temperature) for alpha in (1.834, 1.836))
    assert (before.entropy, after.teacher_overlap, after.generalization_error) == (0, 1, 0)
    assert before.teacher_overlap == pytest.approx(float(ising(1.834, label_noise=0.05).teacher_overlap), rel=1e-8)
    assert before.teacher_overlap < 0.75
    assert after.training_error == pytest.approx(0.05, rel=1e-10)


def test_hot_learning_approaches_the_high_temperature_limit():
    # There φ = s₀(R) − αβ arccos(R)/π, whose interior maximum meets J = T at αβ = 1.69.
    assert ising(165.0, temperature=100.0).teacher_overlap < 0.6
    assert ising(175.0, temperature=100.0).teacher_overlap == 1


@pytest.mark.slow
def test_the_wedge_at_its_critical_width_learns_nothing_and_then_everything():
    before, after = (ising(alpha, "wedge student", wedge=math.sqrt(2 * math.log(2))) for alpha in (0.9999, 1.0001))
    assert before.generalization_error == pytest.approx(0.5, abs=1e-9)
    assert after.generalization_error == 0


@pytest.mark.slow
def test_a_warm_wedge_student_still_finds_the_teacher():
    assert ising(7.4, "wedge student", wedge=0.93, temperature=1.2).teacher_overlap == 1


@pytest.mark.parametrize("rule", ["gibbs", pytest.param("annealed", marks=pytest.mark.slow)])
def test_a_plain_student_of_a_wide_wedge_ends_opposite_to_it(rule):
    found = ising(5.0, rule, teacher_wedge=2.0, temperature=0.5)
    assert found.teacher_overlap == -1
    assert found.generalization_error == pytest.approx(special.erfc(math.sqrt(2)), rel=1e-9)


@pytest.mark.slow
def test_the_annealed_theory_against_a_direct_maximisation():
    def loss(overlap):
        entropy = special.entr([(1 + overlap) / 2, (1 - overlap) / 2]).sum()
        return -entropy - 1.447 * math.log(1 - math.acos(overlap) / math.pi)

    best, found = optimize.minimize_scalar(loss, bounds=(0, 0.9), method="bounded"), ising(1.447, "annealed")
    assert found.free_entropy == pytest.approx(-best.fun, abs=1e-10)
    assert found.teacher_overlap == pytest.approx(best.x, abs=1e-5)
    assert ising(1.449, "annealed").generalization_error == 0


def test_an_annealed_student_of_a_spherical_teacher_ends_on_the_clipped_teacher():
    found = solve(preset("annealed", weights="ising", teacher_weights="spherical"), np.array([0.0, 1e4]))
    assert found.entropy[0] == pytest.approx(math.log(2))
    assert found.teacher_overlap[1] == pytest.approx(math.sqrt(2 / math.pi), rel=1e-6)


@pytest.mark.slow
def test_the_uninformed_branch_outlives_the_jump_and_has_gradients():
    def error(alpha):
        found = solve(preset("gibbs", weights="ising"), alpha, branch="uninformed")
        return found.generalization_error, found

    slope = jax.jit(jax.jacfwd(error, has_aux=True))
    change, found = slope(1.3)
    assert found.generalization_error == pytest.approx(0.2414, abs=5e-5)
    assert found.entropy < 0
    assert not found.stable
    ends = [slope(alpha)[1].generalization_error for alpha in (1.3 - 1e-5, 1.3 + 1e-5, 1.4926, 1.4927)]
    assert change == pytest.approx(float((ends[1] - ends[0]) / 2e-5), rel=1e-6)
    assert (ends[2] > 0.14, ends[3]) == (True, 0)


@pytest.mark.slow
def test_cold_hebbian_ising_weights_are_the_signs_of_hebbs():
    found = solve(preset("hebb", weights="ising", temperature=0.01), 2.0)
    assert found.teacher_overlap == pytest.approx(special.erf(math.sqrt(2.0 / math.pi)), abs=1e-4)


@pytest.mark.slow
def test_the_uninformed_branch_stays_behind():
    found = solve(preset("gibbs", weights="ising"), 1.3, branch="uninformed")
    assert found.generalization_error == pytest.approx(0.2414, abs=5e-5)
    assert ising(1.3).generalization_error == 0


def test_the_teacher_does_not_win_because_its_rivals_were_cut_short():
    found = solve(preset("annealed", weights="ising"), 1.0, solver=Solver(max_iterations=2))
    assert found.status == Status.ITERATION_LIMIT


@pytest.mark.slow
def test_weights_that_freeze_too_late_to_resolve_get_the_limit_of_the_liquid():
    temperatures = np.geomspace(3, 1e-3, 14)[-3:]
    liquid = [2.600404703e-6, 2.598877873e-6, 2.598437064e-6]  # 1 − R there
    found = ising(3.0, "adatron", selection_threshold=0.5)
    assert 1 - found.teacher_overlap == pytest.approx(np.polyfit(temperatures, liquid, 2)[-1], rel=2e-6)
    assert not found.stable


@pytest.mark.slow
def test_weak_input_noise_leaves_a_frozen_state_beside_the_teacher():
    # A share δ of wrong weights gains √(α δ^(3/2) ln(1/δ)) by chance and costs α δ/σ, so ε ~ √δ falls nearly as 1/α.
    alpha = np.geomspace(150, 600, 24)
    found = [solve(preset("gibbs", weights="ising", temperature=0.0, input_noise=0.015), one) for one in alpha]
    assert all(one.converged and one.entropy == 0 for one in found)
    powers = np.diff(np.log([one.generalization_error for one in found])) / np.diff(np.log(alpha))
    assert -1 < powers.min() < powers.max() < -0.85
    assert np.abs(np.diff(powers)).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.0, 0.01, 0.05])
def test_a_users_hinge_freezes_as_the_built_in_one_does(temperature):
    rule = Potential(hinge, temperature=temperature)
    found = solve(Model(teacher=SignTeacher(label_noise=0.1), weights=Ising(), rule=rule), 2.0)
    assert (found.teacher_overlap, found.self_overlap) == pytest.approx((0.6882022, 0.9287912), abs=1e-7)
    assert found.entropy == 0


@pytest.mark.slow
def test_a_loss_that_is_not_convex_has_every_peak_of_the_hot_limit():
    # At high T the examples act through their mean alone: φ = s₀(R) − αβ E V.
    def cost(stability, xp=jnp):
        return stability - 1.15 * xp.tanh(8 * stability)

    def free_entropy(overlap, load):
        t = np.linspace(-8, 8, 16001)
        density = (
            2 * special.ndtr(overlap * t / math.sqrt(1 - overlap**2)) * np.exp(-(t**2) / 2) / math.sqrt(2 * math.pi)
        )
        return special.entr([(1 + overlap) / 2, (1 - overlap) / 2]).sum() - load * np.trapezoid(
            density * cost(t, np), t
        )

    model = Model(weights=Ising(), rule=Potential(cost, temperature=100.0))
    overlaps = np.linspace(-0.999, 0.999, 1000)
    for load in (1.0, 1.8, 3.0):
        profile = [free_entropy(overlap, load) for overlap in overlaps]
        best = overlaps[np.argmax(profile)] if max(profile) > free_entropy(1 - 1e-12, load) else 1.0
        assert solve(model, 100 * load).teacher_overlap == pytest.approx(best, abs=2e-3)
