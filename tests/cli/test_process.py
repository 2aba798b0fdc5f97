import os
import subprocess
import sys


def launch(*words, cache, **streams):
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(cache)
    return subprocess.run([sys.executable, "-m", "jaxreplica", *words], env=environment, text=True, **streams)


def test_devices_names_the_device_and_the_cache(tmp_path):
    done = launch("devices", cache=tmp_path, capture_output=True)
    assert done.returncode == 0
    assert "Sweeps run on" in done.stdout
    assert f"kept in {tmp_path / 'jaxreplica'}" in done.stdout


def test_an_unwritable_cache_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    done = launch("devices", cache=tmp_path / "file", capture_output=True)
    assert done.returncode == 0
    assert "not kept" in done.stdout


def test_a_closed_pipe_ends_quietly(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = launch("models", cache=tmp_path, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, "")
