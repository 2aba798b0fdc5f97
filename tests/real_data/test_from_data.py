"""`from_data`, against closed forms on Gaussian data and against scikit-learn's own fits."""

import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from ridge_regression import ridge_error
from scipy import sparse
from sklearn.datasets import load_diabetes, load_digits
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

import jaxreplica
from jaxreplica import from_data, plot
from jaxreplica.cli import run

X, Y = load_diabetes(return_X_y=True)
SIZES = [20, 80]


def predicted(inputs=X, labels=Y, estimator=None, **options):
    return from_data(inputs, labels, estimator or Ridge(alpha=0.1), **{"examples": SIZES} | options)


def assert_near_its_subsamples(found, share):
    assert np.all(abs(found["test_error"] - found["measured"]) < share * found["measured"]), found


def test_white_inputs_give_the_closed_form_in_the_users_units():
    """The sample's own spectrum is far from white, and its own best fit leaves only half of the noise."""
    generator, examples = np.random.default_rng(0), np.array([100, 400, 600])
    inputs, teacher = generator.normal(size=(1200, 600)), generator.normal(size=600)
    labels = 10 * (inputs @ teacher / np.linalg.norm(teacher) + 0.5 * generator.normal(size=1200)) + 7
    found = predicted(3 * inputs + 5, labels, Ridge(alpha=9 * 600 * 0.2), examples=examples)
    np.testing.assert_allclose(found["test_error"], 100 * (ridge_error(examples / 600, 0.2, 0.5) + 0.25), rtol=0.07)
    assert found.attrs["noise_share"] == pytest.approx(0.2, abs=0.03)


def test_ridge_is_within_five_percent_on_the_digits(tmp_path):
    inputs, digits = load_digits(return_X_y=True)
    found = from_data(inputs / 16, digits % 2, Ridge(), examples=[90, 359], subsamples=60)
    assert_near_its_subsamples(found, 0.05)
    for name in ("r.nc", "r.csv"):
        jaxreplica.save(found, tmp_path / name)
        assert jaxreplica.load(tmp_path / name).identical(found)
    ax = plot.measurements(found, ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("training examples", "mean squared error on test data")
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines[:2]], [found["test_error"], found["measured"]])


def test_a_kernel_and_several_outputs_are_near_their_subsamples():
    labels = np.column_stack([Y, 1000 * X[:, 2] ** 2 + Y / 2])
    assert_near_its_subsamples(predicted(X, labels, KernelRidge(0.3, kernel="rbf", gamma=10), subsamples=100), 0.08)


def test_equivalent_problems_have_one_curve():
    expected = predicted()["test_error"]
    padded = pd.DataFrame(np.column_stack([X, X, np.full(len(X), 1e9 / 7)]))
    np.testing.assert_allclose(predicted(padded, Y - 1e4, Ridge(alpha=0.2))["test_error"], expected, rtol=1e-4)
    plain = predicted(estimator=Ridge(alpha=0.1, fit_intercept=False), subsamples=2)
    for inputs, kernel in ((X, "linear"), (X @ X.T, "precomputed")):
        found = predicted(inputs, Y, KernelRidge(0.1, kernel=kernel), subsamples=2)
        np.testing.assert_allclose(
            found[["test_error", "measured"]].to_array(), plain[["test_error", "measured"]].to_array(), rtol=1e-4
        )


def test_labels_without_noise_or_without_signal():
    exact = predicted(X, X @ np.arange(10), Ridge(alpha=0))
    assert np.all(exact["test_error"] < 1e-6 * np.var(X @ np.arange(10)))
    shuffled = predicted(X, np.random.default_rng(0).permutation(Y), Ridge(alpha=1e3))
    np.testing.assert_allclose(shuffled["test_error"], Y.var(ddof=1) * (1 + 1 / np.array(SIZES)), rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("intercept", "threshold"), [(True, 0.6), (False, 0.0)])
def test_logistic_regression_on_gaussian_data_is_near_its_subsamples(intercept, threshold):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(4000, 100)) / np.sqrt(np.arange(1, 101))
    fields = inputs @ generator.normal(size=100)
    labels = np.where(4 * (fields / fields.std() - threshold) > generator.logistic(size=4000), "ill", "well")
    estimator = LogisticRegression(C=3, fit_intercept=intercept, solver="newton-cholesky")
    assert_near_its_subsamples(
        predicted(inputs + intercept, labels, estimator, examples=[50, 200, 800], subsamples=60), 0.05
    )


