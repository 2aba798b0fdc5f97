"""Sweeps of some fields alone, and how a point finds its parameters."""

import jax
import numpy as np
import pytest
import xarray as xr

from jaxreplica import SweepOptions, load, preset, save, sweep
from jaxreplica.cli import run

pytestmark = pytest.mark.symmetric

AXES = {"alpha": np.linspace(0, 9, 60), "temperature": np.linspace(0, 1, 50)}
ERROR = "generalization_error"


def test_only_those_fields_and_the_status_are_given_stored_and_saved(tmp_path):
    expected = sweep("annealed", **AXES)[[ERROR, "status"]]
    for store in (None, tmp_path / "r.zarr"):
        data = sweep("annealed", **AXES, options=SweepOptions(fields=[ERROR, ERROR], store=store))
        xr.testing.assert_allclose(data, expected, rtol=1e-12)
    for name in ("r.csv", "r.nc"):
        save(data, tmp_path / name)
        xr.testing.assert_equal(load(tmp_path / name), data)
    with pytest.raises(ValueError, match="fields"):
        sweep("annealed", **AXES, options=SweepOptions(store=store))
    xr.testing.assert_equal(load(store), data)


def test_fields_are_checked_at_once():
    assert SweepOptions(fields="energy").fields == ("energy",)
    with pytest.raises(ValueError, match="generalization_error"):
        sweep("annealed", alpha=1, options=SweepOptions(fields=["generalisation_error"]))
    with pytest.raises(TypeError, match="list of names"):
        SweepOptions(fields=3)


def test_the_command_line_takes_only(tmp_path, capsys):
    words = ["sweep", "annealed", "--alpha", "1,2", "--temperature", "0.5", "--only", "generalization-error"]
    assert run([*words, "--out", str(tmp_path / "r.nc"), "--plot", str(tmp_path / "r.png")]) == 0
    printed = capsys.readouterr()
    assert printed.out.split()[:3] == ["alpha", ERROR, "status"]
    assert printed.err == "2 points: 0 failed, stability not computed.\n"
    assert list(load(tmp_path / "r.nc")) == [ERROR, "status"]
    assert run([*words, "--fields", "energy"]) == 2
    assert "--fields shows energy, which --only leaves out" in capsys.readouterr().err


def hebb(label_noise):
    return preset("hebb", label_noise=label_noise)


@pytest.mark.parametrize("what", ["hebb", hebb], ids=["preset", "function"])
@pytest.mark.parametrize(
    ("alpha", "noise"), [("a", "l"), ("l", "a"), ("al", "b"), ("b", "abm"), ("am", "mb"), ("", "l"), ("", "")]
)
def test_each_point_gets_its_own_parameters_however_long_their_axes(what, alpha, noise):
    lengths, random = {"a": 3, "b": 2, "l": 4500, "m": 1500}, np.random.default_rng(0)
    alpha, noise = (
        xr.DataArray(random.uniform(0.01, top, [lengths[dim] for dim in dims]), dims=list(dims))
        for dims, top in ((alpha, 9), (noise, 0.4))
    )
    found = sweep(what, alpha=alpha, label_noise=noise, options=SweepOptions(fields=[ERROR]))[ERROR]
    expected = np.arctan(1 / ((1 - 2 * noise) * np.sqrt(2 * alpha / np.pi))) / np.pi
    np.testing.assert_allclose(found, expected.transpose(*found.dims), rtol=1e-8)


def test_double_precision_as_a_context_reaches_the_threads():
    expected = sweep(hebb, alpha=np.linspace(1, 2, 3), label_noise=np.linspace(0, 0.4, 5000))
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(True):
            found = sweep(hebb, alpha=expected["alpha"], label_noise=expected["label_noise"])
    finally:
        jax.config.update("jax_enable_x64", True)
    xr.testing.assert_identical(found, expected)
