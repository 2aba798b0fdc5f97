"""Each theory's root is a stationary point of its free energy, whose gradient is taken here by finite differences."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxreplica import Solver, preset
from jaxreplica.numerics import Quadrature
from jaxreplica.saddle.states import search
from jaxreplica.solver.point import plan_of, point_of

pytestmark = pytest.mark.symmetric

FINE = Quadrature(2.0)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(200)


def root_of(model, alpha, start=None):
    """The first theory that applies, and its root."""

    @jax.jit
    def theories(model):
        regimes = plan_of(point_of(model, jnp.float64(alpha), Solver())).regimes
        built = [regime.build(model, jnp.float64(alpha)) for regime in regimes]
        return built, [regime.applies for regime in regimes]

    theory = [one for one, applies in zip(*theories(model), strict=True) if applies][0 if start is None else 1]
    root = jax.jit(lambda theory: search(theory, Solver(), True, start))(theory)
    assert root.status == 0
    return theory, np.asarray(root.point)


def assert_stationary(function, point):
    """The slope is far below that at a point nearby."""

    def gradient(at):
        return np.array([function(at + step) - function(at - step) for step in 1e-4 * np.eye(len(at))]) / 2e-4

    point = np.asarray(point, float)
    assert np.abs(gradient(point)).max() < 2e-5 * np.abs(gradient(point * 0.98 + 0.005)).max()


def average(function, *breaks):
    """∫Dt, cut at the breaks."""
    edges = np.array([-10.0, *np.clip(sorted(breaks), -10, 10), 10.0])
    t = (edges[:-1, None] + edges[1:, None] + np.diff(edges)[:, None] * NODES) / 2
    return np.sum(np.diff(edges)[:, None] / 2 * WEIGHTS * np.exp(-(t**2) / 2) * function(t)) / math.sqrt(2 * math.pi)


def aligned(overlap, t):
    """Σ_y Z* for label noise 0.1."""
    return 2 * (0.1 + 0.8 * special.ndtr(overlap * t / math.sqrt(1 - overlap**2)))


@pytest.mark.parametrize(
    ("name", "parameters", "alpha"),
    [
        ("gibbs", {"temperature": 0.5}, 3.0),
        ("gibbs", {"temperature": 0.5, "weights": "ising"}, 0.8),
        pytest.param("gibbs", {"temperature": 0.5, "wedge": 0.4}, 3.0, marks=pytest.mark.slow),
        pytest.param("perceptron", {}, 0.3, marks=pytest.mark.slow),
        pytest.param("bayes", {}, 2.0, marks=pytest.mark.slow),
        pytest.param("annealed", {"weights": "ising", "teacher_weights": "spherical"}, 2.0, marks=pytest.mark.slow),
    ],
)
def test_the_sum_of_the_two_terms_is_stationary(name, parameters, alpha):
    theory, point = root_of(preset(name, label_noise=0.1, **parameters), alpha)
    assert_stationary(jax.jit(lambda at: theory.value(theory.coordinates.order(at, FINE), FINE)), point)


def test_the_ground_states_terms_are_those_of_its_energy():
    theory, point = root_of(preset("perceptron", label_noise=0.1), 3.0)

    @jax.jit
    def energy(at):
        order = theory.coordinates.order(at, FINE)
        return -theory.value(order, FINE) * jnp.exp(-order.log_step)

    assert_stationary(energy, point)
    assert energy(point) == pytest.approx(float(eqx.filter_jit(theory.observe)(point, FINE).energy), rel=1e-9)


@pytest.mark.slow
def test_the_frozen_state_is_stationary_in_the_glass_temperature_too():
    model = preset("gibbs", weights="ising", label_noise=0.1, temperature=0.05)
    theory, point = root_of(model, 2.0, jnp.array([0.5, 1.0, 1.0]))

    @jax.jit
    def free_energy(at):
        liquid = theory._liquid(jnp.exp(-at[2]))
        return liquid.value(liquid.coordinates.order(at[:2], FINE), FINE) * jnp.exp(-at[2])

    assert theory.phase == "frozen"
    assert_stationary(free_energy, point)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bayes", "bayes-regression"])
def test_the_posterior_is_stationary(name):
    noise = {"label_noise": 0.1} if name == "bayes" else {"output_noise": 0.3}
    theory, point = root_of(preset(name, teacher_density=0.3, **noise), 1.5)
    assert_stationary(jax.jit(lambda at: theory.scored(at, FINE)[1]), point)


def observed(name, alpha, **parameters):
    theory, point = root_of(preset(name, **parameters), alpha)
    return jax.tree.map(float, eqx.filter_jit(theory.observe)(point, FINE))


@pytest.mark.parametrize(("name", "least"), [("max-stability", 0.0), ("adaline", -math.inf)])
def test_a_margin_is_that_whose_capacity_is_alpha(name, least):
    fields = observed(name, 0.6, label_noise=0.1)
    margin = fields.achieved_margin

    def capacity(at):
        distance = average(lambda t: aligned(at[0], t) * np.maximum(margin - t, least) ** 2, margin)
        return (1 - at[0] ** 2) / distance

    assert_stationary(capacity, [fields.teacher_overlap])
    assert capacity([fields.teacher_overlap]) == pytest.approx(0.6, rel=1e-9)


def test_adalines_energy_is_stationary_in_its_margin_too():
    fields = observed("adaline", 3.0, label_noise=0.1)

    def energy(at):
        step, overlap, margin = at
        envelope = average(lambda t: aligned(overlap, t) * (margin - t) ** 2) / (2 * (margin**2 + step))
        return -(1 - overlap**2) / (2 * step) + 3.0 * envelope

    assert_stationary(energy, [fields.susceptibility, fields.teacher_overlap, fields.achieved_margin])


def huber(distance, width):
    return np.where(np.abs(distance) < width, distance**2 / 2, width * (np.abs(distance) - width / 2))


@pytest.mark.parametrize("ridge", [0.5, pytest.param(1e-3, marks=pytest.mark.slow)])
def test_the_penalised_classifiers_energy_is_stationary(ridge):
    fields = observed("perceptron", 4.0, label_noise=0.1, ridge=ridge)

    def energy(at):
        step, overlap, norm = at
        envelope = average(
            lambda t: aligned(overlap, t) * huber(np.maximum(1 - norm * t, 0), step) / step, 1 / norm, (1 - step) / norm
        )
        return ridge * norm**2 / 2 - norm**2 * (1 - overlap**2) / (2 * step) + 4.0 * envelope

    assert_stationary(energy, [fields.susceptibility, fields.teacher_overlap, fields.norm])


@pytest.mark.slow
def test_the_penalised_regressors_energy_is_stationary():
    fields = observed("least-absolute", 2.0, output_noise=0.5, ridge=0.3)

    def energy(at):
        step, overlap, norm = at
        width = math.sqrt(1.25 - 2 * overlap * norm + norm**2)
        envelope = average(lambda t: huber(width * t, step) / step, -step / width, step / width)
        return 0.3 * norm**2 / 2 - norm**2 * (1 - overlap**2) / (2 * step) + 2.0 * envelope

    assert_stationary(energy, [fields.susceptibility, fields.teacher_overlap, fields.norm])
