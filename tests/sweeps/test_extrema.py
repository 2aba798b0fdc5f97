"""A user's free energy has the routes, workers and stores of any sweep. Clusters and devices are tested with theirs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from energies import assert_exact, sweep_wells, wells

from jaxreplica import Solver, Status, SweepOptions, load, sweep_extrema
from jaxreplica.numerics import gaussian_average
from jaxreplica.sweeps.runner import Runner

pytestmark = pytest.mark.symmetric


@pytest.mark.parametrize(
    ("route", "options"),
    [("serial", {"workers": 3}), pytest.param("tiles", {"tile_size": 8}, marks=pytest.mark.slow), ("kernel", {})],
)
def test_each_route_finds_the_minimum(route, options, monkeypatch):
    monkeypatch.setenv("JAXREPLICA_KERNEL", str(int(route == "kernel")))
    data = sweep_wells(devices=jax.devices("cpu")[:1], label="wells", **options)
    assert (data.attrs["route"], data.attrs["label"]) == (route, "wells")
    assert_exact(data)


def test_a_store_resumes_and_serves_nothing_else(tmp_path, monkeypatch):
    store, solved, solve = tmp_path / "r.zarr", [], Runner.__call__
    sweep_wells(store=store)
    next(store.glob("w/c.1.*")).unlink()
    with pytest.raises(ValueError, match="unfinished"):
        load(store)
    for other in ({"start": 2.0}, {"energy": lambda point, a, b: wells(point, a, 2 * b)}):
        with pytest.raises(ValueError, match="another model"):
            sweep_wells(store=store, **other)
    monkeypatch.setattr(Runner, "__call__", lambda self, piece, into: solved.extend(piece) or solve(self, piece, into))
    resumed = sweep_wells(lambda point, a, b: wells(point, a, b), store=store)
    assert sorted(solved) == list(range(1000, 2000))
    assert_exact(resumed)
    xr.testing.assert_identical(resumed, sweep_wells())


class Bowl(eqx.Module):
    centre: np.ndarray
    power: int = 2

    def __call__(self, x, shift, side):
        return jnp.sum((x - self.centre - (shift if side == "right" else -shift)) ** self.power)


def test_a_modules_arrays_are_inputs_and_a_start_may_leave_its_range(compilations):
    def minima(centre):
        options = SweepOptions(fields=["order"])
        return sweep_extrema(Bowl(centre), near, ranges="positive", shift=[-1, 1], side="right", options=options)

    def near(shift, side):
        return jnp.full(9, shift)  # more unknowns than are written out

    minima(np.ones(9))
    compilations.clear()
    data = minima(np.arange(9.0))
    assert not compilations and list(data) == ["order", "status"]
    assert data["status"].values.tolist() == [Status.INVALID_PARAMETER, Status.CONVERGED]
    np.testing.assert_allclose(data["order"][1], np.arange(9) + 1, rtol=1e-12)


@pytest.mark.slow
def test_a_gaussian_average_is_differentiated_within_a_sweep():
    def energy(q, a):
        return gaussian_average(lambda t: jnp.cosh(jnp.sqrt(q) * t)) - a * q / 2

    data = sweep_extrema(energy, 1.0, ranges="positive", a=[1.2, 1.5, 4.0])
    np.testing.assert_allclose(data["order"], 2 * np.log(data["a"]), rtol=1e-9)


def test_settings_that_cannot_apply_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no branch"):
        sweep_wells(branch="informed")
    with pytest.raises(ValueError, match="unknown field 'y'"):
        sweep_wells(fields=["y"])
    with pytest.raises(ValueError, match="disagree"):
        sweep_extrema(wells, 1.0, a=1, solver=Solver(nodes=8), options=SweepOptions(solver=Solver(nodes=4)))
    with pytest.raises(ValueError, match="cannot be called 'a/b'"):
        sweep_extrema(lambda p, a: p["a/b"] ** 2, {"a/b": 1.0}, a=1, options=SweepOptions(store=tmp_path / "r.zarr"))
    assert not list(tmp_path.iterdir())
