"""Sweeps and continuation of a user's free energy, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from energies import wells

import jaxreplica
from jaxreplica import Status, follow_extremum, sweep_extrema
from jaxreplica.numerics import gauss_hermite, gaussian_average


def landau(point, field, mass):
    """m³ + mass·m = field, with folds at m = ±√(−mass/3) if the mass is negative."""
    return point["m"] ** 4 / 4 + mass * point["m"] ** 2 / 2 - field * point["m"]


def test_a_sweep_is_labelled_and_survives_its_files(tmp_path):
    a = np.append(np.geomspace(1e-3, 1e3, 49), -1)
    data = sweep_extrema(wells, {"x": 1.0, "w": np.zeros(3)}, ranges={"x": "positive"}, a=a, b=[1, 2])
    assert data["w"].dims == ("a", "b", "w_axis_0")
    np.testing.assert_allclose(data["x"].sel(b=2)[:-1], np.sqrt(a[:-1]), rtol=1e-12)
    np.testing.assert_allclose(data["w"][30], [[0, 1, 2], [0, 2, 4]], atol=1e-12)
    assert data["converged"][:-1].all() and not data["converged"][-1].any() and data["value"][-1].isnull().all()
    jaxreplica.save(data, tmp_path / "points.nc")
    xr.testing.assert_equal(jaxreplica.load(tmp_path / "points.nc"), data)


def test_a_start_that_depends_on_the_parameters_selects_the_root():
    data = sweep_extrema(landau, lambda field, mass: {"m": -jnp.sqrt(-2 * mass)}, field=0, mass=[-1e4, -1, -0.01])
    np.testing.assert_allclose(data["m"], [-100, -1, -0.1], rtol=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_continuation_passes_both_folds(sign, tmp_path):
    data = follow_extremum(landau, {"m": -2.0 * sign}, field=(-5 * sign, 5 * sign), mass=-3)
    m, folds = data["m"].values, data.isel(point=data["fold"])
    np.testing.assert_allclose(m**3 - 3 * m, data["field"], atol=1e-10)
    np.testing.assert_allclose([folds["m"], folds["field"]], sign * np.array([[-1, 1], [2, -2]]), atol=1e-10)
    assert (sign * np.diff(m) > 0).all() and data["field"][-1] == 5 * sign and data.attrs["ending"] == "stop"
    assert (data["negative_modes"] == data["branch"] % 2).all() and data["branch"][-1] == 2
    jaxreplica.save(data, tmp_path / "curve.csv")
    xr.testing.assert_equal(jaxreplica.load(tmp_path / "curve.csv"), data)


def test_a_curve_ends_at_the_edge_of_its_range():
    data = follow_extremum(landau, {"m": 1.0}, ranges="positive", field=(2, -1), mass=1)
    assert data.attrs["ending"] == "edge" and 0 < data["field"][-1] < 1e-5
    np.testing.assert_allclose(data["m"] ** 3 + data["m"], data["field"], rtol=1e-7)


def test_a_lost_curve_warns_and_keeps_its_points():
    with pytest.warns(RuntimeWarning, match="lost beyond a = 0.9999"):
        data = follow_extremum(lambda x, a: (x - a) ** 2 + 0 * jnp.log(1 - a), 0.0, a=(0, 2))
    assert data.attrs["ending"] == "lost"
    np.testing.assert_allclose(data["order"], data["a"], atol=1e-12)


@pytest.mark.slow
def test_continuation_refines_the_quadrature():
    def energy(x, width):
        return x**2 / 2 - x * gaussian_average(lambda t: jnp.exp(-((t / width) ** 2) / 2) / width)

    data = follow_extremum(energy, 0.5, width=(1, 0.01))
    np.testing.assert_allclose(data["order"], (1 + data["width"] ** 2) ** -0.5, atol=1e-8)
    assert data.attrs["ending"] == "stop"


def test_continuation_blames_a_hermite_rule_where_it_fails():
    t, w = gauss_hermite(40)
    data = follow_extremum(lambda x, k: x**2 / 2 - x * (w @ jnp.cos(k * t)), 0.5, k=(1, 9))
    good = data.isel(point=data["converged"])
    np.testing.assert_allclose(good["order"], np.exp(-(good["k"] ** 2) / 2), atol=1e-8)
    assert good["k"].max() > 5 and Status.INACCURATE_QUADRATURE in data["status"]


@pytest.mark.parametrize(
    ("call", "parameters", "error", "words"),
    [
        (sweep_extrema, {}, ValueError, "at least one parameter"),
        (sweep_extrema, {"m": [1, 2]}, ValueError, "'m' would name two things"),
        (sweep_extrema, {"value": [1, 2]}, ValueError, "'value' would name two things"),
        (sweep_extrema, {"field": [1, 2], "ranges": "unit"}, ValueError, "strictly inside"),
        (sweep_extrema, dict.fromkeys("abc", range(10**5)), ValueError, "GB for its results"),
        (follow_extremum, {"field": 1, "mass": 1}, ValueError, "exactly one parameter"),
        (follow_extremum, {"field": (0, 1), "mass": (0, 1)}, ValueError, "exactly one parameter"),
        (follow_extremum, {"field": (1, 1), "mass": 1}, ValueError, "different finite numbers"),
        (follow_extremum, {"field": (0, 1), "mass": 0}, ArithmeticError, r"at field = 0 \(singular\)"),
    ],
)
def test_bad_input_names_its_cause(call, parameters, error, words):
    with pytest.raises(error, match=words):
        call(landau, {"m": 2.0}, **parameters)
