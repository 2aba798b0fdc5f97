"""Runs of `python -m experiments --quick`, against values that were computed independently."""

import csv
import functools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.stats import binom

import jaxreplica
from experiments import _ranking
from experiments.harness.scripts import find_scripts

ROOT = Path(__file__).parents[2]
SCRIPTS = find_scripts()
# These compile theories that no other script shares, and that the tests of theory and phases check too.
DEAR = {"figure_15", "figure_18", "figure_19", "replica_symmetry", "tuned_cost"}
CHEAP = [script.name for script in SCRIPTS if not script.slow and script.name not in DEAR]


def case(script, *values):
    return pytest.param(script, *values, marks=[pytest.mark.slow] * (script in DEAR))


def run(folder, *arguments):
    command = [sys.executable, "-m", "experiments", "--workers", "1", "--out", str(folder), *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=False)


def rows(folder, script):
    with (folder / script / "numbers.csv").open(encoding="utf-8", newline="") as stream:
        return {row["quantity"]: row for row in csv.DictReader(stream)}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture(scope="module")
def run_of(out):
    """The finished run that includes a script. Each of the two is made once."""
    once = functools.cache(lambda dear: run(out, "--quick", *(DEAR if dear else CHEAP)))
    return lambda script: once(script in DEAR)


@pytest.fixture
def finished(run_of, request):
    return run_of(request.getfixturevalue("script") if "script" in request.fixturenames else CHEAP[0])


@pytest.mark.parametrize("script", [*map(case, [*CHEAP, *sorted(DEAR)])])
def test_no_number_fails_and_a_figure_and_its_data_are_written(script, out, finished):
    found = rows(out, script)
    assert found
    assert [row for row in found.values() if row["verdict"] == "FAILED"] == [], finished.stderr
    assert imread(out / f"{script}.png")[..., :3].std() > 0.05
    tables = [path for path in (out / script).iterdir() if path.name != "numbers.csv"]
    assert tables
    assert all(jaxreplica.load(path).data_vars for path in tables)


@pytest.mark.parametrize(
    ("script", "quantity", "expected", "tolerance"),
    [
        ("table_1", "Gibbs: αε at α = 10⁴", 0.62466, 1e-5),
        ("table_1", "Bayes: αε at α = 10⁴", 0.4417, 5e-5),
        ("figure_10", "the pseudo-inverse's ε at α = 1", 0.5, 1e-9),
        ("figure_11", "α_c for γ = 0.8", 3.133095135, 1e-8),
        ("figure_11", "α_c for a = 0.8", 2.992286007, 1e-8),
        ("figure_12_and_13", "input noise: α_c", 3.133095135, 1e-8),
        case("figure_15", "αε at α = 10⁴, T = 0 (symmetric)", 2.07, 5e-3),
        case("figure_15", "C(a) of equation (144) as a → 1, at a = 0.9998", 1, 1e-3),
        case("figure_15", "ε at α = 10, T = 0, with broken symmetry", 0.127872, 1e-5),
        ("figure_16", "α of the jump", 1.24468399, 1e-7),
        ("figure_16", "R before the jump", 0.69376, 1e-5),
        case("figure_18", "γ = 1.5: α of the jump", 2.148740388, 1e-7),
        case("figure_18", "γ = γ_c: α of the jump", 2.728896778, 1e-7),
        case("figure_18", "γ = 0.4: α of the jump", 5.506634339, 1e-7),
        case("figure_19", "α of the jump", 1, 1e-8),
        ("storage", "storage capacity α_c", 2, 1e-8),
    ],
)
def test_landmarks(script, quantity, expected, tolerance, out, finished):
    assert float(rows(out, script)[quantity]["ours"]) == pytest.approx(expected, abs=tolerance)


def test_the_screen_shows_both_numbers(finished):
    assert re.search(r"α of the jump +1\.245 +1\.24468 +agrees", finished.stdout)
    assert re.search(r"R before the jump +0\.0695 +0\.69376 +differs", finished.stdout)
    assert finished.returncode == 0


def test_separable_sets_are_as_many_as_cover_counted(out, finished):
    share = jaxreplica.load(out / "storage" / "separable.csv")["share"]
    size = share["dimension"].values[:, None]
    exact = binom.cdf(size - 1, np.round(share["alpha"].values * size) - 1, 0.5)
    assert np.all(abs(share.values - exact) < 4 * np.sqrt(exact * (1 - exact) / 40) + 1 / 40)


def test_the_seed_gives_the_same_student_in_another_process(out, finished):
    written = jaxreplica.load(out / "figure_03_to_05" / "couplings_200.csv")["coupling"]
    student = _ranking.train([200], realizations=1, seed=0)[0, 0]
    np.testing.assert_array_equal(written, student * 2**9 / student[0])


def test_the_gallery_shows_every_script():
    page = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    assert sorted(re.findall(r"\(gallery/(\w+)\.png\)", page)) == sorted(script.name for script in SCRIPTS)


@pytest.mark.slow
def test_the_scripts_that_quick_mode_leaves_out(tmp_path):
    finished = run(tmp_path, *(script.name for script in SCRIPTS if script.slow))
    assert finished.returncode == 0, finished.stdout
    for script, quantity, expected, tolerance in [
        ("easy_questions_first", "best constant threshold for α = 1", 0.75404, 1e-5),
        ("queries", "committee: the rate of that fall", 0.523, 5e-4),
        ("unrealisable", "threshold: α_c", 4.038589175, 1e-7),
        ("unrealisable", "ising: α_c", 1.151861566, 1e-7),
    ]:
        assert float(rows(tmp_path, script)[quantity]["ours"]) == pytest.approx(expected, abs=tolerance)
