"""Free weights at finite N: the minimiser against other solvers on the same examples, and all against the theory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import linprog
from sklearn.linear_model import ElasticNet
from sklearn.svm import LinearSVC

from jaxreplica import (
    FreeWeights,
    LinearTeacher,
    Model,
    Potential,
    Prior,
    Spectrum,
    Status,
    plot,
    preset,
    simulate,
    solve,
)
from jaxreplica.simulation import OBSERVABLES, average
from jaxreplica.simulation.realizations import draw_training_set

pytestmark = pytest.mark.symmetric

OUTLIERS = {"output_noise": 0.3, "outlier_share": 0.1, "outlier_noise": 3.0}
SPECTRUM = Spectrum([0.0, 0.2, 3.0], teacher=[1, 4, 1], shares=[1, 2, 2], hidden=0.2)
ISING = Prior(means=[-1, 1], variances=0)
SLOW = pytest.mark.slow


def one_run(model, count=120, dimension=60):
    """A simulation's first realization, and its examples."""
    run = simulate(model, count / dimension, dimension=dimension, realizations=1, seed=3).isel(realization=0)
    key = jax.random.fold_in(jax.random.key(3), count)
    return run, draw_training_set(model.teacher, model.weights, key, jnp.arange(1), (count, dimension), False)


def assert_student(run, data, weights):
    assert run["norm"] == pytest.approx(np.sqrt(np.mean(weights**2)), rel=1e-5)
    assert run["mean_squared_error"] == pytest.approx(np.sum((weights * data.deviations - data.teacher) ** 2), rel=1e-5)


def test_the_hinge_gives_the_support_vector_machine():
    run, data = one_run(preset("perceptron", ridge=0.2, label_noise=0.1))
    machine = LinearSVC(loss="hinge", C=5, fit_intercept=False, tol=1e-9, max_iter=10**6, random_state=0)
    assert_student(run, data, machine.fit(data.inputs, data.labels).coef_[0])


def test_both_penalties_give_the_elastic_net():
    run, data = one_run(preset("least-squares", ridge=0.1, lasso=0.3, **OUTLIERS))
    net = ElasticNet(alpha=0.4 / 120, l1_ratio=0.75, fit_intercept=False, tol=1e-12, max_iter=10**5)
    assert_student(run, data, net.fit(data.inputs, data.labels).coef_)


def test_least_absolute_deviations_solve_their_linear_programme():
    run, data = one_run(preset("least-absolute", **OUTLIERS))
    dual = linprog(-data.labels, A_eq=data.inputs.T, b_eq=np.zeros(60), bounds=(-1, 1))
    assert_student(run, data, -dual.eqlin.marginals)
    assert run["energy"] == pytest.approx(-dual.fun / 60, rel=1e-7)


def test_a_gaussian_posterior_has_the_mean_of_the_matched_ridge():
    run, data = one_run(preset("bayes-regression", output_noise=0.5, outlier_share=0.0, outlier_noise=1.0))
    assert run.attrs["algorithm"] == "posterior-mean"
    assert_student(run, data, np.linalg.solve(data.inputs.T @ data.inputs + np.eye(60) / 4, data.labels @ data.inputs))


def test_message_passing_stays_on_the_uninformed_branch_until_its_spinodal():
    """For density 0.5 the posterior is perfect from α = 0.5 on, and the spinodal is at 0.686."""
    runs = simulate(preset("bayes-regression", teacher_density=0.5), [0.55, 0.9], dimension=300, realizations=3, seed=0)
    hard, easy = runs["mean_squared_error"].values
    assert hard.min() > 0.1 and easy.max() < 1e-10


def test_runs_that_are_cut_short_and_walls_say_so():
    model = preset("perceptron", ridge=0.2, label_noise=0.1)
    runs = simulate(model, 2.0, dimension=60, realizations=1, seed=0, max_iterations=5)
    assert runs["status"] == Status.ITERATION_LIMIT and runs["norm"].isnull()
    with pytest.raises(ValueError, match="use newton"):
        simulate(model, 2.0, dimension=60, realizations=1, seed=0, algorithm="descent")


