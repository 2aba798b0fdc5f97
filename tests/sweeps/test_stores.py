"""Sweeps that stream to a store: what they give, how they resume, and what they refuse."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

from jaxreplica import (
    AbstractTeacher,
    Model,
    Potential,
    SignTeacher,
    Solver,
    SweepOptions,
    load,
    preset,
    sweep,
    sweep_extrema,
)
from jaxreplica.numerics import Step, ndtr
from jaxreplica.results import StoreWriter
from jaxreplica.sweeps.runner import Runner

pytestmark = pytest.mark.symmetric

# Three blocks, of 1000, 1000 and 950 points, whose edges fall inside tiles.
AXES = {"alpha": np.linspace(0.1, 5, 59), "temperature": np.linspace(0, 1, 50)}


def streamed(path, what="annealed", axes=AXES, **options):
    return sweep(what, **axes, options=SweepOptions(store=path, progress=False, **options))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def expected():
    return sweep("annealed", **AXES)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "r.zarr"


@pytest.fixture
def solved(monkeypatch):
    """The numbers of the points that have been solved."""
    points, solve = [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda self, piece, into: points.extend(piece) or solve(self, piece, into))
    return points


@pytest.mark.parametrize(
    "axes",
    [
        {"alpha": 2, "temperature": 0.3},
        {"temperature": [0.1, 0.2], "alpha": np.linspace(0, 3, 1501), "weights": "spherical"},
        {"alpha": xr.DataArray([1, 3], coords={"my run": ["=a", "é/b"]}), "temperature": [0.3, 0.3]},
    ],
)
def test_a_store_holds_what_memory_would(axes, store):
    in_memory = sweep("annealed", **axes, options=SweepOptions(label="=1+1"))
    xr.testing.assert_identical(streamed(store, axes=axes, label="=1+1"), in_memory)
    xr.testing.assert_identical(load(store), in_memory)
    xr.testing.assert_equal(
        xr.open_zarr(store, consolidated=False, chunks=None)["energy"].variable, in_memory["energy"].variable
    )


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_killed_sweep_resumes_in_another_process_and_solves_only_what_is_missing(store, solved):
    script = f"""
import os, signal, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import test_stores as here
assert not {{"zarr", "distributed"}} & set(sys.modules), "they are imported only when used"
replace = os.replace
def die_in_the_second_block(source, target):
    if str(target).endswith("status/c.1.0"):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = die_in_the_second_block
here.streamed({str(store)!r}, here.family(), workers=1)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with pytest.raises(ValueError, match="unfinished, with 1,000 of 2,950 points; run the same sweep again"):
        load(store)
    assert (xr.open_zarr(store, consolidated=False, chunks=None)["status"][20:] == -1).all()
    resumed = streamed(store, family())
    assert sorted(solved) == list(range(1000, 2950))
    xr.testing.assert_identical(resumed, sweep(family(), **AXES))


# The first thirty writes or so create the store. The others fall at the start, middle and end of blocks.
@pytest.mark.parametrize("writes", [0, 10, 23, 35, 50, 70])
def test_a_sweep_that_fills_the_disk_resumes(writes, store, expected, solved, monkeypatch):
    room, opened = iter(range(writes)), Path.open

    def filling(path, mode="r", *given, **named):
        stream = opened(path, mode, *given, **named)
        if "w" in mode and next(room, None) is None:
            stream.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return stream

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", filling)
        with pytest.raises(OSError, match=r"cannot write .*r\.zarr.*No space left"):
            streamed(store, workers=1)
    assert not list(store.parent.rglob("*.part*"))
    kept = len(list(store.glob("status/c.*")))
    solved.clear()
    xr.testing.assert_identical(streamed(store), expected)
    assert sorted(solved) == list(range(1000 * kept, 2950))


