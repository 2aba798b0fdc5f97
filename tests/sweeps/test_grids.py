import gc
import weakref

import jax
import numpy as np
import pytest
import xarray as xr

import jaxreplica
from jaxreplica import Status, SweepOptions, preset, sweep
from jaxreplica.results import named_arrays

pytestmark = pytest.mark.symmetric


def annealed_error(alpha, temperature):
    return float(jaxreplica.solve(preset("annealed", temperature=temperature), alpha).generalization_error)


def annealed(temperature):
    return preset("annealed", temperature=temperature)


def test_lists_are_dimensions_and_scalars_are_coordinates():
    data = sweep("gibbs", temperature=[0.5, 0], alpha=np.float32([20, 0.5, 2]), label_noise=0.1)
    assert data["generalization_error"].dims == ("temperature", "alpha")
    assert (data["label_noise"].dims, data["label_noise"].item()) == ((), 0.1)
    assert data["generalization_error"].sel(alpha=2, temperature=0.5) == pytest.approx(0.33037889537, rel=1e-8)
    assert data["converged"].dtype == bool
    assert data["converged"].all()
    assert data["status"].attrs["flag_meanings"].split()[Status.NO_SUCH_STUDENT] == "no_such_student"
    assert data.attrs["preset"] == "gibbs"


@pytest.mark.parametrize("count", [1, 63, 64, 65, 5000, 20_001])
def test_every_point_lands_in_its_place_whatever_the_tiling(count):
    alpha = np.linspace(0.1, 5, count)
    errors = sweep("annealed", alpha=alpha, temperature=0.3)["generalization_error"].values
    assert (np.diff(errors) < 0).all()
    for place in (0, count // 2, -1):
        assert errors[place] == pytest.approx(annealed_error(alpha[place], 0.3), rel=1e-10)


def test_scalars_alone_give_every_field_of_solve():
    data = sweep("annealed", alpha=2, temperature=0.3)
    assert not data.sizes
    for name, expected in named_arrays(jaxreplica.solve(annealed(0.3), 2.0)).items():
        np.testing.assert_allclose(data[name], expected, rtol=1e-10, atol=1e-8 if name == "residual" else 0)


def test_data_arrays_broadcast_by_name_and_load_back_identical(tmp_path):
    run = xr.DataArray([1.0, 3.0, 2.0], coords={"run": ["a", "b", "c"]})
    scale = xr.DataArray([0.1, 0.2], dims="scale")
    data = sweep("annealed", alpha=run, temperature=scale * run, options=SweepOptions(label="=tied", workers=1))
    assert data["generalization_error"].dims == ("run", "scale")
    assert data["generalization_error"].sel(run="c")[1] == pytest.approx(annealed_error(2.0, 0.4), rel=1e-10)
    for name in ("r.nc", "r.csv"):
        jaxreplica.save(data, tmp_path / name)
        xr.testing.assert_identical(jaxreplica.load(tmp_path / name), data)


def test_a_preset_a_model_and_a_function_agree():
    by_name = sweep("annealed", alpha=[1, 2], temperature=0.3).drop_vars("residual")
    by_function = sweep(annealed, alpha=[1, 2], temperature=0.3).drop_vars("residual")
    by_model = sweep(annealed(0.3), alpha=[1, 2]).drop_vars("residual")
    xr.testing.assert_allclose(by_function, by_name, rtol=1e-10)
    xr.testing.assert_allclose(by_model, by_name.drop_vars("temperature"), rtol=1e-10)
    assert by_function.attrs["label"] == "annealed"


def test_a_function_gets_words_and_may_ask_for_alpha():
    data = sweep(lambda alpha, name: preset(name, temperature=0.1 * alpha), alpha=[1, 3], name="annealed")
    assert data["name"] == "annealed"
    assert data["generalization_error"][1] == pytest.approx(annealed_error(3.0, 0.3), rel=1e-10)


def test_a_functions_bad_value_fails_only_its_own_point():
    data = sweep(annealed, alpha=2, temperature=[-1, 0.3])
    assert data["status"].values.tolist() == [Status.INVALID_PARAMETER, Status.CONVERGED]
    np.testing.assert_allclose(data["generalization_error"], [np.nan, annealed_error(2.0, 0.3)], rtol=1e-10)


def test_a_function_is_neither_frozen_nor_kept_alive():
    settings = {}

    def build():
        return annealed(settings["temperature"])

    for settings["temperature"] in (0.3, 0.6):
        found = sweep(build, alpha=2)["generalization_error"]
        assert found == pytest.approx(annealed_error(2.0, settings["temperature"]), rel=1e-10)
    reference = weakref.ref(build)
    del build
    gc.collect()
    assert reference() is None


def test_new_values_sizes_and_functions_do_not_recompile(compilations):
    def sweeps(alpha, temperature):
        sweep("annealed", alpha=alpha, temperature=temperature)
        sweep(lambda temperature: annealed(2 * temperature), temperature=temperature, alpha=alpha)
        sweep(annealed(np.max(temperature)), alpha=alpha)

    sweeps([1.0, 2.0], 0.3)
    jax.jit(lambda x: x + 1)(1.0)
    assert compilations, "the listener must see compilations for their absence to mean anything"
    compilations.clear()
    sweeps(np.linspace(0, 9, 3000), [0.01, 0.7])
    sweeps(3, np.float32([0.1, 0.2, 0.4]))
    assert not compilations


def test_progress_shows_only_on_long_work(capsys, monkeypatch):
    monkeypatch.setattr("jaxreplica._backend.progress._QUIET_SECONDS", 3600)
    sweep("annealed", alpha=[1, 2], temperature=0.3)
    monkeypatch.setattr("jaxreplica._backend.progress._QUIET_SECONDS", 0)
    sweep("annealed", alpha=[1, 2], temperature=0.3, options=SweepOptions(progress=False))
    assert capsys.readouterr() == ("", "")
    sweep("annealed", alpha=[1, 2], temperature=0.3)
    assert "points" in capsys.readouterr().err


def test_one_sweep_holds_every_regime_and_edge():
    data = jaxreplica.sweep("gibbs", alpha=[0, 2, 20], temperature=[0, 0.2], label_noise=[0, 0.1, 0.5])
    error = data["generalization_error"]
    assert data["converged"].all()
    np.testing.assert_allclose(error.sel(alpha=0), 0.5, atol=1e-15)
    np.testing.assert_allclose(error.sel(label_noise=0.5), 0.5, atol=1e-15)
    cold = error.sel(temperature=0, label_noise=0.1, alpha=[2, 20])
    np.testing.assert_allclose(cold, [0.307359493207, 0.0942172064978], rtol=1e-7)
    np.testing.assert_allclose(error.sel(alpha=2, temperature=0.2, label_noise=0), 0.245184153309, rtol=1e-7)
