"""Sweeps on a dask cluster of this machine, which listens on the loopback address alone."""

import logging
import os
import socket
import threading

import distributed
import numpy as np
import pytest
import xarray as xr

from jaxreplica import SweepOptions, load, preset, sweep
from jaxreplica.cli import run
from jaxreplica.storage import StoreWriter

AXES = {"alpha": np.linspace(0, 9, 401), "temperature": np.linspace(0, 1, 11)}


def local_cluster(*, processes):
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=processes,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves its health, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(processes=True) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def assert_agrees(data):
    expected = sweep("annealed", **AXES).drop_vars("residual")
    xr.testing.assert_allclose(data.drop_vars("residual"), expected, rtol=1e-10, atol=1e-14)


def after_the_first_block(action, monkeypatch):
    write, actions = StoreWriter.write, [action]

    def write_and_act(*arguments):
        write(*arguments)
        while actions:
            actions.pop()()

    monkeypatch.setattr(StoreWriter, "write", write_and_act)


def test_a_function_is_solved_on_the_workers_alone(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jaxreplica.sweeps.kernel._compile", lambda *arguments: pytest.fail("the client compiled"))
        data = sweep(
            lambda temperature: preset("annealed", temperature=temperature), **AXES, options=SweepOptions(client=client)
        )
    assert_agrees(data)


def test_the_command_line_streams_from_a_scheduler(client, tmp_path, capsys):
    line = f"sweep annealed --alpha 0:9:401 --temperature 0:1:11 --no-progress --scheduler {client.scheduler.address}"
    assert run([*line.split(), "--out", str(tmp_path / "r.zarr")]) == 0
    assert capsys.readouterr().err == "4,411 points: 0 failed, 0 unstable.\n"
    assert_agrees(load(tmp_path / "r.zarr"))


def test_a_model_that_would_not_arrive_as_it_is_is_refused(client):
    here, lock = os.getpid(), threading.Lock()
    options = SweepOptions(client=client)
    with pytest.raises(ValueError, match="a worker builds another model"):
        sweep(lambda: preset("annealed", temperature=1.0 + (os.getpid() == here)), alpha=1, options=options)
    with pytest.raises(TypeError, match="cannot be sent to a cluster"):
        sweep(lambda: lock and preset("annealed", temperature=1.0), alpha=1, options=options)
    with pytest.raises(ValueError, match="leave those options out"):
        SweepOptions(client=client, workers=2)


def test_a_sweep_outlives_a_killed_worker(client, tmp_path, monkeypatch):
    workers = client.run(os.getpid)
    holder = lambda: next(address for address, keys in client.has_what().items() if any("_Job" in key for key in keys))  # noqa: E731
    after_the_first_block(lambda: os.kill(workers[holder()], 9), monkeypatch)
    assert_agrees(sweep("annealed", **AXES, options=SweepOptions(client=client, store=tmp_path / "r.zarr")))
    assert set(workers) - set(client.nthreads())


def test_a_sweep_that_loses_its_cluster_says_so_and_resumes_without_it(tmp_path, monkeypatch):
    with local_cluster(processes=False) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        after_the_first_block(cluster.close, monkeypatch)
        with pytest.raises(ConnectionError, match="cluster went away"):
            sweep("annealed", **AXES, options=SweepOptions(client=client, store=tmp_path / "r.zarr"))
    with pytest.raises(ValueError, match=r"unfinished, with [1-9]"):
        load(tmp_path / "r.zarr")
    assert_agrees(sweep("annealed", **AXES, options=SweepOptions(store=tmp_path / "r.zarr")))


def test_a_scheduler_that_does_not_answer_gets_one_line(capsys, monkeypatch):
    monkeypatch.setattr("jaxreplica.sweeps.cluster._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert run(["sweep", "annealed", "--alpha", "1", "--scheduler", address]) == 2
    assert capsys.readouterr().err.startswith(f"jaxreplica: error: cannot reach a dask scheduler at {address}")
