"""The theory of penalised learning against scikit-learn's fits at N = 400."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.symmetric

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "scikit_learn.py"))


@pytest.mark.parametrize(
    "case",
    [
        "logistic",
        "hinge",
        pytest.param("huber", marks=pytest.mark.slow),
        "lasso",
        "correlated ridge",
        pytest.param("correlated logistic", marks=pytest.mark.slow),
    ],
)
def test_every_field_is_within_three_standard_errors(case):
    for field, (theory, mean, error) in BENCHMARK["compare"](case, dimension=400, realizations=16, seed=0).items():
        assert abs(mean - theory) < 3 * error < 0.2 * theory, field
