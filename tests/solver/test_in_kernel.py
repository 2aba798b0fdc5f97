"""`solve` through the printed kernel, under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import Model, Potential, SignTeacher, Status, preset, solve

pytestmark = pytest.mark.symmetric

slow = pytest.mark.slow
ALPHA = np.array([0.5, 1.3, 4.0])


def both_routes(monkeypatch, make, *arguments):
    found = []
    for choice in "01":
        monkeypatch.setenv("JAXREPLICA_KERNEL", choice)
        traced = jax.jit(make()).trace(*arguments)
        lowered = traced.lower()
        assert lowered.as_text().count("buffer_python") == int(choice)
        found.append(jax.tree.leaves(lowered.compile()(*arguments)))
    for expected, printed in zip(*found, strict=True):
        np.testing.assert_allclose(printed, expected, rtol=1e-9, atol=1e-12, strict=True)
    return found[1]


def softplus(x):
    return Model(teacher=SignTeacher(label_noise=0.1), rule=Potential(lambda d: jax.nn.softplus(-d / x)))


BUILDERS = {
    "annealed": lambda x: preset("annealed", temperature=x, label_noise=0.1),
    "gibbs": lambda x: preset("gibbs", temperature=x, label_noise=0.1),
    "ising": lambda x: preset("gibbs", temperature=x, weights="ising"),
    "ridge": lambda x: preset("logistic", ridge=x),
    "closure": softplus,
}
NAMES = [name if name == "annealed" else pytest.param(name, marks=slow) for name in BUILDERS]


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_of_batches_is_one_launch(name, monkeypatch):
    both_routes(monkeypatch, lambda: jax.vmap(lambda x: solve(BUILDERS[name](x), ALPHA)), np.array([0.3, 0.6]))


@pytest.mark.parametrize("name", NAMES)
def test_gradients_go_round_the_kernel(name, monkeypatch):
    def error(x, alpha):
        return solve(BUILDERS[name](x), alpha).generalization_error

    _, slope, _ = both_routes(monkeypatch, lambda: jax.vmap(jax.value_and_grad(error, (0, 1)), (None, 0)), 0.5, ALPHA)
    above, below = (error(jnp.float64(0.5 + step), ALPHA) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(slope, (above - below) / 2e-4, rtol=1e-5, atol=1e-8)


def test_second_derivatives_and_a_point_that_fails(monkeypatch):
    def error(x):
        solution = solve(BUILDERS["annealed"](x), 2.0)
        return solution.generalization_error, solution.status

    curvature, status = both_routes(
        monkeypatch, lambda: jax.vmap(jax.hessian(error, has_aux=True)), np.array([0.5, -1])
    )
    assert list(status) == [Status.CONVERGED, Status.INVALID_PARAMETER]
    assert list(np.isnan(curvature)) == [False, True]
