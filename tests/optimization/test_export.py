"""An exported loss is the found one, keeps its input's precision, and trains as the theory says."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxreplica
from jaxreplica import export_potential
from jaxreplica.cli import run

SAMPLE = Path(__file__).parent / "samples" / "potential-1.csv"
STABILITIES = np.array([[-900.0, -2.5, -0.25], [0.0, 1.5, 900.0]])


def exported(source=SAMPLE, **options):
    exec(export_potential(source, **options), namespace := {})
    return namespace


def edited(tmp_path, **search):
    data = jaxreplica.load(SAMPLE)
    data.attrs["search"] = copy.deepcopy(data.attrs["search"]) | search
    jaxreplica.save(data, tmp_path / "v.nc")
    return tmp_path / "v.nc"


@pytest.mark.parametrize("library", ["numpy", "jax", "torch"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_loss_has_the_found_values_in_the_precision_of_its_input(library, precision):
    arrays = pytest.importorskip("jax.numpy" if library == "jax" else library)
    stabilities = arrays.asarray(STABILITIES.astype(precision))
    values = exported(library=library)["loss"](stabilities)
    assert values.dtype == stabilities.dtype
    potential = jaxreplica.load_potential(SAMPLE)
    terms = np.abs(potential.function.heights).sum() * (1 + np.abs(STABILITIES))
    assert np.all(np.abs(np.asarray(values) - potential(STABILITIES)) < 2 * np.finfo(precision).eps * terms)


def test_the_objective_scales_and_penalises_as_the_model_does(tmp_path):
    generator, loss = np.random.default_rng(0), exported()["loss"]
    weights, inputs, labels = generator.normal(size=4), generator.normal(size=(3, 4)), np.array([1, -1, 1])
    on_sphere = loss(labels * (inputs @ weights) / np.linalg.norm(weights)).sum()
    assert exported()["objective"](7 * weights, inputs, labels) == pytest.approx(on_sphere)

    tasks = {
        "alpha": 2.0,
        "generalization_error": [0.2, 0.3],
        "models": ["Model(weights=FreeWeights(), intercept=True)"] * 2,
    }
    free = exported(edited(tmp_path, **tasks, parameters=[{"ridge": 0.5, "lasso": one} for one in (1, 2)]))
    expected = loss(labels * (inputs @ weights / 2 + 0.3)).sum() + weights @ weights / 4 + 2 * np.abs(weights).sum()
    assert free["objective"](weights, inputs, labels, 0.3, lasso=2) == pytest.approx(expected)
    assert "2 examples per weight, ridge 0.5, lasso 2: 0.3" in free["__doc__"]


def test_a_files_text_never_reaches_the_code(tmp_path):
    tasks = {"alpha": 2.0, "generalization_error": [0.2], "models": ['weights=Spherical() """ stowaway']}
    assert "stowaway" not in export_potential(edited(tmp_path, **tasks, parameters=[{'""" stowaway': 1.0}]))
    with pytest.raises(ValueError, match="damaged"):
        export_potential(edited(tmp_path, **tasks, parameters=[{"ridge": "stowaway"}]))


def test_refusals(tmp_path):
    for arguments, options, cause in [
        ([SAMPLE], {"library": "pytorch"}, "did you mean torch"),
        ([SAMPLE, tmp_path / "v.nc"], {}, "must end in .py"),
        ([edited(tmp_path, models=["Model(weights=Ising())"])], {}, "real weights"),
        ([SAMPLE.parents[2] / "results" / "samples" / "format-2.csv"], {}, "holds no potential"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export_potential(*arguments, **options)


def test_the_command_prints_or_writes_the_module(capsys, tmp_path):
    assert run(["export", str(SAMPLE), "--library", "torch"]) == 0
    assert run(["export", str(SAMPLE), "--library", "torch", "--out", str(tmp_path / "loss.py")]) == 0
    assert capsys.readouterr().out == (tmp_path / "loss.py").read_text() == export_potential(SAMPLE, library="torch")


@pytest.mark.slow
def test_a_process_without_jaxreplica_trains_to_the_predicted_error(tmp_path):
    export_potential(SAMPLE, tmp_path / "found_loss.py", library="jax")
    search = jaxreplica.load(SAMPLE).attrs["search"]
    task = [str(np.ravel(search["alpha"])[0]), str(search["parameters"][0].get("label_noise", 0))]
    script = Path(__file__).parents[2] / "benchmarks" / "by_optax.py"
    mean, standard_error = map(float, subprocess.check_output([sys.executable, script, tmp_path, *task]).split())
    assert abs(mean - np.ravel(search["generalization_error"])[0]) < 3 * standard_error < 0.01
