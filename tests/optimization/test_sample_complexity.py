"""`examples_needed`, against closed forms and known thresholds, and its search on made-up curves."""

import shlex
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ridge_regression import ridge_error
from scipy.optimize import brentq

import jaxreplica
from jaxreplica import Status, examples_needed, preset
from jaxreplica.cli import run
from jaxreplica.optimization import sample_complexity


def ridgeless(noise):
    return preset("least-squares", ridge=0.0, output_noise=noise)


def first_crossing(error, noise):
    """The lesser root of 1 − α + σ²α/(1 − α) = ε."""
    middle = (error + noise**2) / 2
    return 1 - middle - (middle**2 - noise**2) ** 0.5


@pytest.mark.parametrize(("noise", "expected"), [(0.0, 8.68), (0.1, 17.89), (0.2, 34.99)])
def test_bayes_needs_the_known_numbers_of_examples(noise, expected):
    model = preset("bayes", label_noise=noise)
    alpha = examples_needed(model, 0.05)
    assert alpha == pytest.approx(expected, abs=0.005)
    assert jaxreplica.solve(model, alpha).generalization_error == pytest.approx(0.05, rel=1e-9)


@pytest.mark.parametrize("noise", [0.3, 0.01])
def test_the_first_crossing_of_a_double_descent_is_found_however_shallow_the_dip(noise):
    bottom = 2 * noise - noise**2
    for error in (0.9, 1.00001 * bottom):
        assert examples_needed(ridgeless(noise), error) == pytest.approx(first_crossing(error, noise), rel=1e-8)
    error = 0.99999 * bottom
    assert examples_needed(ridgeless(noise), error) == pytest.approx(1 + noise**2 / error, rel=1e-8)


def test_an_error_may_need_no_examples_or_be_out_of_reach():
    assert examples_needed(ridgeless(0.5), 1.0) == 0
    assert examples_needed(ridgeless(0.5), 0.24, field="prediction_error") == np.inf
    assert examples_needed(ridgeless(0.5), 0.01, max_alpha=25) == np.inf
    assert examples_needed(ridgeless(0.5), 0.26, field="prediction_error") == pytest.approx(26, rel=1e-8)
    assert examples_needed(ridgeless(0.0), 0.0) == pytest.approx(1, rel=1e-7)


def made_up(monkeypatch, curve, status=lambda alpha: 0):
    def solve(model, alpha, **settings):
        codes = np.broadcast_to(status(alpha := np.asarray(alpha)), alpha.shape).astype(np.int32)
        return SimpleNamespace(generalization_error=np.where(codes, np.nan, curve(alpha)), status=codes)

    monkeypatch.setattr(sample_complexity, "solve", solve)
    return lambda errors: examples_needed(preset("hebb"), np.array(errors))


def test_an_array_of_errors_meets_jumps_failures_and_the_end_of_all_students(monkeypatch):
    errors = [[0.5, 0.2], [0.1, 0.01]]
    needed = made_up(monkeypatch, lambda alpha: np.where(alpha < 3, 1, 0.5) / (1 + alpha))
    np.testing.assert_allclose(needed(errors), [[1, 3], [4, 49]], rtol=1e-9)
    needed = made_up(monkeypatch, lambda alpha: 1 / (1 + alpha), lambda alpha: (alpha > 9.001) * Status.NO_SUCH_STUDENT)
    np.testing.assert_allclose(needed(errors), [[1, 4], [9, np.inf]], rtol=1e-9)
    needed = made_up(monkeypatch, lambda alpha: 1 / (1 + alpha), lambda alpha: (abs(alpha - 7) < 2) * Status.SINGULAR)
    with pytest.warns(RuntimeWarning, match='status "singular"'):
        np.testing.assert_allclose(needed(errors), [[1, 4], [np.nan, np.nan]], rtol=1e-9)


@pytest.mark.parametrize(
    ("error", "options", "cause"),
    [
        (-0.1, {}, "error must be in"),
        ([0.1, np.nan], {}, "got nan"),
        (0.1, {"field": "prediction"}, "did you mean prediction_error"),
        (0.1, {"max_alpha": np.inf}, "max_alpha must be in"),
    ],
)
def test_refusals(error, options, cause):
    with pytest.raises(ValueError, match=cause):
        examples_needed(ridgeless(0.5), error, **options)


def test_the_command_says_what_is_out_of_reach(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    line = "examples-needed least-squares --ridge 0.1 --output-noise 0.2,0.6 --error 0.3 --field prediction-error"
    assert run(shlex.split(f"{line} --out r.csv --plot r.png")) == 0
    out, err = capsys.readouterr()
    expected = brentq(lambda alpha: ridge_error(alpha, 0.1, 0.2) - 0.26, 0.1, 9)
    assert [row.split(None, 3) for row in out.splitlines()[1:]] == [
        ["0.2", "0.3", f"{expected:.6g}", "reached"],
        ["0.6", "0.3", "inf", "out of reach"],
    ]
    assert err.startswith("1 of 2 out of reach")
    np.testing.assert_allclose(jaxreplica.load("r.csv")["examples_needed"], [expected, np.inf], rtol=1e-8)


@pytest.mark.slow
def test_derivatives_are_those_of_the_closed_form_and_an_unreached_error_spoils_no_other():
    def needed(error, noise):
        return examples_needed(ridgeless(noise), error)

    for derivative in (jax.grad, jax.hessian):
        np.testing.assert_allclose(*(derivative(f, (0, 1))(0.7, 0.3) for f in (needed, first_crossing)), rtol=1e-6)
    slopes = jax.jacrev(needed, 1)(jnp.array([2.0, 0.1, 0.0]), 0.3)
    np.testing.assert_allclose(slopes, [0, 2 * 0.3 / 0.1, np.nan], rtol=1e-6)
    traced = jax.jit(jax.vmap(jax.value_and_grad(needed, 1), (0, None)))(jnp.array([0.1, 0.0, -1.0]), 0.3)
    np.testing.assert_allclose(traced, [[1.9, np.inf, np.nan], [6, np.nan, np.nan]], rtol=1e-6)


@pytest.mark.slow
def test_ising_weights_reach_any_small_error_at_their_jump_which_moves_with_the_temperature():
    def needed(temperature, error=0.05, **options):
        return examples_needed(preset("gibbs", weights="ising", temperature=temperature), error, **options)

    for error in (0.05, 0.0):
        assert needed(0.0, error) == pytest.approx(1.244684, abs=1e-6)
    by_temperature, by_error = jax.grad(needed, (0, 1))(0.6, 0.05)
    assert by_temperature == pytest.approx(float(needed(0.601) - needed(0.599)) / 0.002, rel=1e-4)
    assert by_error == 0
    assert needed(0.6, branch="uninformed") > 1.1 * needed(0.6)
