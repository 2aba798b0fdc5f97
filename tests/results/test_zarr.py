"""The stored form of a sweep, from a sample of each version of the format."""

import itertools
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.optimize import minimize_scalar

import jaxreplica
from jaxreplica.results import StoreWriter, make_dataset
from jaxreplica.results.datasets import boxes, flat_values
from jaxreplica.results.stores import block_edges, block_shape
from jaxreplica.sweeps.grid import make_grid

SAMPLE = Path(__file__).parent / "samples/format-1.zarr"


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "r.zarr")


def test_the_first_format_still_loads():
    def falling_free_entropy(error):
        return -np.log(np.sin(np.pi * error)) - 2 * np.log1p(np.expm1(-1 / 0.3) * error)

    data = jaxreplica.load(SAMPLE)
    error = minimize_scalar(falling_free_entropy, bounds=(0.01, 0.5), options={"xatol": 1e-10}).x
    np.testing.assert_allclose(data["generalization_error"], [0.5, error], rtol=1e-6)
    assert (data["alpha"].values.tolist(), data["temperature"], data["weights"]) == ([0, 2], 0.3, "spherical")
    assert data["converged"].values.tolist() == [True, True]
    assert data.attrs["preset"] == "annealed"


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_a_store_is_saved_in_another_format(suffix, tmp_path):
    jaxreplica.save(jaxreplica.load(SAMPLE), tmp_path / f"r{suffix}")
    xr.testing.assert_identical(jaxreplica.load(tmp_path / f"r{suffix}"), jaxreplica.load(SAMPLE))


def test_only_a_sweep_writes_a_store(store):
    data = jaxreplica.load(store)
    data["energy"][0] = 7.0
    with pytest.raises(ValueError, match="only a sweep streams to a Zarr store"):
        jaxreplica.save(data, store)
    xr.testing.assert_identical(jaxreplica.load(store), jaxreplica.load(SAMPLE))


def test_stray_files_do_no_harm(store):
    for name in (".DS_Store", "notes.txt", "energy/.jaxreplica-0.part"):
        (store / name).write_text("stray")
    xr.testing.assert_identical(jaxreplica.load(store), jaxreplica.load(SAMPLE))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("zarr.json", lambda old: old.replace(b'format_version\\":1', b'format_version\\":99'), "version 99.*upgrade"),
        ("zarr.json", lambda old: old[:200], "damaged or cut short"),
        ("zarr.json", None, "not a store"),
        ("energy/zarr.json", None, "damaged"),
        ("energy/zarr.json", lambda old: old[:50], "damaged"),
        ("alpha/c.0", None, "coordinates are not those"),
        ("alpha/c.0", lambda old: b"", "damaged"),
        ("energy/c.0", None, "unfinished, with 0 of 2 points"),
        ("energy/c.0", lambda old: b"", "energy is damaged"),
        ("energy/c.0", lambda old: old[:20] + bytes([old[20] ^ 1]) + old[21:], "energy is damaged"),
    ],
)
def test_damage_is_named_and_never_read_as_numbers(name, change, cause, store):
    if change:
        (store / name).write_bytes(change((store / name).read_bytes()))
    else:
        (store / name).unlink()
    with pytest.raises(ValueError, match=rf"cannot read .*r\.zarr: .*{cause}"):
        jaxreplica.load(store).load()


@pytest.mark.parametrize("shape", [(), (7,), (3, 1, 5), (2, 3, 4)])
def test_runs_and_blocks_follow_numpys_order(shape):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    variable = xr.Variable(tuple("abc"[: len(shape)]), numbers)
    for start, stop in itertools.combinations(range(numbers.size + 1), 2):
        assert flat_values(variable.T, variable.sizes, start, stop).tolist() == list(range(start, stop))
    for most in range(1, numbers.size + 2):
        block = block_shape(shape, most)
        for start, stop in itertools.pairwise(block_edges(shape, block)):
            (box,) = boxes(shape, start, stop)
            assert numbers[box].ravel().tolist() == list(range(start, stop))
            assert stop - start <= most
            assert all(
                cut.start % step == 0 and cut.stop - cut.start <= step for cut, step in zip(box, block, strict=True)
            )


