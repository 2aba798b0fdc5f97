"""Sweeps of a user's ansatz: its order parameters are variables, and only flagged points reach its second stage."""

import numpy as np
import pytest
import xarray as xr
from staged import AXES, SETTINGS, TRACED, assert_exact, staged

from jaxreplica import SweepOptions, load, save, sweep
from jaxreplica.sweeps.runner import Runner


def run(axes=AXES, **options):
    return sweep(staged, **axes, options=SweepOptions(**options))


@pytest.fixture
def refined(monkeypatch):
    """The numbers of the points that the second stage has solved."""
    points, solve = [], Runner.refined
    monkeypatch.setattr(Runner, "refined", lambda self, at, first: points.extend(at) or solve(self, at, first))
    return points


def test_the_second_stage_is_compiled_for_the_first_flagged_point_and_solves_no_other(refined, compilations):
    TRACED.clear()
    assert_exact(run({"alpha": [0.1, 0.5], "slope": [1.0, 1.5]}))
    assert not TRACED and not refined
    assert_exact(data := run(workers=3))
    assert data["w"].dims == ("alpha", "slope", "w_axis_0")
    assert sorted(refined) == np.flatnonzero(np.outer(*AXES.values()) > 1).tolist()
    compilations.clear()
    assert_exact(run({"alpha": [0.1, 5], "slope": [1.0]}))
    assert not compilations


def test_files_hold_the_order_parameters(tmp_path):
    data = run({"alpha": [0.1, 5], "slope": [1.0]})
    for name in ("r.nc", "r.csv"):
        save(data, tmp_path / name)
        xr.testing.assert_equal(load(tmp_path / name), data)
    with pytest.raises(ValueError, match="w is a field"):
        run({"alpha": xr.DataArray([1.0], dims="w"), "slope": 1.0})


def test_a_store_holds_refined_blocks_alone_and_resumes(tmp_path, monkeypatch):
    store, solve = tmp_path / "r.zarr", Runner.refined

    def failing_in_the_last_block(self, points, first):
        if points.max() > 2800:
            raise KeyboardInterrupt
        return solve(self, points, first)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "refined", failing_in_the_last_block)
        run(store=store, workers=1)
    with pytest.raises(ValueError, match="unfinished, with 2,000 of"):
        load(store)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="another model"):
        patch.setitem(SETTINGS, "power", 2)  # which only the second stage reads
        run(store=store)
    assert_exact(run(store=store))
    xr.testing.assert_identical(load(store), run())


def test_progress_names_the_quick_approximation(capsys, monkeypatch):
    monkeypatch.setattr("jaxreplica._backend.progress._QUIET_SECONDS", 0)
    run({"alpha": [0.1, 0.5], "slope": [1.0]})
    assert "rsb=0" not in capsys.readouterr().err
    run({"alpha": [0.1, 5], "slope": [1.0]})
    assert "2/2" in (shown := capsys.readouterr().err) and "rsb=0" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "options"),
    [("serial", {"fields": ["generalization_error"]}), ("tiles", {"tile_size": 4}), ("kernel", {})],
)
def test_both_stages_take_each_route(route, options, monkeypatch):
    monkeypatch.setenv("JAXREPLICA_KERNEL", str(int(route == "kernel")))
    assert_exact(data := run(**options))
    assert data.attrs["route"] == route


@pytest.mark.slow
def test_a_changed_variable_reaches_the_next_sweep_and_stops_a_resume(tmp_path, monkeypatch):
    axes = {"alpha": [0.5], "slope": [1.0]}
    run(axes, store=tmp_path / "r.zarr")
    monkeypatch.setitem(SETTINGS, "stretch", 3.0)
    np.testing.assert_allclose(run(axes)["w"][0, 0], [0.5, 3.0])
    with pytest.raises(ValueError, match="another model"):
        run(axes, store=tmp_path / "r.zarr")
