"""Descent through the dynamics, against the optimal rule and against the best constant rate."""

import math

import numpy as np
import pytest

import jaxreplica
from jaxreplica import optimize_learning_rate, optimize_modulation, preset, solve


@pytest.mark.slow
def test_descent_on_the_modulation_finds_the_optimal_rule(tmp_path):
    optimal = preset("online-optimal")
    found, least = optimize_modulation(optimal, 10.0, steps=30), float(solve(optimal, 10.0).generalization_error)
    assert found.history[0] > 1.5 * least
    assert least < found.value < 1.005 * least
    jaxreplica.save(found, tmp_path / "found.nc")
    assert jaxreplica.load(tmp_path / "found.nc")["modulation"].dims == ("overlap", "field")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters", "horizon", "share"),
    [
        ("online-perceptron", {"label_noise": 0.1}, 20.0, 0.8),
        ("online-soft-committee", {"output_noise": 0.2, "initial_teacher_overlaps": 0.1}, 100.0, 0.8),
    ],
)
def test_a_found_schedule_beats_every_constant_rate(name, parameters, horizon, share, tmp_path):
    found = optimize_learning_rate(preset(name, **parameters), horizon, steps=20)
    constant = jaxreplica.sweep(name, learning_rate=np.geomspace(0.01, 5, 60), alpha=horizon, **parameters)
    assert constant["converged"].all()
    assert 0 < constant["generalization_error"].argmin("learning_rate") < 59
    assert found.value < share * constant["generalization_error"].min()
    assert float(solve(found.model, horizon).generalization_error) == pytest.approx(found.value, rel=1e-7)
    jaxreplica.save(found, tmp_path / "found.csv")
    assert jaxreplica.load(tmp_path / "found.csv")["rate"][-1] == pytest.approx(float(found.function(2 * horizon)))


def test_refusals():
    with pytest.raises(ValueError, match="learns online"):
        optimize_learning_rate(preset("gibbs"), 5.0)
    with pytest.raises(ValueError, match="horizon"):
        optimize_learning_rate(preset("online-hebb"), math.inf)
    with pytest.raises(ValueError, match="needs a perceptron"):
        optimize_modulation(preset("online-soft-committee"), 5.0)