def write_store(path, *, finished=True, axis_attributes=None):
    data = xr.Dataset(
        {"energy": ("alpha", [1.0, 2.0]), "status": ("alpha", np.int32([0, 2]))},
        {"alpha": ("alpha", [0.5, 1.0], axis_attributes), "run": ("alpha", pd.Index(["a", "b"]))},
        {"route": "tiles"},
    )
    writer = StoreWriter(path, data, {"model": "none"})
    if finished:
        writer.write(0, {name: data[name].values for name in data})
    return data


def test_axes_have_their_attributes_in_xarray_and_keep_their_values(tmp_path):
    path = tmp_path / "r.zarr"
    data = write_store(path, axis_attributes={"long_name": "load", "scale_factor": 3.0, "log": True})
    xr.testing.assert_identical(jaxreplica.load(path), data)
    axis = xr.open_zarr(path, consolidated=False, chunks=None)["alpha"]
    assert (axis.attrs["long_name"], axis.values.tolist()) == ("load", [0.5, 1.0])


@pytest.mark.parametrize("sizes", [{}, {"temperature": 3, "alpha": 700}])
def test_a_field_with_a_dimension_of_its_own_is_kept_in_every_format(sizes, tmp_path):
    count = np.prod(list(sizes.values()), dtype=int)
    fields = {"overlaps": np.random.default_rng(0).random((count, 2)), "status": np.zeros(count, np.int32)}
    data = make_dataset(fields | {"breaks": np.empty((count, 0))}, sizes, own_dims={"overlaps": ["level"]})
    assert (list(data), data["overlaps"].dims) == (["overlaps", "status"], (*sizes, "level"))
    writer = StoreWriter(path := tmp_path / "r.zarr", data, {})
    for block, (start, stop) in enumerate(itertools.pairwise(writer.edges)):
        assert StoreWriter(path, data, {}).finished.sum() == block
        writer.write(block, {name: values[start:stop] for name, values in fields.items()})
    for name in ("r.nc", "r.csv"):
        jaxreplica.save(jaxreplica.load(path), tmp_path / name)
    for name in ("r.zarr", "r.nc", "r.csv"):
        xr.testing.assert_identical(jaxreplica.load(tmp_path / name), data)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "r.csv")[["overlaps[0]", "overlaps[1]"]], fields["overlaps"])


def test_what_xarray_adds_to_a_store_is_loaded(tmp_path):
    path = tmp_path / "r.zarr"
    data = write_store(path).assign(twice=lambda data: 2 * data["energy"]).assign_attrs(route="mine")
    added = xr.Dataset({"twice": data["twice"].variable}, attrs=zarr.open_group(path).attrs.asdict() | data.attrs)
    added.to_zarr(path, mode="a", consolidated=False)
    xr.testing.assert_identical(jaxreplica.load(path), data)


@pytest.mark.parametrize("finished", [True, False])
def test_a_dataset_whose_sweep_was_started_again_is_not_read(finished, tmp_path):
    write_store(path := tmp_path / "r.zarr")
    data = jaxreplica.load(path)
    shutil.rmtree(path)
    write_store(path, finished=finished)
    with pytest.raises(OSError, match="removed or replaced"):
        data["energy"].load()


def test_a_block_that_is_lost_while_in_use_is_not_read_as_nan(store):
    data = pickle.loads(pickle.dumps(jaxreplica.load(store)))
    (store / "energy/c.0").unlink()
    assert data["converged"].all()
    for part in (0, [1, 0], slice(None, None, -1)):
        with pytest.raises(OSError, match="lost a file of energy"):
            data["energy"][part].load()


def test_a_store_keeps_the_permissions_of_its_empty_folder(tmp_path):
    (path := tmp_path / "r.zarr").mkdir(0o700)
    write_store(path)
    assert path.stat().st_mode & 0o777 == 0o700


def test_the_second_format_still_loads():
    expected = jaxreplica.load(SAMPLE)[["generalization_error", "energy", "converged", "status"]]
    expected["alpha"].attrs = {"long_name": "examples per weight", "scale_factor": 2.0}
    xr.testing.assert_identical(jaxreplica.load(SAMPLE.with_name("format-2.zarr")), expected)


def test_the_axes_of_a_sweep_keep_the_attributes_that_they_were_given():
    alpha = xr.DataArray([1.0], {"alpha": ("alpha", [1.0], {"units": "1"})}, attrs={"long_name": "load"})
    assert make_grid({"alpha": alpha}).coordinates["alpha"].attrs == {"units": "1", "long_name": "load"}
    assert (alpha.attrs, alpha["alpha"].attrs) == ({"long_name": "load"}, {"units": "1"})
