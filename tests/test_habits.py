"""What makes the package pleasant to use: its version, labels, display and progress bars."""

import io
import time
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import jaxreplica
from jaxreplica import Status
from jaxreplica._backend import progress
from jaxreplica.results import make_dataset
from jaxreplica.saddle.solution import FIELD_TYPES


def solution(shape=(), **given):
    blanks = {name: {"f": np.nan, "b": True, "i": 0}[kind.kind] for name, kind in FIELD_TYPES.items()}
    values = blanks | {"generalization_error": 0.25, "rsb_steps": 0, "replicon": 0.5} | given
    return jaxreplica.Solution(**{name: np.full(shape, values[name], kind) for name, kind in FIELD_TYPES.items()})


def test_the_version_is_the_projects():
    root = Path(__file__).parents[1]
    assert jaxreplica.__version__ == tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert f"version: {jaxreplica.__version__}\n" in (root / "CITATION.cff").read_text("utf-8")


def test_a_solution_shows_its_defined_fields_under_a_verdict():
    assert repr(solution()).splitlines() == [
        "Solution: converged, replica symmetry holds",
        "  generalization_error  0.25",
        "  replicon              0.5",
    ]
    mixed = solution((4,), stable=[1, 0, 0, 0], rsb_steps=[0, np.inf, 0, np.nan], status=[0, 0, 0, Status.SINGULAR])
    verdict, advice, *_ = str(mixed).splitlines()
    assert verdict.count("1 converged") == 3 and "symmetric approximation" in verdict and "1 singular" in verdict
    assert advice == Status.SINGULAR.advice
    assert len(repr(solution((100_000,)))) < 300
    assert "Solution(" in repr(jax.tree.map(np.shape, mixed))
    assert "Solution(" in str(jax.eval_shape(lambda: jax.tree.map(jax.numpy.asarray, mixed)))


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_datasets_have_long_names_and_units(suffix, tmp_path):
    fields = {name: np.zeros(1, kind) for name, kind in FIELD_TYPES.items()}
    coords = {"alpha": [1.0], "temperature": ((), 0.5, {"long_name": "heat"}), "mine": 1.0}
    jaxreplica.save(make_dataset(fields, {"alpha": 1}, coords=coords), tmp_path / f"r{suffix}")
    data = xr.load_dataset(tmp_path / "r.nc") if suffix == ".nc" else jaxreplica.load(tmp_path / "r.csv")
    assert all(data[name].attrs["long_name"] for name in FIELD_TYPES)
    assert data["entropy"].attrs["units"] == "nat"
    assert data["alpha"].attrs == {"long_name": "examples per weight", "units": "1"}
    assert (data["temperature"].attrs["long_name"], data["mine"].attrs) == ("heat", {})


@pytest.mark.parametrize("on_terminal", [True, False])
@pytest.mark.parametrize("shown", [True, False])
def test_only_the_outer_clock_runs_and_only_at_a_terminal(on_terminal, shown, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return on_terminal

    monkeypatch.setattr("sys.stderr", stream := Stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    with progress.progress_bar(3, shown=shown), progress.waiting():
        end = time.monotonic() + (30 if on_terminal and shown else 0.2)
        while not stream.getvalue() and time.monotonic() < end:
            time.sleep(0.01)
    assert ("0/3" in stream.getvalue()) == (on_terminal and shown)
    assert "compiling" not in stream.getvalue()
