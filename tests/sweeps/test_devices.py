"""Several devices, on forced host devices, and what can be checked of a GPU without one."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import xarray as xr

from jaxreplica import Model, Potential, Solver, SweepOptions, load, sweep
from jaxreplica._backend import programs
from jaxreplica._backend.devices import default_devices, default_tile_size
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.models import ModelProblem
from jaxreplica.sweeps.runner import Runner, Settings

pytestmark = pytest.mark.symmetric

ON_FOUR_DEVICES = """
import os, re, sys
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 4)
import jaxreplica
from jaxreplica._backend.devices import default_devices
from jaxreplica._backend.kernels import HostKernel
from jaxreplica.sweeps import runner

programs, compile = [], runner.compile_program
runner.compile_program = lambda *given, **named: programs.append(compile(*given, **named)) or programs[-1]
name, folder = sys.argv[1:]
axes = {"alpha": np.linspace(0, 9, 401), "temperature": np.linspace(0, 1, 7)}
jaxreplica.sweep(name, **axes, options=jaxreplica.SweepOptions(store=f"{folder}/four.zarr"))
shards = programs[-1].compiled.output_shardings[0]
assert len(shards.device_set) == 4 and not shards.is_fully_replicated
assert not re.search("all-reduce|all-gather|all-to-all|collective", programs[-1].compiled.as_text())

with jax.default_device(jax.devices()[2]):
    assert default_devices() == jax.devices()[2:3]
one = jaxreplica.sweep(name, **axes, options=jaxreplica.SweepOptions(devices=jax.devices()[3:]))
jaxreplica.save(one, f"{folder}/one.nc")
assert programs[-1].compiled.output_shardings[0].device_set == {jax.devices()[3]}

if name == "annealed":
    from energies import assert_exact, sweep_wells

    assert_exact(sweep_wells(devices=jax.devices()[1:]))
    assert programs[-1].compiled.output_shardings[0].device_set == set(jax.devices()[1:])

os.environ["JAXREPLICA_KERNEL"] = "1"
used, fetch = set(), HostKernel.fetch
HostKernel.fetch = lambda self, results, targets: used.update(results[0].devices()) or fetch(self, results, targets)
jaxreplica.sweep(name, **axes, options=jaxreplica.SweepOptions(store=f"{folder}/kernel.zarr"))
assert used == set(jax.devices())
"""


def problem_of(what, **axes):
    return ModelProblem(what, make_grid({"alpha": [1.0, 2.0], **axes}), "dominant", Solver())


@pytest.mark.parametrize("name", ["annealed", pytest.param("gibbs", marks=pytest.mark.slow)])
def test_four_devices_agree_with_one_and_exchange_nothing(name, tmp_path):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAXREPLICA_KERNEL": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", ON_FOUR_DEVICES, name, str(tmp_path)], check=True, env=environment)
    one = load(tmp_path / "one.nc").drop_vars("residual")
    assert one["converged"].all()
    for store in ("four.zarr", "kernel.zarr"):
        xr.testing.assert_allclose(load(tmp_path / store).drop_vars("residual"), one, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize(
    "build",
    [
        lambda: problem_of("annealed", temperature=0.3),
        lambda: problem_of("gibbs", temperature=0.3, label_noise=0.1),
        pytest.param(lambda: problem_of("gibbs", temperature=0.3, weights="ising"), marks=pytest.mark.slow),
        pytest.param(lambda: problem_of("gibbs", wedge=1.0), marks=pytest.mark.slow),
        pytest.param(lambda: problem_of("logistic", ridge=0.1), marks=pytest.mark.slow),
        pytest.param(lambda: problem_of(Model(rule=Potential(lambda x: (x - 1) ** 4))), marks=pytest.mark.slow),
    ],
    ids=["annealed", "gibbs", "ising", "wedge", "ridge", "potential"],
)
def test_the_program_lowers_for_cuda_with_its_loops_and_no_call_to_the_host(build):
    program, arguments = programs.chunk_program(build().rows, 2**16, default_devices()[:1])
    exported = jax.export.export(program, platforms=["cuda"])(*arguments)
    text = exported.mlir_module()
    assert exported.platforms == ("cuda",)
    assert text.count("stablehlo.while") > 1
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)", text)
    assert not exported.ordered_effects + exported.unordered_effects


def gpu(gigabytes):
    return SimpleNamespace(platform="gpu", memory_stats=lambda: gigabytes and {"bytes_limit": gigabytes * 2**30})


def test_a_gpus_tile_follows_the_smallest_memory():
    sizes = [default_tile_size(devices) for devices in ([gpu(80)], [gpu(4)], [gpu(80), gpu(1)], [gpu(None)])]
    assert sizes == [65_536, 32_768, 8192, 16_384]


def test_a_gpus_tile_fits_the_grid(monkeypatch):
    monkeypatch.setattr(programs, "remembered", lambda make, rows, tile, largest, *_: largest)
    sizes = [programs.compile_program(None, n, (gpu(80),), tile=None, kernel=False) for n in (1, 256, 257, 10**7)]
    assert sizes == [256, 256, 4096, 65_536]


def test_a_tile_shrinks_until_its_program_fits(monkeypatch, folder):
    problem, memory = problem_of("annealed", temperature=0.3), 2**21
    monkeypatch.setattr("jaxreplica._backend.devices._memory", lambda devices: memory)
    monkeypatch.setattr("jaxreplica._backend.devices._BYTES_A_POINT", 64)
    monkeypatch.setattr("jaxreplica._backend.serial.is_offered", lambda device: False)
    runner = Runner(problem, Settings(devices=default_devices()[:1]))
    assert 1 < runner.program.unit < default_tile_size(runner.devices)
    assert memory / 8 < runner.program.compiled.memory_analysis().temp_size_in_bytes < memory
    usual = sweep("annealed", alpha=[1, 2], temperature=0.3, options=SweepOptions(tile_size=64))
    np.testing.assert_allclose(runner(range(2))["generalization_error"], usual["generalization_error"], rtol=1e-10)