def test_lost_and_damaged_files_are_named_and_then_solved_again(store, expected, solved):
    streamed(store)
    damaged = store / "energy/c.2.0"
    damaged.write_bytes(damaged.read_bytes()[:-9])
    data = load(store)
    xr.testing.assert_identical(data.isel(alpha=[3, 25]), expected.isel(alpha=[3, 25]))  # so the rest was not read
    with pytest.raises(ValueError, match="energy is damaged; run the same sweep again"):
        data["energy"].load()
    (store / "stable/c.0.0").unlink()
    with pytest.raises(ValueError, match="unfinished, with 1,950"):
        load(store)
    solved.clear()
    xr.testing.assert_identical(streamed(store, workers=3), expected)
    assert sorted(solved) == [*range(1000), *range(2000, 2950)]


def test_a_finished_store_is_neither_solved_nor_written_again(store, expected, solved):
    streamed(store)
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    solved.clear()
    xr.testing.assert_identical(streamed(store, tile_size=8), expected)
    assert not solved
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


def test_a_store_of_another_sweep_is_left_alone(store, monkeypatch):
    axes = {"alpha": [1, 2], "temperature": [0.1, 0.2]}
    streamed(store, axes=axes)
    before = contents(store.parent)
    for cause, change in [
        ("grid", {"axes": axes | {"alpha": [1, 2 + 1e-15]}}),
        ("grid", {"axes": axes | {"alpha": [1, 2, 3]}}),
        ("grid", {"axes": dict(reversed(axes.items()))}),
        ("grid", {"axes": axes | {"label_noise": 0.1}}),
        ("branch .dominant, not informed", {"branch": "informed"}),
        ("solver", {"solver": Solver(tolerance=1e-6)}),
        ("model .annealed, not", {"what": family()}),
    ]:
        with pytest.raises(ValueError, match=f"left alone: it holds a sweep with another {cause}"):
            streamed(store, **{"axes": axes} | change)
    monkeypatch.setattr("jaxreplica.results.stores.package_version", lambda: "99")
    with pytest.raises(ValueError, match="another jaxreplica version"):
        streamed(store, axes=axes)
    assert contents(store.parent) == before


def test_a_store_that_is_replaced_while_in_use_is_neither_read_nor_written(store, tmp_path, expected, monkeypatch):
    earlier = streamed(store, axes=AXES | {"alpha": AXES["alpha"] + 1})
    shutil.rmtree(store)
    streamed(tmp_path / "other.zarr")
    write = StoreWriter.write

    def write_and_be_replaced(*arguments):
        write(*arguments)
        shutil.rmtree(store)
        (tmp_path / "other.zarr").rename(store)

    monkeypatch.setattr(StoreWriter, "write", write_and_be_replaced)
    with pytest.raises(OSError, match="removed or replaced"):
        streamed(store, axes=AXES | {"alpha": AXES["alpha"] + 2})
    with pytest.raises(OSError, match="removed or replaced"):
        earlier["energy"].load()
    xr.testing.assert_identical(load(store), expected)


def test_a_store_of_the_first_release_opens_but_gets_no_new_points(store):
    shutil.copytree(Path(__file__).parents[1] / "results/samples/format-1.zarr", store)
    old, before = load(store).load(), contents(store)
    axes = {name: axis.values for name, axis in old.coords.items()}
    with pytest.raises(ValueError, match="left alone: an earlier release wrote it"):
        streamed(store, old.attrs["preset"], axes, fields=list(old))
    assert contents(store) == before


def test_what_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "file.zarr").write_text("notes")
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "folder.zarr/thesis.tex").write_text("words")
    xr.Dataset({"energy": ("alpha", [1.0])}).to_zarr(tmp_path / "foreign.zarr", consolidated=False)
    before = contents(tmp_path)
    for path in tmp_path.iterdir():
        for use in (streamed, load):
            with pytest.raises(ValueError, match="not a store that jaxreplica wrote"):
                use(path)
    with pytest.raises(FileNotFoundError, match="its folder does not exist"):
        streamed(tmp_path / "absent/r.zarr")
    with pytest.raises(ValueError, match=r"cannot be called '\.\./run'"):
        streamed(tmp_path / "r.zarr", axes=AXES | {"alpha": xr.DataArray([1], dims="../run")})
    with pytest.raises(OSError, match="10,000,000,000,000,000 points cannot fit"):
        streamed(
            tmp_path / "r.zarr",
            axes={"alpha": np.ones(10**6), "temperature": np.ones(10**6), "label_noise": np.zeros(10**4)},
        )
    assert contents(tmp_path) == before


