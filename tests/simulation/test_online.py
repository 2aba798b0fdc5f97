"""Online runs at N = 500 land on the curves of the theory."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import Model, Modulation, SignTeacher, preset, simulate, solve
from jaxreplica.simulation import average

EARLY = [0.5, 1.0, 2.0, 4.0]
CASES = {
    "hebb": (lambda: preset("online-hebb", learning_rate=lambda a: 2 / (1 + a), selection_threshold=0.5), EARLY),
    "perceptron": (lambda: preset("online-perceptron", label_noise=0.1), EARLY),
    "adatron": (lambda: preset("online-adatron", label_noise=0.05, learning_rate=0.8), EARLY),
    "optimal": (lambda: preset("online-optimal", label_noise=0.1, initial_overlap=0.3), EARLY),
    "own": (
        lambda: Model(
            teacher=SignTeacher(teacher_threshold=0.3),
            rule=Modulation(lambda field, label, overlap, norm: jnp.where(label * field < 0.5, label + 0.3, 0.0)),
        ),
        EARLY,
    ),
    # The second α is on the plateau, and the third on the way off it.
    "soft": (lambda: preset("online-soft-committee", initial_teacher_overlaps=0.1), [5.0, 20.0, 40.0, 80.0]),
    "unequal": (
        lambda: preset("online-soft-committee", teacher_units=3, output_noise=0.3, initial_teacher_overlaps=0.3),
        EARLY,
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "perceptron")) for name in CASES]
)
def test_runs_land_on_the_curve(name):
    model, alphas = CASES[name][0](), np.array(CASES[name][1])
    runs, theory = (
        simulate(model, alphas, dimension=500, realizations=12 if name == "soft" else 20, seed=0),
        solve(model, alphas),
    )
    for field in ("generalization_error", "norm"):
        points = average(runs, field)
        assert np.all(abs(points["mean"].values - getattr(theory, field)) < 3 * points["standard_error"].values), field


def test_a_run_does_not_depend_on_what_else_is_asked_for():
    model = CASES["perceptron"][0]()
    first = simulate(model, [0.5, 0.1, 0.3, 0.2], dimension=500, realizations=3, seed=1)["norm"]
    second = simulate(model, [0.01, 0.02, 0.4, 0.5], dimension=500, realizations=1, seed=1)["norm"]
    assert first[0, 0] == second[3, 0]
    assert np.unique(first).size == first.size


def test_refusals():
    with pytest.raises(ValueError, match="at least 8"):
        simulate(preset("online-soft-committee", hidden_units=4), 1.0, dimension=5, realizations=1, seed=0)
    with pytest.raises(ValueError, match="use online"):
        simulate(preset("online-hebb"), 1.0, dimension=5, realizations=1, seed=0, algorithm="hebb")
