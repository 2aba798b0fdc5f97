"""Samplers, enumeration and error tables against brute force on the same examples."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxreplica import SignTeacher, Status, is_separable, preset, simulate
from jaxreplica.simulation import gibbs_measure
from jaxreplica.simulation.algorithms import ALGORITHMS, Setup
from jaxreplica.simulation.measurement import ErrorCurve
from jaxreplica.simulation.realizations import Realization

pytestmark = pytest.mark.symmetric


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def realization_and_report(model, algorithm, examples, dimension, samples=20):
    random = np.random.default_rng(1)
    teacher, patterns = unit(np.ones(dimension)), random.normal(size=(examples, dimension)) + 0.3
    realization = Realization(jnp.asarray(teacher[None]), jnp.asarray(patterns[None]), jax.random.key(0)[None])
    report = ALGORITHMS[algorithm](Setup(model, samples, jnp.asarray(1)))(realization)
    return teacher, patterns, {name: np.asarray(value).item() for name, value in report.items()}


@pytest.mark.parametrize(
    ("name", "parameters"), [("gibbs", {"wedge": 0.4}), ("perceptron", {"margin": 0.5})], ids=["billiard", "leapfrog"]
)
def test_a_sampler_has_the_gibbs_measure_in_three_dimensions(name, parameters):
    model = preset(name, temperature=0.7, **parameters)
    teacher, patterns, report = realization_and_report(model, "sampler", 5, 3, samples=10_000)
    students = unit(np.random.default_rng(2).normal(size=(400_000, 3)))
    energies = np.asarray(model.rule(jnp.asarray(students @ patterns.T))).sum(axis=1)
    weights = np.exp(-energies / 0.7 - logsumexp(-energies / 0.7))
    assert report["status"] == Status.CONVERGED
    assert report["energy"] == pytest.approx(weights @ energies / 3, abs=0.015)
    assert report["teacher_overlap"] == pytest.approx(weights @ students @ teacher, abs=0.02)
    assert report["self_overlap"] == pytest.approx(np.sum((weights @ students) ** 2), abs=0.02)


def test_chains_that_disagree_or_drift_are_not_mixed():
    noise = np.random.default_rng(0).normal(size=(2, 100))
    r_hat = eqx.filter_jit(gibbs_measure.split_r_hat)
    assert r_hat(noise) < 1.05
    assert r_hat(noise + np.array([[0], [2]])) > 1.3
    assert r_hat(noise + np.linspace(0, 6, 100)) > 1.3
    assert r_hat(np.array([[0.0], [1.0]]).repeat(100, axis=1)) == np.inf


@pytest.mark.parametrize("temperature", [0.0, 0.4])
def test_enumeration_is_the_sum_over_all_students(temperature):
    model = preset("gibbs", weights="ising", temperature=temperature)
    teacher, patterns, report = realization_and_report(model, "enumeration", 20, 12)
    students = unit(np.array(list(itertools.product([1.0, -1.0], repeat=12))))
    errors = np.sum(students @ patterns.T < 0, axis=1)
    weights = np.exp(-errors / temperature) if temperature else 1.0 * (errors == errors.min())
    weights /= weights.sum()
    expected = {
        "energy": weights @ errors / 12,
        "training_error": weights @ errors / 20,
        "entropy": -weights @ np.log(np.where(weights > 0, weights, 1)) / 12,
        "self_overlap": np.sum((weights @ students) ** 2),
        "generalization_error": weights @ np.arccos(np.clip(students @ teacher, -1, 1)) / np.pi,
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-8)


def test_the_error_table_matches_sampled_labels():
    teacher = SignTeacher(teacher_threshold=0.3, teacher_wedge=0.5, label_noise=0.1, input_noise=0.2)
    field, rest = np.random.default_rng(0).normal(size=(2, 400_000))
    student = 0.8 * field + 0.6 * rest
    output = np.where((student > 0.7) | ((student > -0.7) & (student < 0)), 1, -1)
    labels = eqx.filter_jit(type(teacher).sample)(teacher, jax.random.key(0), field)
    error = ErrorCurve(teacher, jnp.asarray(0.7))(jnp.asarray(0.8), jnp.asarray(0.6))
    assert error == pytest.approx(np.mean(output != np.asarray(labels)), abs=0.0025)


def test_the_error_table_matches_the_closed_form():
    teacher, angles = SignTeacher(input_noise=0.01), np.geomspace(1e-4, np.pi, 500)
    errors = ErrorCurve(teacher, jnp.asarray(0.0))(np.cos(angles), np.sin(angles))
    np.testing.assert_allclose(errors, np.arccos(np.cos(angles) / np.hypot(1, 0.01)) / np.pi, atol=1e-4)


def test_separability_follows_covers_count():
    random = np.random.default_rng(0)
    share = np.mean([is_separable(random.normal(size=(20, 10)), random.choice([-1, 1], 20)) for _ in range(1000)])
    assert share == pytest.approx(0.5, abs=0.05)


def test_separability_at_the_edges():
    corners = np.array([[1, 1, 1], [1, -1, 1], [-1, 1, 1], [-1, -1, 1]])
    assert is_separable(corners, [1, -1, -1, -1])
    assert not is_separable(corners, [1, -1, -1, 1])
    assert not is_separable([[1, 0], [-1, 0], [0, 1]], [1, 1, 1])
    assert not is_separable([[0, 0]], [1])
    assert is_separable([[1, 1e-7], [-1, 1e-7]], [1, 1])
    assert is_separable([[1e200, 0], [0, 1e-200]], [1, -1])
    assert is_separable(np.zeros((0, 3)), [])
    with pytest.raises(ValueError, match="labels must be"):
        is_separable(corners, [1, 0, 0, 0])
    with pytest.raises(ValueError, match="shape"):
        is_separable(corners, [1, 1])


def test_an_empty_version_space_has_no_student():
    data = simulate(preset("gibbs", label_noise=0.5), 2.0, dimension=40, realizations=12, seed=0, max_iterations=100)
    empty = data["status"] == Status.NO_SUCH_STUDENT
    assert 0 < empty.sum() < 12
    assert data["generalization_error"][empty].isnull().all()
    assert (data["training_error"][data["converged"]] == 0).all()
