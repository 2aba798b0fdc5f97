"""The serial program, the tiles that stand in for it, and programs kept on disk. None may change a result."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from teachers import Sorting

from jaxreplica import Model, Potential, SignTeacher, Solver, SweepOptions, preset, sweep
from jaxreplica._backend import compiling, disk_cache, programs, serial
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.models import ModelProblem
from jaxreplica.sweeps.runner import Runner, Settings, cut

CPU = jax.devices("cpu")[:1]
ALPHA = [0.0, 0.3, 1.0, 4.0, 50.0]
slow = pytest.mark.slow
pytestmark = [pytest.mark.usefixtures("without_kernel"), pytest.mark.symmetric]

IGNORING_ARGUMENTS = """
import jax, jax.numpy as jnp, numpy as np
from jaxreplica._backend import serial

def function(x, ignored, empty):
    return jax.lax.fori_loop(0, 3, lambda _, x: 2 * x + jnp.where(jnp.int32(1) > 2, ignored, empty.sum()), x)

given = (np.ones(900), np.ones(900), np.ones(0))
options = serial.options(jax.devices("cpu")[0], hoisting=True)
with jax.default_device(jax.devices("cpu")[0]):
    compiled = jax.jit(serial.as_one_function(function)).lower(*given).compile(options)
    assert (compiled(*given)[0] == 8).all()
