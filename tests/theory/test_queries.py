"""Students that choose their own questions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebval
from scipy import integrate, special

import jaxreplica
from jaxreplica import Model, SignTeacher, Status, preset, solve
from jaxreplica.models.rules import CommitteeQueries
from jaxreplica.theory.queries import learning_curve

pytestmark = pytest.mark.symmetric


@jax.jit
@jax.vmap
def hebb(numbers):
    """The solution at (α, label noise, input noise), and the gradient of its error."""

    def error(numbers):
        solution = solve(preset("hebb-queries", label_noise=numbers[1], input_noise=numbers[2]), numbers[0])
        return solution.generalization_error, solution

    return jax.grad(error, has_aux=True)(numbers)[::-1]


def at(alphas, label_noise=0.0, input_noise=0.0):
    return hebb(jnp.stack(jnp.broadcast_arrays(jnp.array(alphas, float), label_noise, input_noise), axis=1))


def hebb_by_scipy(alpha, label_noise, input_noise):
    """dρ/dα as the lectures write it, with the noisy teacher's ⟨y u⟩."""

    def rate(time, rho):
        doubt = 1 - rho**2 / time
        return (1 - 2 * label_noise) * math.sqrt(2 / math.pi) * doubt / np.sqrt(doubt + input_noise**2)

    path = integrate.solve_ivp(rate, (1e-14, alpha), [0.0], method="DOP853", rtol=1e-13, atol=1e-20)
    return math.acos(path.y[0, -1] / math.sqrt(alpha)) / math.pi


def test_hebb_reference_values():
    solution, _ = at([0.5, 5, 1000])
    expected = [0.325325199244, 0.0973155954122, 0.0063094848364]
    np.testing.assert_allclose(solution.generalization_error, expected, rtol=1e-9)
    assert solution.stable.all()


def test_hebb_starts_from_chance():
    alpha = np.array([0, 1e-20, 1e-10])
    np.testing.assert_allclose(at(alpha)[0].teacher_overlap, np.sqrt(2 * alpha / np.pi), rtol=1e-10)


def test_queries_halve_the_error_of_hebb():
    alpha = np.array([100, 1e3, 1e4])
    solution, gradient = at(alpha)
    random_examples = np.arctan(np.sqrt(np.pi / (2 * alpha))) / np.pi
    assert np.all(abs(solution.generalization_error / random_examples - 0.5) < 1 / alpha)
    assert np.all(abs(alpha * gradient[:, 0] / solution.generalization_error + 0.5) < 1 / alpha)


def test_hebb_is_right_or_flagged_far_beyond_its_range():
    alpha = np.array([1e6, 1e9, 1e15])
    solution, _ = at(alpha)
    errors = solution.generalization_error
    assert np.all(np.where(solution.converged, abs(errors * np.sqrt(8 * np.pi * alpha) - 1) < 1e-6, np.isnan(errors)))


@pytest.mark.parametrize("noise", [(0.2, 0.0), (0.0, 0.75), (0.1, 3.0), (0.5, 0.0)])
def test_noisy_hebb_agrees_with_another_integrator(noise):
    alphas = [1e-3, 2.0, 300.0]
    solution, _ = at(alphas, *noise)
    np.testing.assert_allclose(solution.generalization_error, [hebb_by_scipy(a, *noise) for a in alphas], rtol=1e-9)


def test_noisy_hebb_agrees_with_a_finite_student():
    random, dimension, students, alpha = np.random.default_rng(0), 300, 100, 3
    weights = np.zeros((students, dimension))  # the teacher is the first axis
    for _ in range(alpha * dimension):
        query = random.standard_normal(weights.shape)
        query -= weights * (np.sum(query * weights, axis=1) / (np.sum(weights**2, axis=1) + 1e-300))[:, None]
        label = np.sign(query[:, 0] + 0.75 * random.standard_normal(students))
        weights += np.where(random.random(students) < 0.1, -label, label)[:, None] * query
    overlaps = weights[:, 0] / np.linalg.norm(weights, axis=1)
    solution, _ = at([alpha] * 3, 0.1, 0.75)
    assert abs(overlaps.mean() - solution.teacher_overlap[0]) < 4 * overlaps.std() / math.sqrt(students)


def test_hebb_gradients_match_differences():
    point, step = np.array([40.0, 0.1, 0.5]), 1e-4
    _, gradient = hebb(np.tile(point, (3, 1)))
    up, down = (hebb(point * (1 + sign * step * np.eye(3)))[0].generalization_error for sign in (1, -1))
    np.testing.assert_allclose(gradient[0], (up - down) / (2 * step * point), rtol=1e-6)


def test_a_bad_hebb_point_spares_its_neighbours():
    solution, gradient = hebb(jnp.array([[5.0, 0.0, 0.0], [-1.0, 0.0, 0.0], [5.0, jnp.nan, 0.0]]))
    assert solution.status.tolist() == [Status.CONVERGED, Status.INVALID_PARAMETER, Status.INVALID_PARAMETER]
    np.testing.assert_array_equal(gradient[0], at([5.0] * 3)[1][0])
    assert np.isnan(gradient[1:, 0]).all()


def test_committee_reference_values():
    data = jaxreplica.sweep("committee-queries", alpha=[0, 1, 4, 8])
    expected = [0.5, 0.331663387407, 0.0783083146658, 0.00976267703491]
    np.testing.assert_allclose(data["generalization_error"], expected, rtol=1e-7)
    assert data["information_gain"][0] == pytest.approx(math.log(2), rel=1e-12)


def test_committee_information_gain_tends_to_its_limit():
    def disputed(x):
        return special.ndtr(x) * special.ndtr(-x)

    def information(x):
        return disputed(x) * (special.entr(special.ndtr(x)) + special.entr(special.ndtr(-x)))

    limit = integrate.quad(information, 0, 12)[0] / integrate.quad(disputed, 0, 12)[0]
    solution = solve(preset("committee-queries"), np.array([30.0, 1000.0, 1300.0, 1e4]))
    assert round(limit, 3) == 0.523
    np.testing.assert_allclose(solution.information_gain, limit, rtol=1e-11)
    errors = solution.generalization_error
    assert math.log(errors[1] / errors[2]) == pytest.approx(300 * limit, rel=1e-11)
    assert errors[3] == 0
    assert solution.entropy[3] - solution.entropy[1] == pytest.approx(-9000 * limit, rel=1e-11)


def test_committee_entropy_falls_by_the_information_gain():
    def entropy(alpha):
        solution = solve(preset("committee-queries"), alpha)
        return solution.entropy, solution.information_gain

    slope, gain = jax.vmap(jax.grad(entropy, has_aux=True))(jnp.array([0, 1e-6, 0.3, 2, 9, 31.99, 32, 5000]))
    np.testing.assert_allclose(slope, -gain, rtol=1e-10)


def test_committee_series_has_converged():
    places = np.linspace(-1, 1, 301)
    np.testing.assert_allclose(chebval(places, learning_curve()), chebval(places, learning_curve(128)), rtol=1e-12)


def test_a_noisy_committee_is_refused_by_name():
    with pytest.raises(ValueError, match=r"committee-queries.*label_noise"):
        preset("committee-queries", label_noise=0.1)
    with pytest.raises(ValueError, match="committee-queries has no theory with input_noise"):
        solve(Model(teacher=SignTeacher(input_noise=0.5), rule=CommitteeQueries()), 1.0)


def test_queries_and_easy_questions_are_refused_together():
    with pytest.raises(ValueError, match=r"hebb-queries.*selection_threshold"):
        solve(preset("hebb-queries", selection_threshold=0.5), 1.0)