@pytest.mark.slow
def test_correlated_clusters_are_recognised_and_their_theory_is_that_of_the_simulation():
    generator = np.random.default_rng(0)
    labels, mean = generator.uniform(size=3000) < 0.3, generator.normal(size=100) / np.arange(1, 101) ** 0.7 / 2
    inputs = generator.normal(size=(3000, 100)) / np.sqrt(np.arange(1, 101)) + labels[:, None] * mean
    found = predicted(inputs, labels, LogisticRegression(C=3), examples=[75, 600], subsamples=100)
    assert found.attrs["cluster_weight"] > 0.8
    assert_near_its_subsamples(found, 0.05)
    spectrum = jaxreplica.Spectrum([0.2, 1.8], teacher=[3, 1])
    model = jaxreplica.preset(
        "logistic", ridge=0.1, intercept=True, inputs=spectrum, cluster_variance=0.4, class_balance=0.3
    )
    runs = jaxreplica.simulate(model, [2.0], dimension=200, realizations=20, seed=0)["generalization_error"]
    assert abs(runs.mean() - float(jaxreplica.solve(model, 2.0).generalization_error)) < 3 * runs.std() / 20**0.5


def with_cell(value):
    frame = pd.DataFrame(X, columns=list("abcdefghij")).astype(
        {"c": type(value) if isinstance(value, float) else object}
    )
    frame.loc[4, "c"] = value
    return frame


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"inputs": with_cell(np.nan)}, "nan in row 4, column 'c'.*missing values"),
        ({"inputs": with_cell("n/a")}, "'n/a' in row 4, column 'c'.*encode text"),
        ({"inputs": sparse.csr_array(X)}, "is sparse"),
        ({"inputs": X[:, 0]}, "must be a table"),
        ({"inputs": 0 * X}, "no column of X varies"),
        ({"labels": np.append(Y[1:], np.inf)}, "y has inf in row 441"),
        ({"labels": Y[1:]}, "a row for each label"),
        ({"labels": 0 * Y + 3}, "y does not vary"),
        ({"examples": [222]}, "at most 221 examples"),
        ({"examples": [0.2]}, "whole numbers"),
        ({"subsamples": 1}, "subsamples must be"),
        ({"estimator": Ridge}, "must be scikit-learn's"),
        ({"estimator": RidgeCV()}, "must be scikit-learn's"),
        ({"estimator": Ridge(alpha=-1)}, "alpha must be in"),
        ({"estimator": Ridge(positive=True)}, "positive=True"),
        ({"estimator": KernelRidge(kernel="sigmoid", gamma=100)}, "positive semi-definite"),
        ({"estimator": LogisticRegression()}, "two classes, but y has 214"),
        ({"estimator": LogisticRegression(l1_ratio=0.5)}, "an l1 penalty"),
        ({"estimator": LogisticRegression(class_weight="balanced")}, "class_weight"),
        ({"estimator": LogisticRegression(solver="liblinear")}, "penalty on the intercept"),
        ({"estimator": LogisticRegression(fit_intercept=False), "inputs": X + 0.05, "labels": Y > 140}, "centred"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        predicted(**arguments)


def test_the_command_reads_a_table_and_leaves_out_row_names(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).assign(patient="anonymous", Progress=Y).to_csv("d.csv")
    line = "from-data ridge d.csv --target progress --examples 20:80:2 --set alpha=0.1 --subsamples 3"
    assert run(shlex.split(f"{line} --drop patient --out r.nc --plot r.png")) == 0
    assert "442 rows of 10 inputs" in capsys.readouterr().err
    np.testing.assert_allclose(jaxreplica.load("r.nc").to_array(), predicted(subsamples=3).to_array(), rtol=1e-6)
    for flags, cause in [
        ("", "line 2: 'anonymous' in the column 'patient' is not a number"),
        ("--drop patient --drop pateint", "did you mean patient"),
        ("--set alhpa=1", "did you mean alpha"),
    ]:
        assert run(shlex.split(f"{line} {flags}")) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_scikit_learn_is_not_imported_with_the_function():
    script = "import sys, jaxreplica.cli.questions; jaxreplica.from_data; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
