"""A teacher from P(+1 | u) alone, against the closed forms of `SignTeacher`."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import Model, SignTeacher, Status, Teacher, preset, simulate, solve
from jaxreplica.models.rules import Optimal
from jaxreplica.numerics.price import slope
from jaxreplica.saddle.solution import Observables
from tests.helpers.hidden import bell_on_host, hidden_step, in_loop

pytestmark = pytest.mark.symmetric


class Ramp(eqx.Module):
    gain: float
    threshold: float
    flip: float

    def __call__(self, field):
        return self.flip + (1 - 2 * self.flip) * jax.nn.sigmoid(self.gain * (field - self.threshold))


class Jump(eqx.Module):
    threshold: float
    flip: float

    def __call__(self, field):
        return jnp.where(field > self.threshold, 1 - self.flip, self.flip)


@eqx.filter_jit
def derivatives(teacher, means, variance):
    def plus(mean, variance=variance):
        return teacher.likelihood(1, mean, variance)

    along_variance = slope(lambda variance: plus(means, variance))(variance)
    return jnp.stack([plus(means), slope(plus)(means), slope(slope(plus))(means), along_variance])


@pytest.mark.parametrize("gain", [0.5, 5.0, 2000.0, None])
def test_likelihood_and_its_derivatives_hold_as_the_variance_vanishes(gain):
    own = Teacher(Jump(0.3, 0.1)) if gain is None else Teacher(Ramp(gain, 0.3, 0.1))
    known = SignTeacher(teacher_gain=gain, teacher_threshold=0.3, label_noise=0.1)
    for variance in np.array([1.0, 0.05, 1e-4, 1e-8]):
        means = 0.3 + np.outer([1, variance**0.5], np.linspace(-3, 3, 31)).ravel()
        found, expected = (derivatives(teacher, means, np.asarray(variance)) for teacher in (own, known))
        assert np.all(np.abs(found - expected).max(axis=1) < 2e-9 * np.abs(expected).max(axis=1))


def assert_alike(model, own, alpha):
    found, expected = solve(dataclasses.replace(model, teacher=own), alpha), solve(model, alpha)
    assert (int(found.status), int(expected.status)) == (0, 0), alpha
    # The optimal potential is defined up to a constant.
    for name in set(Observables._fields) - ({"energy"} if isinstance(model.rule, Optimal) else set()):
        assert getattr(found, name) == pytest.approx(float(getattr(expected, name)), 1e-7, 1e-11, nan_ok=True), name


def hebb_error(teacher):
    return solve(Model(teacher=teacher, rule=preset("hebb").rule), 3.0).generalization_error


def replaced(teacher, name, value):
    return eqx.tree_at(lambda own: getattr(own.probability, name), teacher, jnp.float64(value))


def test_replaced_numbers_are_checked():
    teacher = Teacher(Ramp(2.0, 0.0, 0.1), monotone=True)
    assert replaced(teacher, "flip", 0.2).in_range()
    for name, value in (("gain", 1e4), ("flip", -0.1), ("flip", 0.9), ("gain", np.nan)):
        assert not replaced(teacher, name, value).in_range()


@pytest.mark.slow
def test_hebbs_error_is_the_closed_form_and_a_fault_gives_a_status():
    teacher = Teacher(Ramp(2.0, 0.0, 0.1), monotone=True)
    fields, weights = np.polynomial.hermite_e.hermegauss(200)
    signal = weights @ (0.8 * fields * np.tanh(fields)) / weights.sum()
    assert hebb_error(teacher) == pytest.approx(np.arctan(1 / (signal * 3**0.5)) / np.pi, rel=1e-9)
    model = Model(teacher=replaced(teacher, "flip", -0.1), rule=preset("hebb").rule)
    assert solve(model, 3.0).status == Status.INVALID_PARAMETER


@pytest.mark.parametrize(
    ("function", "given", "cause"),
    [
        (lambda u: jax.lax.stop_gradient(1.0 * (u > 0.7)), {"kinks": 0.7001}, "near u = 0.7.* kinks="),
        (Ramp(1e7, 0.3, 0.0), {}, "sharp step near u = 0.3"),
        (Ramp(1.0, 0.3, -0.1), {}, r"outside \[0, 1\]"),
        (Ramp(np.nan, 0.3, 0.1), {}, "NaN"),
        (Ramp(-1.0, 0.0, 0.1), {"monotone": True}, "falls"),
        (Ramp(1.0, 0.0, 0.1), {"panels": 1}, "panels must be"),
        (Ramp(1.0, 0.0, 0.1), {"kinks": np.inf}, "kinks must be"),
        (lambda u: jnp.stack([u, u]), {}, "probability must map one number"),
        pytest.param(Ramp(1.0, 0.3, 0.1), {"symmetric": True}, "declared symmetric", marks=pytest.mark.slow),
    ],
)
def test_refusals(function, given, cause):
    with pytest.raises(ValueError, match=cause):
        Teacher(function, **given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("gibbs", {"temperature": 0.3}),
        ("gibbs", {"temperature": 0.5, "weights": "ising"}),
        ("annealed", {"temperature": 0.3}),
        ("bayes", {}),
        ("bayes", {"teacher_density": 0.3}),
        ("optimal", {}),
        ("adaline", {}),
        ("hebb-queries", {}),
        ("perceptron", {"ridge": 0.1}),
    ],
)
def test_every_rule_gives_the_fields_of_label_noise(name, given):
    for flip, alpha in ((0.1, 0.5), (0.1, 30.0), (0.0, 3.0), (0.0, 1e4)):
        own = Teacher(Jump(0.0, flip), symmetric=True, monotone=True)
        assert_alike(preset(name, label_noise=flip, **given), own, alpha)


@pytest.mark.slow
@pytest.mark.parametrize("smooth", [False, True])
def test_gradients_in_a_closures_numbers_include_the_moving_threshold(smooth):
    def own(gain, threshold, flip):
        if smooth:
            return Teacher(lambda u: flip + (1 - 2 * flip) * jax.nn.sigmoid(gain * (u - threshold)), monotone=True)
        return Teacher(lambda u: jnp.where(u > threshold, 1 - flip, flip), monotone=True)

    def known(gain, threshold, flip):
        return SignTeacher(teacher_gain=gain if smooth else None, teacher_threshold=threshold, label_noise=flip)

    numbers = jnp.array([4.0, 0.4, 0.1])
    found, expected = (jax.value_and_grad(lambda x, of=of: hebb_error(of(*x)))(numbers) for of in (own, known))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-7, atol=1e-12)


@pytest.mark.slow
def test_a_wedge_is_searched_for_several_states_and_can_be_simulated():
    own = Teacher(lambda u: 1.0 * (u * (u * u - 1) > 0))
    model = preset("hebb", teacher_wedge=1.0)
    assert_alike(model, own, 2.0)
    runs = simulate(dataclasses.replace(model, teacher=own), 2.0, dimension=200, realizations=30, seed=0)
    errors = runs["generalization_error"]
    assert abs(errors.mean() - solve(model, 2.0).generalization_error) < 3 * errors.std() / 30**0.5


def test_a_function_without_numbers_needs_no_declaration():
    def chance(u):
        return 0.5 + 0.3 * jnp.sin(3 * u) + 0.1 * jnp.sign(u) * jnp.exp(-((abs(u) - 1.2345) ** 2) / 2e-6)

    teacher = Teacher(chance)
    assert teacher.symmetric
    # A Gaussian's average of the sine, and of the narrow bump at 1.2345.
    expected = 0.5 + 0.3 * np.sin(3 * 1.2345) * np.exp(-9 * 0.01 / 2) + 0.1 * (1 + 0.01 / 1e-6) ** -0.5
    assert teacher.likelihood(1, jnp.float64(1.2345), jnp.float64(0.01)) == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
def test_a_narrow_bump_is_found_in_a_loop_and_never_passed_over_in_a_callback():
    teacher = Teacher(lambda u: 0.5 + 0.3 * in_loop(lambda u, _: jnp.exp(-((u - 1.2345) ** 2) / 2e-6), u))
    expected = 0.5 + 0.3 * (1 + 0.01 / 1e-6) ** -0.5
    assert teacher.likelihood(1, jnp.float64(1.2345), jnp.float64(0.01)) == pytest.approx(expected, rel=1e-10)
    with pytest.raises(ValueError, match=r"near u = 1\.23"):
        Teacher(lambda u: 0.5 + 0.3 * bell_on_host(1.2345, 2e-4)(u))


@pytest.mark.slow
def test_a_hidden_threshold_has_a_slope_only_if_its_hint_moves_with_it():
    def slope(teacher):
        return float(jax.jit(jax.grad(lambda w: hebb_error(teacher(w))))(0.5))

    def hidden(w, hint):
        return Teacher(lambda u: 0.1 + 0.8 * hidden_step(u - w), kinks=[hint], monotone=True)

    expected = slope(lambda w: SignTeacher(teacher_threshold=w, label_noise=0.1))
    assert slope(lambda w: hidden(w, w)) == pytest.approx(expected, rel=1e-8)
    assert np.isnan(slope(lambda w: hidden(w, 0.5)))


def test_a_replaced_threshold_is_found_again_and_has_its_slope():
    def likelihood(teacher):
        return teacher.located().likelihood(1, jnp.float64(0.0), jnp.float64(1.0))

    slopes = eqx.filter_jit(eqx.filter_grad(likelihood))(replaced(Teacher(Jump(0.3, 0.1)), "threshold", 0.5))
    assert slopes.probability.threshold == pytest.approx(-0.8 * np.exp(-0.125) / np.sqrt(2 * np.pi), rel=1e-10)


@pytest.mark.slow
def test_the_slope_in_a_threshold_ignores_a_fixed_hint():
    def overlap(w):
        teacher = Teacher(lambda u: jnp.where(u > w, 0.9, 0.1), kinks=[0.4], monotone=True)
        return solve(Model(teacher=teacher, rule=preset("gibbs", temperature=0.5).rule), 3.0).teacher_overlap

    assert jax.jit(jax.grad(overlap))(0.4) == pytest.approx(-0.24758567, abs=1e-8)


def test_the_evidence_has_no_slope_in_a_noise_of_zero():
    @eqx.filter_jit
    @eqx.filter_grad
    def slopes(teacher):
        return teacher.located().evidence(jnp.float64(0.3), jnp.float64(1.0))

    clean, noisy = (slopes(Teacher(Jump(0.3, flip))).probability for flip in (0.0, 0.1))
    assert np.isnan(clean.flip)
    assert (clean.threshold, noisy.flip) == pytest.approx((-np.sqrt(2 / np.pi), 0.0), abs=1e-10)
