"""Settings for the whole suite."""

import atexit
import gc
import importlib
import operator
import os
import sys
import tempfile
from importlib.metadata import version

import pytest

# The suite's time goes into compiling, not running. These flags compile four times faster and run slower.
# Set XLA_FLAGS to --xla_backend_optimization_level=3 to test the optimised programs that users get.
FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_disable_hlo_passes=while-loop-invariant-code-motion,simplify-while-loops,while-loop-constant-sinking",
]
if version("jaxlib").startswith("0.10."):  # later ones abort on this flag
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

# Programs are kept on disk. Those of a run are shared by its workers, and do not belong in the user's cache.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _TEMPORARY = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = _TEMPORARY.name
    atexit.register(_TEMPORARY.cleanup)

_OWN = {}

# Tracing makes millions of lasting objects, which the collector would walk again and again.
gc.set_threshold(100_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--share", default="1/1", metavar="K/N", help="run the Kth of N shares of the test files")


def pytest_collection_modifyitems(config, items):
    share, shares = map(int, config.getoption("share").split("/"))
    own = sorted({item.path for item in items})[(share - 1) % shares :: shares]
    items[:] = [item for item in items if item.path in own]
    items.sort(key=lambda item: item.get_closest_marker("symmetric") is None)  # a change drops all programs


@pytest.fixture(autouse=True)
def default_ansatz(request):
    """In a test that is marked `symmetric`, a model that names no ansatz has rsb=0, and compiles no second stage."""
    if (module := sys.modules.get("jaxreplica.theory.rsb.ansatz")) is None:
        return
    disk_cache = importlib.import_module("jaxreplica._backend.disk_cache")
    own, sources = _OWN.setdefault("default", (module.DEFAULT, disk_cache._sources))
    wanted = module.RSB(0) if request.node.get_closest_marker("symmetric") else own
    if wanted != module.DEFAULT:
        module.DEFAULT = wanted
        disk_cache._sources = sources if wanted == own else lambda: sources() + " with rsb=0"
        sys.modules["jax"].clear_caches()
        sys.modules["jaxreplica._backend.compiling"]._remembered.cache_clear()


@pytest.fixture
def without_kernel(monkeypatch):
    """XLA's own routes, even where the whole suite runs through the kernel."""
    monkeypatch.setenv("JAXREPLICA_KERNEL", "0")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache of a new user in a new process: no program is in memory, and none is on disk."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for module in ("programs", "disk_cache"):
        monkeypatch.setattr(f"jaxreplica._backend.{module}.remembered", operator.call)
    return tmp_path / "jaxreplica"


@pytest.fixture
def compilations():
    """The compilations so far in this test."""
    import jax  # only now, as it reads the settings above

    events = []

    def listener(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)