@SLOW
def test_a_potential_with_a_wall_is_refused():
    rule = Potential(lambda d: jnp.where(d < 1, jnp.inf, 0.0), kinks=1)
    with pytest.raises(ValueError, match="wall"):
        simulate(Model(weights=FreeWeights(ridge=1.0), rule=rule), 1.0, dimension=20, realizations=1, seed=0)


def cauchy():
    return Model(teacher=LinearTeacher(**OUTLIERS), weights=FreeWeights(ridge=1.0), rule=Potential(cauchy_cost))


def cauchy_cost(residual):
    return 2 * jnp.log1p(residual**2 / 4)


def kinked():
    rule = Potential(lambda d: jnp.maximum(1 - d, 0) + jnp.maximum(-d, 0), kinks=[0, 1], bends=0)
    return Model(teacher=preset("hebb", label_noise=0.1).teacher, weights=FreeWeights(ridge=0.3), rule=rule)


@SLOW
@pytest.mark.parametrize(
    ("build", "alpha"),
    [
        (lambda: preset("logistic", ridge=0.1, teacher_gain=3.0, inputs=SPECTRUM), 2.0),
        (lambda: preset("logistic", lasso=0.2, teacher_density=0.3, label_noise=0.1), 2.0),
        (lambda: preset("logistic", ridge=0.0, label_noise=0.1), 1.5),
        (lambda: preset("perceptron", lasso=0.0, teacher_density=0.3), 1.0),
        (lambda: preset("adatron", ridge=0.3, selection_threshold=0.5, teacher_threshold=0.3), 2.0),
        (lambda: preset("square", ridge=0.3, lasso=0.1, input_noise=0.5), 2.0),
        (lambda: preset("hebb", ridge=0.0, teacher_wedge=0.4), 2.0),
        (lambda: preset("least-squares", output_noise=0.3, inputs=SPECTRUM), 0.4),
        (lambda: preset("least-absolute", lasso=0.3, prior=Prior(means=[0, 2], variances=0.1), **OUTLIERS), 2.0),
        (lambda: preset("huber", ridge=0.3, huber_width=0.5, inputs=SPECTRUM, **OUTLIERS), 2.0),
        (cauchy, 3.0),
        (kinked, 3.0),
        (lambda: preset("bayes-regression", teacher_density=0.2, **OUTLIERS), 1.0),
        (lambda: preset("bayes", teacher_density=0.2, teacher_gain=3.0), 2.0),
        (lambda: preset("bayes", prior=ISING), 0.8),
        (lambda: preset("bayes", teacher_gain=2.0), 2.0),
    ],
)
def test_every_field_agrees_with_the_theory(build, alpha):
    model, dimension = build(), 200
    runs = simulate(model, alpha, dimension=dimension, realizations=30, seed=0, samples=300)
    theory, compared = solve(model, alpha, branch="uninformed"), 0
    assert runs["converged"].all() and theory.stable
    for name in OBSERVABLES:
        if np.isinf(expected := float(getattr(theory, name))):
            assert (runs[name] == expected).all(), name
        elif not (np.isnan(expected) or runs[name].isnull().all()):
            found, compared = average(runs, name), compared + 1
            assert abs(found["mean"] - expected) < 3 * found["standard_error"] + max(1, expected) / dimension, name
    assert compared >= 4


def test_a_plot_calls_the_error_of_real_labels_a_mean_square():
    for model, words in (
        (preset("least-absolute", **OUTLIERS), "mean squared error against the teacher"),
        (preset("perceptron", ridge=0.2, label_noise=0.1), "generalization error ε"),
    ):
        runs = simulate(model, [2.0], dimension=60, realizations=2, seed=0)
        assert plot.error_bars(runs, ax=Figure().add_subplot()).get_ylabel() == words
