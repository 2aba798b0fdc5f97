"""Starts from a coarse subgrid, which save time and change no result."""

import functools

import jax
import numpy as np
import pytest
import xarray as xr

from jaxreplica import sweep
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.warm_starts import Subgrid, start_at

pytestmark = pytest.mark.symmetric

# It crosses the capacity and T = 0, where neighbours belong to other regimes.
AXES = {"alpha": np.geomspace(0.1, 100, 120), "temperature": np.linspace(0, 1, 40), "label_noise": [0.0, 0.1]}


@pytest.mark.parametrize(
    "lengths",
    [{"a": 90, "b": 3, "c": 50}, {"a": 5000}, {"b": 2, "a": 300, "d": 3, "e": 2}, {"a": 25, "b": 24, "c": 30, "d": 22}],
)
@pytest.mark.parametrize("on_host", [False, True])
def test_interpolation_is_exact_for_polynomials(lengths, on_host):
    def exact(grid, points):
        values = grid.take(points).values()
        return np.prod([(x + k) ** (7 - k) for k, x in enumerate(values)], axis=0) * np.arange(1, 5)[:, None]

    grid = make_grid({name: np.linspace(0, 1, length) for name, length in lengths.items()})
    subgrid = Subgrid.of(grid)
    tables = subgrid.tables(exact(subgrid.grid, np.arange(subgrid.grid.size)).T, on_host=on_host)
    points = np.append(np.random.default_rng(0).integers(grid.size, size=300), [0, grid.size - 1])
    found = jax.jit(jax.vmap(functools.partial(start_at, size=4), (0, None, None, None), 1))(points, *tables)
    np.testing.assert_allclose(found, exact(grid, points), atol=1e-12 * found.max())


def test_scattered_points_have_no_neighbours():
    assert Subgrid.of(make_grid({"alpha": np.random.default_rng(0).uniform(0, 9, 5000)})) is None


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
    tables = Subgrid.tables
    monkeypatch.setattr(
        Subgrid, "tables", lambda self, found, **how: tables(self, found + np.array([0, 2, -1, 0]), **how)
    )
    assert_same(sweep("gibbs", **AXES), cold)
