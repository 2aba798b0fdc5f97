"""Derivatives of solutions against finite differences, in every regime."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from points import FIELDS, NOISES

from jaxreplica import Status, preset, solve

pytestmark = pytest.mark.symmetric

# One structure for each rule. The built-in losses share their thermal route, which the perceptron stands for.
VARIED = {
    "gibbs": ("temperature", "margin", *NOISES),
    "annealed": ("temperature", *NOISES),
    "perceptron": ("temperature", "margin"),
    "square": ("margin", "input_noise"),
    "logistic": ("label_noise",),
    "adaline": ("label_noise",),
    "optimal": ("label_noise",),
}


def solved(name, inputs):
    return solve(preset(name, **dict(zip(VARIED[name], inputs[1:], strict=True))), inputs[0])


@functools.partial(jax.jit, static_argnums=0)
def fields_and_jacobian(name, inputs):
    def fields(inputs):
        found = solved(name, inputs)
        return (jnp.stack([getattr(found, field) for field in FIELDS]),) * 2

    return jax.jacfwd(fields, has_aux=True)(inputs)[::-1]


def difference(function, inputs, index):
    """A fourth-order slope in one input, taken to one side if that input is 0."""
    step = 1e-3 * inputs[index] or (1e-3 if index == 0 else 1e-5)  # at α = 0 the fields are only exact to 1e-11
    moves, weights = ([-2, -1, 1, 2], [1, -8, 8, -1]) if inputs[index] else (range(5), [-25, 48, -36, 16, -3])
    samples = np.array([function(inputs + move * step * np.eye(inputs.size)[index]) for move in moves])
    return np.array(weights) @ np.nan_to_num(samples, posinf=0, neginf=0) / (12 * step)


REGIMES = {
    "thermal": ("gibbs", [5, 0.3, 0.2, 0.1, 0.5, 0.3]),
    "thermal, at large alpha": ("gibbs", [3000, 0.5, -0.3, 0.05, 0.2, 0.1]),
    "thermal, without noise": ("gibbs", [3, 0.4, 0.1, 0, 0, 0]),
    "thermal, without examples": ("gibbs", [0, 0.5, 0.3, 0.1, 0.2, 0.3]),
    "version space": ("gibbs", [1.2, 0, 0.1, 0.1, 0.2, 0.3]),
    "version space, without noise": ("gibbs", [1, 0, -0.2, 0, 0, 0]),
    "fewest errors": ("gibbs", [8, 0, 0.3, 0.1, 0.5, 0.3]),
    "annealed": ("annealed", [3, 0.4, 0.1, 0.5, 0.3]),
    "annealed, at zero temperature": ("annealed", [3, 0, 0, 0, 0]),
    "hinge, thermal": ("perceptron", [3, 0.5, 0.7]),
    "hinge, version space": ("perceptron", [0.4, 0, 0.7]),
    "hinge, ground state": ("perceptron", [4, 0, 0.7]),
    "square, interpolating": ("square", [0.3, 1, 0.5]),
    "square, ground state": ("square", [3, 1.5, 0.5]),
    "logistic": ("logistic", [2, 0.1]),
    "pseudo-inverse": ("adaline", [0.6, 0.1]),
    "least squares": ("adaline", [3, 0]),
    "optimal": ("optimal", [5, 0.1]),
}
DEAR = ("optimal", "hinge", "square")
NO_SLOPE_IN_TEMPERATURE = ("fewest errors", "hinge, version space", "hinge, ground state")


@pytest.mark.parametrize(
    "regime", [pytest.param(name, marks=pytest.mark.slow if name.startswith(DEAR) else ()) for name in REGIMES]
)
def test_every_field_has_the_slope_of_finite_differences(regime):
    name, inputs = REGIMES[regime][0], np.array(REGIMES[regime][1], float)
    fields, jacobian = map(np.asarray, fields_and_jacobian(name, inputs))
    defined = np.isfinite(fields)
    assert defined[0]
    for index, parameter in enumerate(("alpha", *VARIED[name])):
        if parameter == "temperature" and regime in NO_SLOPE_IN_TEMPERATURE:
            assert np.isnan(jacobian[:, index]).all()
            continue
        expected = difference(lambda moved: fields_and_jacobian(name, moved)[0], inputs, index)
        np.testing.assert_allclose(jacobian[defined, index], expected[defined], rtol=1e-6, atol=1e-8, err_msg=parameter)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("gibbs", [-1, 0.3, 0, 0.1, 0, 0]),
        ("gibbs", [2, 0.3, 0, 0.7, 0, 0]),
        ("gibbs", [2, np.nan, 0, 0.1, 0, 0]),
        pytest.param("perceptron", [2, -0.1, 1], marks=pytest.mark.slow),
    ],
)
def test_a_traced_bad_value_has_neither_numbers_nor_slopes(name, inputs):
    fields, jacobian = fields_and_jacobian(name, np.array(inputs, float))
    assert np.isnan(fields).all()
    assert np.isnan(jacobian).all()


@pytest.mark.parametrize(("name", "inputs"), [("logistic", [0, 0.1]), ("adaline", [1, 0.1])])
def test_a_cusp_has_a_value_but_no_slope(name, inputs):
    fields, jacobian = fields_and_jacobian(name, np.array(inputs, float))
    assert fields[0] == pytest.approx(0.5)
    assert np.isnan(jacobian[0, 0])


@jax.jit
def gradient_and_hessian(inputs):
    """jax.hessian is jacfwd of jacrev. Spelling it out gives the gradient from the same compilation."""
    gradient = jax.grad(lambda inputs: solved("gibbs", inputs).generalization_error)
    return jax.jacfwd(lambda inputs: (gradient(inputs),) * 2, has_aux=True)(inputs)[::-1]


@pytest.mark.parametrize("regime", ["thermal", "thermal, without noise", "version space", "fewest errors"])
def test_reverse_mode_and_second_derivatives(regime):
    inputs = np.array(REGIMES[regime][1], float)
    gradient, hessian = map(np.asarray, gradient_and_hessian(inputs))
    np.testing.assert_allclose(gradient, fields_and_jacobian("gibbs", inputs)[1][0], rtol=1e-8, atol=1e-13)
    smooth = np.flatnonzero(np.isfinite(gradient))
    assert smooth.size == 6 - (regime in NO_SLOPE_IN_TEMPERATURE)
    for index in smooth:
        expected = difference(lambda moved: gradient_and_hessian(moved)[0], inputs, index)
        np.testing.assert_allclose(hessian[smooth, index], expected[smooth], rtol=1e-6, atol=1e-8)


@jax.jit
def batch_gradient(flip, alphas, wanted):
    """The slope in a shared parameter of the sum of the wanted entries, and the batch's solution."""

    def total(flip):
        found = jax.vmap(lambda alpha: solve(preset("max-stability", label_noise=flip), alpha))(alphas)
        return jnp.sum(jnp.where(wanted, found.generalization_error, 0.0)), found

    return jax.grad(total, has_aux=True)(flip)


@pytest.mark.parametrize(
    ("neighbour", "status"),
    [(4.0, Status.NO_SUCH_STUDENT), (np.nan, Status.INVALID_PARAMETER), (-1.0, Status.INVALID_PARAMETER)],
)
def test_a_failed_point_spoils_its_own_gradient_and_no_other(neighbour, status):
    first, healthy, mixed = np.array([True, False]), np.array([2.0, 2.0]), np.array([2.0, neighbour])
    (alone, expected), (slope, found) = batch_gradient(0.1, healthy, first), batch_gradient(0.1, mixed, first)
    assert found.status.tolist() == [Status.CONVERGED, status]
    assert (slope, found.generalization_error[0]) == (alone, expected.generalization_error[0])
    assert np.isnan(batch_gradient(0.1, mixed, ~first)[0])

    def errors(flip):
        return batch_gradient(flip[0], healthy, first)[1].generalization_error

    assert slope == pytest.approx(difference(errors, np.array([0.1]), 0)[0], rel=1e-6)
