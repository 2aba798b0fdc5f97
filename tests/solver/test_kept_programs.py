"""Programs of `solve` on disk. One may serve only the code and the structure that it was made from."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from teachers import Sorting

from jaxreplica import Model, Potential, Solver, preset, solve
from jaxreplica._backend import disk_cache
from jaxreplica._backend.disk_cache import name_of

pytestmark = pytest.mark.usefixtures("without_kernel")


def test_a_new_process_compiles_nothing_for_other_numbers(folder, compilations):
    first = solve(preset("annealed", temperature=0.5), 2.0)
    other = preset("annealed", temperature=0.25)
    compilations.clear()
    found = solve(other, 2.0)
    assert not compilations and len(list(folder.iterdir())) == 1
    assert found.generalization_error < first.generalization_error
    for traced in (jax.jit(solve)(other, 2.0), jax.jit(lambda: solve(other, np.float64(2.0)))()):
        np.testing.assert_allclose(jax.tree.leaves(traced), jax.tree.leaves(found), rtol=1e-12, atol=1e-12)


def test_a_name_tells_structures_apart_and_not_numbers():
    assert name_of(preset("gibbs", temperature=0.1)) == name_of(preset("gibbs", temperature=2)) is not None
    different = [
        preset("gibbs"),
        preset("gibbs", rsb=1),
        preset("gibbs", rsb=2),
        preset("gibbs", temperature=0.1),
        preset("gibbs", margin=0.1),
        preset("gibbs", weights="ising"),
        preset("gibbs", weights="ising", teacher_weights="spherical"),
        preset("perceptron"),
        preset("adatron"),
        Solver(),
        Solver(nodes=8),
        np.zeros(2),
        np.zeros(3),
    ]
    assert len({name_of(one) for one in different} - {None}) == len(different)


def test_a_users_code_and_a_tracer_have_no_name():
    assert name_of(Model(rule=Potential(lambda stability: -stability))) is None
    assert name_of(Model(teacher=Sorting(), rule=preset("gibbs").rule)) is None
    names = []
    jax.make_jaxpr(lambda temperature: names.append(name_of(preset("gibbs", temperature=temperature))))(jnp.ones(()))
    assert names == [None]


def test_sources_that_changed_after_the_import_name_no_program(monkeypatch):
    monkeypatch.setattr(disk_cache, "IMPORTED_AT", time.time())
    key = disk_cache.tracing_key()
    assert disk_cache.tracing_key() == key
    monkeypatch.setattr(disk_cache, "IMPORTED_AT", 0.0)
    assert len({repr(key), repr(disk_cache.tracing_key()), repr(disk_cache.tracing_key())}) == 3


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 2500)
    for key in (1, 2):
        disk_cache.kept("note", key, lambda: bytes(1000))
        os.utime(disk_cache._path("note", key), (key, key))
    (folder / "notes.txt").write_bytes(bytes(5000))
    for key in (1, 3):
        disk_cache.kept("note", key, lambda: bytes(1000))
    assert set(folder.iterdir()) == {folder / "notes.txt", *(disk_cache._path("note", key) for key in (1, 3))}
