import gc
import os
import subprocess
import sys

import jax
import pytest

from jaxreplica._backend.collector import paused_collector


def launch(*words, cache, **streams):
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(cache)
    return subprocess.run([sys.executable, "-m", "jaxreplica", *words], env=environment, text=True, **streams)


def test_devices_names_the_device_and_the_cache(tmp_path):
    done = launch("devices", cache=tmp_path, capture_output=True)
    assert done.returncode == 0
    assert "Sweeps run on" in done.stdout
    assert f"kept in {tmp_path / 'jaxreplica'}" in done.stdout


@pytest.mark.slow
def test_an_unwritable_cache_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    done = launch("devices", cache=tmp_path / "file", capture_output=True)
    assert done.returncode == 0
    assert "not kept" in done.stdout


@pytest.mark.slow
def test_jaxs_switch_turns_the_cache_off(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    assert "not kept" in launch("devices", cache=tmp_path, capture_output=True).stdout
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_ends_quietly(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = launch("models", cache=tmp_path, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_second_run_finds_its_program_and_leaves_dask_alone(tmp_path, monkeypatch):
    words = ("sweep", "annealed", "--alpha", "0.1:100:5:log", "--plot", str(tmp_path / "curves.png"))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    first = launch(*words, cache=tmp_path, capture_output=True)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    second = launch(*words, cache=tmp_path, capture_output=True)
    assert (first.returncode, second.returncode, second.stdout) == (0, 0, first.stdout)
    assert ["Compiling jit(marked)" in run.stderr for run in (first, second)] == [True, False]
    assert "matplotlib.axes" in second.stderr
    assert "dask.base" not in second.stderr


@pytest.mark.parametrize("running", [True, False])
def test_the_collector_is_left_as_it_was_found(running):
    (gc.enable if running else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError), paused_collector():
            assert not gc.isenabled()
            raise ZeroDivisionError
        assert gc.isenabled() == running
    finally:
        gc.enable()


@pytest.mark.parametrize("platform", [pytest.param("no-such-platform", marks=pytest.mark.slow), "cuda"])
def test_a_platform_that_cannot_start_gets_one_line(platform, tmp_path, monkeypatch):
    if any(device.platform != "cpu" for device in jax.devices()):
        pytest.skip("this machine has an accelerator")
    monkeypatch.setenv("JAX_PLATFORMS", platform)
    done = launch("sweep", "annealed", "--alpha", "1", cache=tmp_path, capture_output=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert f"cannot start a device for JAX_PLATFORMS={platform}" in done.stderr
