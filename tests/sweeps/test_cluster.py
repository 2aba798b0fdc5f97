"""Sweeps on a dask cluster of this machine, which listens on the loopback address alone."""

import itertools
import logging
import os
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import distributed
import numpy as np
import pytest
import staged
import xarray as xr
from energies import assert_exact, sweep_wells

from jaxreplica import SweepOptions, load, preset, sweep
from jaxreplica.cli import run
from jaxreplica.results import StoreWriter
from jaxreplica.sweeps import cluster

AXES = {"alpha": np.linspace(0, 9, 401), "temperature": np.linspace(0, 1, 11)}


@contextmanager
def local_client(*, processes):
    local = distributed.LocalCluster(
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
    with local, distributed.Client(local, set_as_default=False) as client:
        yield client


@pytest.fixture
def client():
    """Of workers in this process, which share its compiled programs."""
    with local_client(processes=False) as client:
        yield client


@pytest.fixture(scope="module")
def client_of_processes():
    with local_client(processes=True) as client:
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


def annealed(temperature):
    return preset("annealed", temperature=temperature)


def busy_worker(client):
    return next(address for address, keys in client.has_what().items() if any("_Job" in key for key in keys))


def test_a_function_is_solved_on_the_workers(client):
    assert_agrees(sweep(lambda temperature: annealed(temperature), **AXES, options=SweepOptions(client=client)))
    assert sum(worker.state.executed_count for worker in client.cluster.workers.values()) > 10


def test_a_free_energy_is_solved_on_the_workers(client, tmp_path):
    assert_exact(sweep_wells(client=client, store=tmp_path / "r.zarr"))
    assert sum(worker.state.executed_count for worker in client.cluster.workers.values()) > 10


def test_the_workers_share_the_second_stage_of_a_users_ansatz(client, tmp_path):
    options = SweepOptions(client=client, store=tmp_path / "r.zarr")
    staged.assert_exact(sweep(staged.staged, **staged.AXES, options=options))


def test_the_command_line_streams_from_a_scheduler(client, tmp_path, capsys):
    line = f"sweep annealed --alpha 0:9:401 --temperature 0:1:11 --no-progress --scheduler {client.scheduler.address}"
    assert run([*line.split(), "--out", str(tmp_path / "r.zarr")]) == 0
    assert capsys.readouterr().err == "4,411 points: 0 failed, 0 with broken symmetry.\n"
    assert_agrees(load(tmp_path / "r.zarr"))


def test_what_cannot_go_to_a_cluster_is_refused(client):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to a cluster"):
        sweep(lambda: lock and annealed(1.0), alpha=1, options=SweepOptions(client=client))
    with pytest.raises(ValueError, match="leave those options out"):
        SweepOptions(client=client, workers=2)


def test_workers_run_the_kernel_and_give_only_the_fields_asked_for(client, monkeypatch):
    expected = sweep("annealed", **AXES)[["teacher_overlap", "status"]]
    monkeypatch.setenv("JAXREPLICA_KERNEL", "1")
    data = sweep("annealed", **AXES, options=SweepOptions(client=client, fields=["teacher_overlap"]))
    assert data.attrs["route"] == "kernel"
    xr.testing.assert_allclose(data, expected, rtol=1e-10, atol=1e-14)


def test_a_process_prepares_a_sweep_once_however_often_it_is_sent(client, monkeypatch):
    made, runner = [], cluster.Runner
    monkeypatch.setattr(cluster, "Runner", lambda *given: made.append(given) or runner(*given))
    for _ in range(2):
        sweep(annealed, alpha=np.linspace(1, 2, 900), temperature=0.123, options=SweepOptions(client=client))
    assert len(made) == 1


def test_workers_that_share_a_gpu_get_one_warning(client, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    cards = cluster._cards([SimpleNamespace(platform="gpu", local_hardware_id=1)])
    monkeypatch.setattr(cluster, "_cards", lambda devices: cards)
    monkeypatch.setattr(cluster, "os", SimpleNamespace(getpid=itertools.count().__next__))
    with pytest.warns(RuntimeWarning, match="share GPU 5 of .* CUDA_VISIBLE_DEVICES") as caught:
        sweep("annealed", **AXES, options=SweepOptions(client=client))
    assert len(caught) == 1


def test_a_scheduler_without_the_package_gets_one_line(client, monkeypatch, capsys):
    def lacking(*given, **named):
        raise ModuleNotFoundError("No module named 'jaxreplica'")

    monkeypatch.setattr("distributed.scheduler.deserialize", lacking)
    assert run(["sweep", "annealed", "--alpha", "1", "--scheduler", client.scheduler.address]) == 2
    assert "jaxreplica: error: the cluster cannot import the sweep: install" in capsys.readouterr().err


def test_a_sweep_outlives_a_worker_and_all_that_it_held(client, tmp_path, monkeypatch):
    workers = {worker.address: worker for worker in client.cluster.workers.values()}
    after_the_first_block(lambda: client.sync(workers[busy_worker(client)].close), monkeypatch)
    assert_agrees(sweep("annealed", **AXES, options=SweepOptions(client=client, store=tmp_path / "r.zarr")))
    assert len(client.nthreads()) == 1


@pytest.mark.slow
def test_other_processes_get_the_very_same_model_or_refuse(client_of_processes):
    here, options = os.getpid(), SweepOptions(client=client_of_processes)
    assert_agrees(sweep(lambda temperature: preset("annealed", temperature=temperature), **AXES, options=options))
    staged.assert_exact(sweep(staged.staged, **staged.AXES, options=options))
    with pytest.raises(ValueError, match="a worker builds another model"):
        sweep(lambda: preset("annealed", temperature=1.0 + (os.getpid() == here)), alpha=1, options=options)


@pytest.mark.slow
def test_a_sweep_outlives_a_killed_process(client_of_processes, tmp_path, monkeypatch):
    client = client_of_processes
    workers = client.run(os.getpid)
    after_the_first_block(lambda: os.kill(workers[busy_worker(client)], 9), monkeypatch)
    assert_agrees(sweep("annealed", **AXES, options=SweepOptions(client=client, store=tmp_path / "r.zarr")))
    assert set(workers) - set(client.nthreads())


def test_a_sweep_that_loses_its_cluster_says_so_and_resumes_without_it(client, tmp_path, monkeypatch):
    after_the_first_block(client.cluster.close, monkeypatch)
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
