import importlib

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from jaxreplica import preset, simulate
from jaxreplica.simulation.algorithms import ALGORITHMS
from jaxreplica.simulation.resources import blas_threads_for

pytestmark = pytest.mark.symmetric


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr("jaxreplica.simulation.resources.core_count", lambda: 2)
    importlib.import_module("scipy.linalg")
    with threadpool_limits(2, "blas"):
        if threads() != {2}:
            pytest.skip("this BLAS cannot be given two threads")
        yield


@pytest.mark.parametrize(("dimension", "expected"), [(20, 1), (1001, 2)])
def test_only_small_students_get_one_thread_and_an_interrupt_lifts_the_limit(dimension, expected, monkeypatch):
    seen = []

    def learn(batch):
        seen.append(threads())
        raise KeyboardInterrupt

    monkeypatch.setitem(ALGORITHMS, "hebb", lambda setup: learn)
    with pytest.raises(KeyboardInterrupt):
        simulate(preset("hebb"), 0.1, dimension=dimension, realizations=1, seed=0)
    assert seen == [{expected}]
    assert threads() == {2}


def test_overlapping_simulations_leave_the_threads_as_they_were():
    first, second = blas_threads_for(20), blas_threads_for(20)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert threads() == {2}


def test_large_students_keep_to_the_quota_of_cores(monkeypatch):
    monkeypatch.setattr("jaxreplica.simulation.resources.core_count", lambda: 1)
    with blas_threads_for(5000):
        assert threads() == {1}
    assert threads() == {2}
