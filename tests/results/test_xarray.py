"""Our files after xarray has edited or copied them, and xarray's results in our files."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxreplica
from jaxreplica import load, save
from jaxreplica.saddle.solution import FIELD_TYPES

SAMPLES = Path(__file__).parent / "samples"
RESULT = load(SAMPLES / "format-1.nc")
ODD = {
    "scale_factor": 2.0,
    "add_offset": 1,
    "missing_value": 1.0,
    "_FillValue": 2.0,
    "units": "days since 2000-01-01",
    "dtype": "bool",
    "coordinates": "other",
    "CLASS": "mine",
    "jaxreplica": "mine",
    "jaxreplica_literal_x": "jaxreplica json: 1",
    "": "",
    "yes": True,
    "nothing": None,
    "nested": {"a": [1, None, "b"]},
    "one": [1.5],
    "none": [],
    "words": ["a", "b"],
    "matrix": [[1, 2], [3, 4]],
    "huge": 10**30,
    "control": "a\0b",
}
both = pytest.mark.parametrize("suffix", [".nc", ".csv"])


def saved_and_loaded(data, path):
    save(data, path)
    return load(path)


@both
def test_no_attribute_changes_the_values_or_is_changed(suffix, tmp_path):
    data = xr.Dataset(
        {"energy": ("a", [1.0, 2.0], ODD), "other": ("a", [1, 2], {"units": "seconds"})}, {"a": ("a", [1, 2], ODD)}, ODD
    )
    loaded = saved_and_loaded(data, tmp_path / f"r{suffix}")
    xr.testing.assert_identical(loaded, data)
    assert loaded.attrs == loaded["energy"].attrs == ODD
    assert loaded.attrs["yes"] is True
    if suffix == ".nc":
        assert xr.load_dataset(tmp_path / "r.nc", decode_timedelta=False)["energy"].values.tolist() == [1, 2]


def test_format_1_keeps_a_users_scale_factor_and_follows_that_of_a_packer(tmp_path):
    own = {"scale_factor": 2.0, "add_offset": 1.0, "missing_value": 3, "units": "days since 2000-01-01"}
    plain = xr.load_dataset(SAMPLES / "format-1.nc")  # that format wrote a variable's attributes as xarray does
    added = {"mine": ("alpha", [1.0, 2.0, 3.0], own), "count": ("alpha", [1, 2, 3], own)}
    added |= {"packed": ("alpha", [0.25, np.nan, 0.75]), "day": ("alpha", pd.date_range("2020-01-01", periods=3))}
    packing = {"packed": {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -1}}
    plain.assign(added).to_netcdf(tmp_path / "r.nc", engine="h5netcdf", encoding=packing)
    xr.testing.assert_identical(load(tmp_path / "r.nc"), RESULT.assign(added))


@both
def test_a_very_large_attribute_comes_back(suffix, tmp_path):
    data = RESULT.assign_attrs(notes="ε," * 200_000, history=np.arange(50_000.0).tolist())
    assert saved_and_loaded(data, tmp_path / f"r{suffix}").attrs == data.attrs


@both
@pytest.mark.parametrize("dtype", [None, "category", object])
def test_sweeps_joined_along_labels_are_saved(dtype, suffix, tmp_path):
    first = RESULT.assign(kind=("alpha", ["NA", "", "b"]))
    runs = pd.Index(["a", "null"], name="run", dtype=dtype)
    data = xr.concat([first, first.isel(alpha=[1])], runs, join="outer", data_vars="all", coords="minimal")
    loaded = saved_and_loaded(data, tmp_path / f"r{suffix}")
    assert loaded["run"].values.tolist() == ["a", "null"]
    xr.testing.assert_identical(loaded.drop_vars("run"), data.drop_vars("run"))


@both
@pytest.mark.parametrize(
    ("data", "remedy"),
    [
        (RESULT.stack(point=["alpha", "temperature"]), r"reset_index\('point'\)"),
        (RESULT.assign(mixed=("temperature", np.array([1, "a"], object))), "mixed must hold.*astype"),
        (RESULT.groupby_bins("alpha", 2).mean(), "alpha_bins must hold.*astype"),
        (RESULT.assign({1: RESULT["energy"]}), "rename it"),
        (RESULT.assign_attrs(table={1: 2}), "text for keys"),
        (RESULT.assign_attrs(day=np.datetime64("2020-01-01", "ns")), "convert it with str"),
        (RESULT.assign(kind="a\0b"), "remove it|drop that part"),
    ],
)
def test_what_no_file_holds_is_refused_with_the_remedy(data, remedy, suffix, tmp_path):
    with pytest.raises(ValueError, match=remedy):
        save(data, tmp_path / f"r{suffix}")
    assert not list(tmp_path.iterdir())


@both
def test_a_stacked_dataset_is_saved_after_the_remedy(suffix, tmp_path):
    data = RESULT.stack(point=["alpha", "temperature"]).reset_index("point")
    xr.testing.assert_identical(saved_and_loaded(data, tmp_path / f"r{suffix}"), data)


@pytest.mark.parametrize("version", [1, 2])
def test_edited_added_and_deleted_attributes_are_loaded(version, tmp_path):
    plain = xr.load_dataset(SAMPLES / f"format-{version}.nc")
    plain.attrs |= {"preset": "mine", "seed": 3}
    del plain.attrs["branch"]
    plain.isel(alpha=[0, 1]).to_netcdf(tmp_path / "r.nc")
    expected = load(SAMPLES / f"format-{version}.nc").attrs | {"preset": "mine", "seed": 3}
    del expected["branch"]
    assert load(tmp_path / "r.nc").attrs == expected
    assert saved_and_loaded(plain, tmp_path / "r.csv").attrs == expected


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_a_result_that_xarray_wrote_is_loaded(engine, tmp_path):
    RESULT.to_netcdf(tmp_path / "r.nc", engine=engine)
    xr.testing.assert_identical(load(tmp_path / "r.nc"), RESULT)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("version", "by_xarray", "zarr_format"), [(1, True, 3), (2, True, 3), (1, False, 3), (1, False, 2)]
)
@pytest.mark.parametrize("part", [{}, {"alpha": [1]}])
def test_a_store_that_xarray_copied_is_loaded(part, by_xarray, version, zarr_format, tmp_path):
    path = SAMPLES / f"format-{version}.zarr"
    source = xr.open_zarr(path, consolidated=False, chunks=None) if by_xarray else load(path)
    source.isel(part).drop_vars("weights").assign_attrs(preset="mine").to_zarr(
        tmp_path / "r.zarr", zarr_format=zarr_format
    )
    expected = load(path).isel(part).drop_vars("weights").assign_attrs(preset="mine")
    copy = load(tmp_path / "r.zarr")
    xr.testing.assert_identical(copy, expected)
    shutil.rmtree(tmp_path / "r.zarr")
    with pytest.raises(OSError, match="removed or replaced"):
        copy["energy"].load()


def test_a_copy_of_an_unfinished_store_is_unfinished(tmp_path):
    store = shutil.copytree(SAMPLES / "format-1.zarr", tmp_path / "r.zarr")
    (store / "status/c.0").unlink()
    xr.open_zarr(store, consolidated=False, chunks=None).to_zarr(tmp_path / "copy.zarr", consolidated=False)
    with pytest.raises(ValueError, match="unfinished, with 0 of 2 points"):
        load(tmp_path / "copy.zarr")


def test_a_matrix_at_each_point_has_a_column_for_each_entry_also_after_r_has_renamed_them(tmp_path):
    matrix = ("row", "alpha", "column"), np.arange(18).reshape(2, 3, 3), {"units": "1"}
    save(data := RESULT.assign(matrix=matrix), path := tmp_path / "r.csv")
    names, *rows = path.read_text().splitlines()
    assert (len(rows), "matrix[1][2]" in names) == (RESULT["status"].size, True)
    path.write_text("\n".join([names.replace("[", ".").replace("]", "."), *rows]))
    xr.testing.assert_identical(load(path), data)


@both
def test_any_subset_of_the_fields_is_saved(suffix, tmp_path):
    data = RESULT[["status"]].assign_attrs(route="tiles")
    xr.testing.assert_identical(saved_and_loaded(data, tmp_path / f"r{suffix}"), data)
    xr.testing.assert_identical(saved_and_loaded(RESULT["energy"], tmp_path / f"r{suffix}")["energy"], RESULT["energy"])


@both
@pytest.mark.parametrize("shape", [(), (4,), (2, 2)])
def test_a_solution_is_saved(shape, suffix, tmp_path):
    fields = {name: RESULT[name].values.ravel()[: np.prod(shape, dtype=int)].reshape(shape) for name in RESULT}
    solution = jaxreplica.Solution(**dict.fromkeys(FIELD_TYPES, np.zeros(shape)) | fields)
    loaded = saved_and_loaded(solution, tmp_path / f"r{suffix}")
    assert set(loaded) == set(FIELD_TYPES)
    for name, values in fields.items():
        np.testing.assert_array_equal(loaded[name], values, strict=True)


@both
def test_transitions_are_saved_and_a_model_is_not(suffix, tmp_path):
    states = {"overlap_below": 0.7, "overlap_above": 1.0, "error_below": 0.2, "error_above": 0.0}
    events = [jaxreplica.Transition(kind=kind, alpha=1.2, **states) for kind in ("first-order", "spinodal")]
    loaded = saved_and_loaded(events, tmp_path / f"r{suffix}")
    assert (loaded["kind"].values.tolist(), loaded["alpha"].values.tolist()) == (["first-order", "spinodal"], [1.2] * 2)
    with pytest.raises(TypeError, match="must be a dataset or a result"):
        save(jaxreplica.preset("gibbs"), tmp_path / f"r{suffix}")
