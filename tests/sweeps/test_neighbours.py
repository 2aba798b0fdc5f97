"""Starts from a coarse subgrid, which save time and change no result."""

import numpy as np
import pytest
import xarray as xr

from jaxreplica import sweep
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.neighbours import Subgrid

# It crosses the capacity and T = 0, where neighbours belong to other regimes.
AXES = {"alpha": np.geomspace(0.1, 100, 120), "temperature": np.linspace(0, 1, 40), "label_noise": [0.0, 0.1]}


def test_interpolation_is_exact_for_polynomials_wherever_a_run_is_cut():
    grid = make_grid({"alpha": np.arange(90.0), "margin": [3, 1, 2], "temperature": np.arange(50.0)})
    subgrid = Subgrid(grid)
    values = grid.take(np.arange(grid.size))
    exact = ((values["alpha"] / 90) ** 7 * values["margin"] + (values["temperature"] / 50) ** 5)[:, None]
    whole = subgrid.interpolate(exact[subgrid.points()], range(grid.size))
    assert subgrid.pays
    np.testing.assert_allclose(whole, exact, atol=1e-12)
    for run in (range(1), range(149, 4001), range(grid.size - 7, grid.size)):
        np.testing.assert_array_equal(subgrid.interpolate(exact[subgrid.points()], run), whole[run])


def test_scattered_points_have_no_neighbours():
    assert not Subgrid(make_grid({"alpha": np.random.default_rng(0).uniform(0, 9, 5000)})).pays


@pytest.fixture(scope="module")
def cold():
    shuffled = {name: np.random.default_rng(0).permutation(values) for name, values in AXES.items()}
    return sweep("gibbs", **shuffled).sel(AXES)


def assert_same(data, cold):
    assert data["converged"].all()
    xr.testing.assert_allclose(
        *(one.drop_vars(["residual", "iterations"]) for one in (data, cold)), rtol=1e-8, atol=1e-9
    )


def test_neighbours_save_iterations_and_change_no_field(cold):
    warm = sweep("gibbs", **AXES)
    assert_same(warm, cold)
    assert warm["iterations"].mean() < 0.8 * cold["iterations"].mean()


def test_a_point_with_a_bad_start_is_solved_again(cold, monkeypatch):
    interpolate = Subgrid.interpolate
    monkeypatch.setattr(Subgrid, "interpolate", lambda *given: interpolate(*given) + np.array([0, 2, -1, 0]))
    assert_same(sweep("gibbs", **AXES), cold)
