"""Small seeded simulations land on the theory, and miss the theory of the wrong noise.

The numbers are closed forms, or come from the independent reference solver.
"""

import jax
import numpy as np
import pytest

import jaxreplica
from jaxreplica import Model, Potential, Status, preset
from jaxreplica.simulation import average

pytestmark = pytest.mark.symmetric

N = 40


def run(model, alpha=2.0, *, realizations=32, **options):
    return jaxreplica.simulate(model, alpha, dimension=N, realizations=realizations, seed=0, **options)


def agrees(data, value, field="generalization_error"):
    point = average(data, field)
    assert point["count"] >= 0.9 * data.sizes["realization"]
    return abs(point["mean"] - value) <= 3 * point["standard_error"] + max(1, abs(value)) / data["dimension"]


def hebb_error(alpha, pull):
    """For ⟨yu⟩ = pull, on unselected inputs."""
    return np.arctan2(1, np.sqrt(alpha) * pull) / np.pi


@pytest.mark.parametrize("inputs", ["gaussian", "binary"])
def test_hebb_follows_its_own_noise(inputs):
    data = run(preset("hebb", label_noise=0.2), realizations=200, inputs=inputs)
    error = hebb_error(2, 0.6 * np.sqrt(2 / np.pi))
    assert agrees(data, error)
    assert agrees(data, 0.2 + 0.6 * error, "prediction_error")
    assert not agrees(data, hebb_error(2, np.sqrt(2 / np.pi)))


def test_a_schedule_sets_each_examples_threshold():
    data = run(preset("hebb"), realizations=100, schedule=lambda time: 1.5 * (time < 1))
    easy, plain = 1.93868, np.sqrt(2 / np.pi)  # ⟨|u|⟩ above 1.5, and above 0
    assert agrees(data, hebb_error(2, (easy + plain) / 2))
    assert not agrees(data, hebb_error(2, plain))
    assert not agrees(data, hebb_error(2, easy))


def test_adaline_follows_its_own_noise():
    def error(flip):
        signal = (1 - 2 * flip) ** 2 * 2 / np.pi
        return np.arctan(np.sqrt((1 - signal) / signal)) / np.pi

    for flip, other in [(0.0, 0.1), (0.1, 0.0)]:
        data = run(preset("adaline", label_noise=flip))
        assert agrees(data, error(flip))
        assert not agrees(data, error(other))


def test_adatron_finds_the_most_stable_student():
    model = preset("max-stability", label_noise=0.1)
    data, exact = run(model), run(model, algorithm="active-set")
    assert agrees(data, 0.30673)
    assert agrees(data, 0.21602, "achieved_margin")
    assert not agrees(run(preset("max-stability", label_noise=0.0)), 0.30673)
    both = data["converged"] & exact["converged"]
    np.testing.assert_allclose(data["achieved_margin"][both], exact["achieved_margin"][both], rtol=2e-6)


def test_descent_on_a_users_potential():
    rule = Potential(lambda stability: jax.nn.softplus(-stability), minimum=np.inf)
    data = run(Model(teacher=jaxreplica.SignTeacher(label_noise=0.0), rule=rule))
    assert agrees(data, 0.19434)
    assert agrees(data, 0.6785, "energy")
    assert not agrees(run(Model(teacher=jaxreplica.SignTeacher(label_noise=0.1), rule=rule)), 0.19434)


def test_descent_passes_the_corner_of_the_hinge():
    data = run(preset("perceptron"), 4.0, realizations=16)
    assert agrees(data, 0.1459)
    assert agrees(data, 1.09726, "energy")


def test_descent_leaves_the_span_of_few_examples():
    # Inside the span the square loss has a saddle of positive energy. Outside it, many students have none.
    assert (run(preset("square"), 0.3, realizations=4)["status"] == Status.SINGULAR).all()


@pytest.mark.slow
def test_the_version_space_is_sampled_uniformly():
    data = run(preset("gibbs", label_noise=0.1), realizations=16)
    assert agrees(data, 0.30736)
    assert agrees(data, 0.8307, "self_overlap")
    assert data["training_error"].max() == 0
    assert not agrees(run(preset("gibbs", label_noise=0.0), realizations=16), 0.8307, "self_overlap")


def test_descent_samples_a_version_space_that_ties():
    hinge, gibbs = (run(preset(name, label_noise=0.1, margin=0), realizations=4) for name in ("perceptron", "gibbs"))
    assert hinge["converged"].all()
    np.testing.assert_array_equal(hinge["self_overlap"], gibbs["self_overlap"])


@pytest.mark.slow
def test_the_bayes_point_follows_its_own_noise():
    data = run(preset("bayes", label_noise=0.0), realizations=16)
    assert agrees(data, 0.17453)
    assert not agrees(run(preset("bayes", label_noise=0.1), realizations=16), 0.17453)


def test_the_perceptron_rule_ends_with_no_error_or_says_why_not():
    model = preset("gibbs", label_noise=0.0)
    data = run(model, realizations=8, algorithm="perceptron-rule")
    assert (data["training_error"] == 0).all()
    hurried = run(model, realizations=8, algorithm="perceptron-rule", max_iterations=1)
    assert (hurried["status"] == Status.ITERATION_LIMIT).all()
    assert hurried["generalization_error"].isnull().all()


def test_hebb_queries_beat_random_examples():
    data = run(preset("hebb-queries"), 5.0)
    assert agrees(data, 0.09732)
    assert not agrees(data, hebb_error(5, np.sqrt(2 / np.pi)))


@pytest.mark.slow
def test_the_committee_beats_random_examples():
    data = jaxreplica.simulate(preset("committee-queries"), 4.0, dimension=24, realizations=8, seed=0)
    assert agrees(data, 0.07831)


@pytest.mark.slow
def test_the_optimal_potential_is_simulated_with_its_wall_undeclared():
    model = preset("bayes", label_noise=0.0)
    best = jaxreplica.Model(teacher=model.teacher, rule=jaxreplica.Potential(jaxreplica.optimal_potential(model, 2.0)))
    assert agrees(run(best, realizations=16), 0.17453)
