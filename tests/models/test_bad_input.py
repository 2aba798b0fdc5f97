"""Bad input gets one clear line, before any work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import Model, Potential, optimal_potential, preset, solve

pytestmark = pytest.mark.symmetric


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(preset("gibbs"), -1), r"alpha must be in \[0, inf\), got -1"),
        (lambda: solve(preset("gibbs"), [1.0, np.nan]), "alpha .* got nan"),
        (lambda: solve(preset("gibbs"), np.inf), "alpha .* got inf"),
        (lambda: solve(preset("gibbs"), "2"), "alpha must be a real number"),
        (lambda: solve(preset("gibbs"), 1j), "alpha must be a real number"),
        (lambda: solve(preset("gibbs"), 1, branch="dominent"), "did you mean dominant"),
        (lambda: preset("gibbs", label_noise=0.7), r"label_noise must be in \[0, 0.5\], got 0.7"),
        (lambda: preset("gibbs", temperature=np.nan), "temperature .* got nan"),
        (lambda: preset("gibbs", input_noise=-0.1), "input_noise .* got -0.1"),
        (lambda: preset("gibbs", temperature=[0.1, 0.2]), "temperature must be one number.*sweep"),
        (lambda: preset("gibs"), "unknown preset 'gibs': did you mean gibbs"),
        (lambda: preset("gibbs", temprature=1), "did you mean temperature"),
        (lambda: preset("bayes", temperature=1), "bayes has no use .*for temperature"),
        (lambda: optimal_potential(preset("bayes"), [1, 2]), "alpha must be one number"),
        (lambda: Potential(jnp.exp, temperature=-1), "temperature .* got -1"),
        (lambda: Potential(jnp.exp, kinks=[np.nan]), "kinks must be finite"),
        (lambda: Potential(jnp.exp, minimum=(2, 1)), "low ≤ high"),
        (lambda: Potential(jnp.exp, bends=-1), "bends"),
        (lambda: Potential(lambda d: jnp.stack([d, d])), "one number to one number"),
        (lambda: Potential(lambda d: -jnp.log(d)), "NaN .* return jnp.inf"),
        (lambda: Potential(lambda d: -(d**4)), "unbounded below"),
        (lambda: Potential(lambda d: -jnp.exp(d)), "unbounded below"),
    ],
)
def test_a_bad_value_is_named_in_one_line(call, message):
    with pytest.raises(ValueError, match=message) as raised:
        call()
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve("gibbs", 1.0), "preset"),
        (lambda: solve(preset("gibbs"), 1.0, solver=1e-8), "Solver"),
        (lambda: Model(rule=jnp.exp), r"Potential\(function\)"),
        (lambda: Potential(1.0), "function of the stability"),
    ],
)
def test_a_wrong_kind_of_object_is_shown_the_right_one(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_single_precision_is_refused():
    model = preset("gibbs")
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="64-bit"):
        solve(model, 1.0)


def test_integers_and_single_precision_numbers_are_widened():
    leaves = jax.tree.leaves(preset("gibbs", temperature=1, label_noise=np.float32(0.25)))
    assert sorted((float(leaf), leaf.dtype, leaf.weak_type) for leaf in leaves) == [
        (0.25, np.float64, False),
        (1.0, np.float64, False),
    ]


def test_a_potential_keeps_the_variables_that_its_function_read_when_it_was_made():
    settings = {"margin": 1.0}

    def cost(stability):
        return (settings["margin"] - stability) ** 2

    first, same = Potential(cost), Potential(lambda stability: (1.0 - stability) ** 2)
    settings["margin"] = 2.0
    assert (first(0.0), Potential(cost)(0.0)) == (1, 4)
    assert jax.tree.structure(first) == jax.tree.structure(same)