def test_a_grid_too_big_for_memory_streams_in_little(store, monkeypatch):
    monkeypatch.setattr("jaxreplica.sweeps.grid.memory_limit", lambda: 10**7)
    monkeypatch.setattr("jaxreplica.sweeps.runner._POINTS_AHEAD", 0)
    monkeypatch.setattr("jaxreplica.results.stores._BLOCKS_WANTED", 12)
    axes = {"alpha": np.linspace(0.1, 5, 600), "temperature": np.linspace(0, 1, 500)}
    with pytest.raises(ValueError, match=r"300,000 points.*SweepOptions\(store=.*--out name\.zarr"):
        sweep("annealed", **axes)
    streamed(store.with_name("warm.zarr"))
    tracemalloc.start()
    try:
        data = streamed(store, axes=axes, workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < data.nbytes / 3
    assert data["converged"].all()


def family(table=None, warp=jnp.tanh):
    """Functions that share their name and code, and differ only in what they close over."""
    table = np.linspace(0, 2, 3000) if table is None else table
    return lambda temperature: preset(
        "annealed", temperature=jnp.interp(warp(temperature), np.linspace(0, 1, 3000), table)
    )


def with_teacher(noise):
    """Models whose classes share their name and their numbers, and differ only in a method."""

    class Teacher(AbstractTeacher):
        def likelihood(self, label, mean, variance):
            return noise + (1 - 2 * noise) * ndtr(label * mean / jnp.sqrt(variance))

        def steps(self, variance):
            return [Step(0.0, jnp.sqrt(variance))]

        def noiseless(self):
            return SignTeacher()

        def sample(self, key, field):
            raise NotImplementedError

    return Model(teacher=Teacher(), rule=preset("annealed").rule)


def through_python(scale):
    return family(warp=lambda x: jax.pure_callback(lambda x: scale * x, x, x, vmap_method="expand_dims"))


def with_potential(power):
    return Model(rule=Potential(lambda stability: jax.nn.softplus(-stability) ** power, bends=0, minimum=np.inf))


NUDGED = np.linspace(0, 2, 3000) + 1e-12 * (np.arange(3000) == 1500)


@pytest.mark.parametrize(
    ("build", "first", "second"),
    [
        (lambda table: family(table=table), None, NUDGED),
        (lambda warp: family(warp=warp), jnp.tanh, jnp.sin),
        (lambda temperature: preset("annealed", temperature=temperature), 0.3, 0.3 + 1e-16),
        pytest.param(with_teacher, 0.1, 0.2, marks=pytest.mark.slow),
        pytest.param(with_potential, 1, 2, marks=pytest.mark.slow),
    ],
    ids=["a table", "a function", "a number", "a method", "a potential"],
)
def test_a_users_model_is_known_by_what_it_computes(build, first, second, store):
    axes = {"alpha": [1, 2]} | ({} if isinstance(build(first), Model) else {"temperature": 0.5})
    written = streamed(store, build(first), axes).load()
    assert written["converged"].all()
    with pytest.raises(ValueError, match="another model"):
        streamed(store, build(second), axes)
    xr.testing.assert_identical(streamed(store, build(first), axes), written)


def test_a_model_with_a_callback_is_stored_but_never_resumed(store):
    axes = {"alpha": [1, 2], "temperature": 0.5}
    written = streamed(store, through_python(0.5), axes).load()
    assert written["converged"].all()
    before = contents(store)
    for scale in (0.5, 0.6):
        with pytest.raises(ValueError, match="left alone: this model runs a callback"):
            streamed(store, through_python(scale), axes)
    assert contents(store) == before
    xr.testing.assert_identical(load(store), written)


def test_a_check_that_only_raises_does_not_stop_a_resume(store):
    def checked():
        options = SweepOptions(store=store)
        return sweep_extrema(lambda x, a: (x - eqx.error_if(a, a < 0, "negative")) ** 2, 0.0, a=2, options=options)

    assert checked()["order"].values == checked()["order"].values == 2
