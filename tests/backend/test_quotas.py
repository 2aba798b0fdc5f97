"""Quotas of memory and cores, read from the files that containers and SLURM set up."""

import psutil
import pytest

from jaxreplica import preset, simulate, sweep
from jaxreplica._backend import devices

JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(memberships, files):
        for name, text in (files | {"memberships": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(devices, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(devices, "_CGROUPS", tmp_path)
    return set_up


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/", {"memory.max": 10**8}),
        (f"0::/{JOB}/step_0/task_0", {f"{JOB}/memory.max": 10**8, f"{JOB}/step_0/task_0/memory.max": "max"}),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job_7\n0::/", {"memory/slurm/job_7/memory.limit_in_bytes": 10**8}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 10**8}),
    ],
    ids=["container", "SLURM", "SLURM, version 1", "container, version 1"],
)
def test_sweeps_and_simulations_keep_to_a_quota_of_memory(machine, memberships, files):
    machine(memberships, files)
    assert devices.memory_limit() == 10**8
    with pytest.raises(ValueError, match=r"0\.1 GB that this process may use"):
        simulate(preset("hebb"), 2.0, dimension=1000, realizations=1, seed=0)
    with pytest.raises(ValueError, match=r"0\.1 GB that this process may use"):
        sweep("hebb", alpha=range(1, 10**5), label_noise=[0.01 * step for step in range(10)])


def test_without_a_quota_all_memory_is_ours(machine):
    assert devices.memory_limit() == psutil.virtual_memory().total
    machine("0::/", {"memory.max": "max"})
    assert devices.memory_limit() == psutil.virtual_memory().total


def test_cores_are_counted_by_joblib(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert devices.core_count() == 1