"""


def round_size(what, **axes):
    problem = ModelProblem(what, make_grid({"alpha": ALPHA, **axes}), "dominant", Solver())
    return Runner(problem, Settings(devices=CPU)).program.unit


def assert_agree(first, second):
    first, second = (data.drop_vars(["residual", "iterations"]) for data in (first, second))
    xr.testing.assert_allclose(first, second, rtol=1e-10, atol=1e-12)


def learning(function, **settings):
    return lambda label_noise: Model(teacher=SignTeacher(label_noise=label_noise), rule=Potential(function, **settings))


@pytest.mark.parametrize(
    ("build", "axes"),
    [
        (lambda: "gibbs", {"temperature": [0.0, 0.3]}),
        pytest.param(lambda: "gibbs", {"temperature": [0.0, 0.3], "weights": "ising"}, marks=slow),
        pytest.param(lambda: "gibbs", {"temperature": 0.3, "wedge": 0.5}, marks=slow),
        pytest.param(lambda: "perceptron", {"temperature": [0.0, 0.3]}, marks=slow),
        pytest.param(lambda: "logistic", {"ridge": [0.01, 1.0]}, marks=slow),
        pytest.param(lambda: learning(lambda d: jax.nn.softplus(-d)), {}, marks=slow),
        pytest.param(lambda: learning(lambda d: jnp.clip(1 - d, 0, 2), kinks=[-1, 1], bends=0), {}, marks=slow),
    ],
    ids=["gibbs", "ising", "wedge", "perceptron", "ridge", "smooth", "ramp"],
)
def test_a_cpu_solves_point_by_point_and_agrees_with_tiles(build, axes):
    what, axes = build(), axes | {"label_noise": [0.0, 0.1]}
    one_by_one, tiled = (
        sweep(what, alpha=ALPHA, **axes, options=SweepOptions(devices=CPU, tile_size=tile)) for tile in (None, 2)
    )
    assert round_size(what, **axes) == 1
    assert one_by_one["converged"].mean() > 0.9
    assert (one_by_one.attrs["route"], tiled.attrs["route"]) == ("serial", "tiles")
    assert_agree(one_by_one, tiled)


@slow
def test_a_model_that_needs_the_runtime_gets_tiles_without_a_word(capfd):
    usual = preset("annealed", temperature=0.3)
    model = Model(teacher=Sorting(teacher_threshold=0.0), rule=usual.rule)
    assert round_size(model) > 1
    np.testing.assert_allclose(
        *(sweep(what, alpha=ALPHA, options=SweepOptions(devices=CPU))["teacher_overlap"] for what in (model, usual)),
        rtol=1e-8,
        atol=1e-12,
    )
    assert not capfd.readouterr().err


@slow
def test_tiles_stand_in_if_the_compiler_refuses_the_kernel(monkeypatch, request):
    expected = sweep("annealed", alpha=ALPHA)
    assert serial.is_offered(CPU[0])
    request.getfixturevalue("folder")
    monkeypatch.setattr(serial, "options", lambda device, hoisting: {"xla_no_such_option": True})
    assert not serial._knows_the_mark.__wrapped__(CPU[0])
    assert round_size("annealed") > 1
    assert_agree(sweep("annealed", alpha=ALPHA), expected)


def test_no_kernel_is_asked_for_where_constants_as_arguments_would_abort_it(monkeypatch):
    settings = SimpleNamespace(values={"jax_use_simplified_jaxpr_constants": True})
    assert serial.is_offered(CPU[0])
    for version, offered in (((0, 12, 0), False), ((0, 12, 1), True)):
        monkeypatch.setattr(serial, "jax", SimpleNamespace(__version_info__=version, config=settings))
        assert serial.is_offered(CPU[0]) == offered


def test_a_kernel_may_ignore_its_arguments():
    subprocess.run([sys.executable, "-c", IGNORING_ARGUMENTS], check=True)


def test_a_kept_program_is_read_back_and_a_damaged_one_replaced(folder, monkeypatch):
    def read_back():
        with monkeypatch.context() as patch:
            patch.setattr(programs, "_compile", None)
            return sweep("annealed", alpha=ALPHA)

    settings = dict(jax.config.values)
    first = sweep("annealed", alpha=ALPHA)
    assert jax.config.values == settings
    (path,) = folder.iterdir()
    xr.testing.assert_identical(read_back(), first)
    path.write_bytes(path.read_bytes()[:-9])
    xr.testing.assert_identical(sweep("annealed", alpha=ALPHA), first)
    xr.testing.assert_identical(read_back(), first)


@pytest.mark.parametrize("opened", ["folder", "entry"])
def test_what_others_may_write_is_not_read(opened, folder):
    assert disk_cache.kept("note", 1, lambda: b"first") == disk_cache.kept("note", 1, lambda: b"second") == b"first"
    (entry,) = folder.iterdir()
    assert not (entry.stat().st_mode | folder.stat().st_mode) & 0o077
    (folder if opened == "folder" else entry).chmod(0o777)
    assert disk_cache.kept("note", 1, lambda: b"second") == b"second"
    assert (disk_cache.cache_folder() is None) == (opened == "folder")


def test_an_option_that_xla_refuses_is_dropped_alone():
    good = {"xla_backend_optimization_level": 0}
    assert compiling.accepted({"xla_no_such_option": True} | good, CPU[0]) == good


def test_a_sweep_needs_nothing_experimental(monkeypatch, request):
    expected = sweep("annealed", alpha=ALPHA)
    monkeypatch.setenv("JAXREPLICA_KERNEL", "1")
    for module in ("serial", "kernels", "control", "disk_cache"):
        monkeypatch.setattr(f"jaxreplica._backend.{module}.experimental", lambda *_: None)
    request.getfixturevalue("folder")
    found = sweep("annealed", alpha=ALPHA)
    assert found.attrs["route"] == "tiles"
    assert_agree(found, expected)


def test_a_kept_program_serves_nothing_else(folder, monkeypatch):
    def count(what="annealed", options=None, **axes):
        sweep(what, alpha=ALPHA, options=options or SweepOptions(), **axes)
        return len(list(folder.iterdir()))

    assert count() == 1
    assert count(label_noise=0.1) == count(label_noise=0.2) == 2
    assert count(options=SweepOptions(solver=Solver(tolerance=1e-6))) == 3
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    assert count() == 4


def test_a_users_code_is_kept_under_the_text_of_its_program(folder, compilations):
    def error(flip):
        class Flipping(SignTeacher):
            def likelihood(self, label, mean, variance):
                return flip + (1 - 2 * flip) * SignTeacher.likelihood(self, label, mean, variance)

        model = Model(teacher=Flipping(), rule=preset("annealed").rule)
        return sweep(model, alpha=2.0)["prediction_error"].item()

    first, other = error(0.1), error(0.2)
    compilations.clear()
    assert error(0.1) == first < other
    assert len(list(folder.iterdir())) == 2 and not [one for one in compilations if "marked" in one["fun_name"]]


@pytest.mark.parametrize("seed", range(5))
def test_pieces_cover_the_runs_once_and_shrink_at_the_end(seed):
    random = np.random.default_rng(seed)
    edges = np.sort(random.choice(200_000, 6, replace=False)).reshape(-1, 2)
    runs, unit = [range(*pair) for pair in edges], int(random.choice([1, 16, 128]))
    pieces = list(cut(runs, 2, unit, 4096))
    assert [point for piece in pieces for point in piece] == [point for run in runs for point in run]
    assert all(len(piece) % unit == 0 or piece.stop in edges for piece in pieces)
    assert 2048 < max(map(len, pieces)) <= 4096
    assert len(pieces[-1]) <= 1024
