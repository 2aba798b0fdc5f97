import shlex

import numpy as np
import pytest
import xarray as xr

import jaxreplica
from jaxreplica import Status
from jaxreplica.cli import run, solving
from jaxreplica.cli.flags import in_flags
from jaxreplica.cli.tables import grid_table
from jaxreplica.models import PARAMETERS, PRESETS
from jaxreplica.results import make_dataset

PNG = b"\x89PNG"


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run a command line in an empty folder, for its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (run(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize(
    ("flags", "state"),
    [("--rsb 0", "approximation"), pytest.param("--out r.csv", "symmetry", marks=pytest.mark.slow)],
)
def test_the_readmes_sweep_prints_a_table_and_draws(flags, state, command, tmp_path):
    line = "sweep gibbs --alpha 0.1:100:50:log --temperature 0.2,0.5 --label-noise 0.1 --plot curves.png --no-progress"
    code, out, err = command(f"{line} {flags}")
    names, *rows = [row.split() for row in out.splitlines()]
    assert code == 0
    assert names == ["temperature", "alpha", "generalization_error", "training_error", "teacher_overlap", "status"]
    assert [row[:2] for row in (rows[0], rows[49], rows[50])] == [["0.2", "0.1"], ["0.2", "100"], ["0.5", "0.1"]]
    assert err.startswith(f"100 points: 0 failed, {sum(row[-1] != 'converged' for row in rows)} with broken symmetry")
    assert (rows[0][-1], rows[49][-1]) == ("converged", state)
    assert (tmp_path / "curves.png").read_bytes().startswith(PNG)
    if state == "symmetry":
        assert len((tmp_path / "r.csv").read_text().splitlines()) == 101
        assert command("plot r.csv --field overlaps --at temperature=0.2") == (0, "r.png\n", "")


def test_printed_and_saved_results_are_those_of_python(command, tmp_path):
    code, out, _ = command("sweep annealed --temperature 0:1:3 --alpha 1,2 --format csv --out r.nc")
    (tmp_path / "r.csv").write_text(out)
    expected = jaxreplica.sweep("annealed", temperature=[0, 0.5, 1], alpha=[1, 2])
    assert code == 0
    xr.testing.assert_identical(jaxreplica.load("r.csv"), expected)
    xr.testing.assert_identical(jaxreplica.load("r.nc"), expected)


def test_a_store_prints_and_plots_as_memory_does(command, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxreplica.cli.tables._POINTS_AT_ONCE", 500)
    line = "sweep annealed --alpha 1:5:41 --temperature 0:1:30 --no-progress"
    for flags in ("--format csv", "--format table", "--plot r.svg"):
        assert command(f"{line} {flags} --out r.zarr") == command(f"{line} {flags}")
    assert command("plot r.zarr/ --at temperature=0.5") == (0, "r.png\n", "")
    assert (tmp_path / "r.png").read_bytes().startswith(PNG)
    code, _, err = command(f"{line} --label-noise 0.1 --out r.zarr")
    assert code == 2
    assert "r.zarr is left alone: it holds a sweep with another grid" in err


@pytest.mark.parametrize(("flags", "lines"), [("", 301), ("--out r.nc", 22), ("--out r.nc --format table", 301)])
def test_a_long_table_is_shortened_only_if_the_results_go_elsewhere(flags, lines, command):
    _, out, _ = command(f"sweep annealed --alpha 1:2:300 --temperature 1 --fields entropy,converged {flags}")
    assert out.split()[:4] == ["alpha", "entropy", "converged", "status"]
    assert len(out.splitlines()) == lines


@pytest.mark.parametrize(("status", "failed"), [(Status.ITERATION_LIMIT, 1), (Status.NO_SUCH_STUDENT, 0)])
def test_only_a_failed_point_exits_with_1_and_results_are_still_written(status, failed, command, monkeypatch):
    data = jaxreplica.sweep("annealed", alpha=[1, 2, 3, 4], temperature=1)
    data["rsb_steps"] = "alpha", [np.nan, 0, np.inf, 0]
    data["status"][0], data["stable"][:3], data["generalization_error"][0] = status, False, np.nan
    monkeypatch.setattr(solving, "sweep", lambda *args, **kwargs: data)
    code, out, err = command("sweep annealed --alpha 1,2,3 --out r.csv")
    assert code == failed
    counts = f"4 points: {failed} failed, 2 with broken symmetry, of which 1 in the symmetric approximation."
    assert err == f'{counts} 1 with status "{status.label}": {in_flags(status.advice)}\n'
    states = [status.label, "symmetric approximation", "broken symmetry", "converged"]
    assert [row.split("  ")[-1] for row in out.splitlines()] == ["status", *states]
    xr.testing.assert_identical(jaxreplica.load("r.csv"), data)


@pytest.mark.parametrize(
    ("text", "values"), [("-1:1:3", [-1, 0, 1]), ("-1e-3", -0.001), ("-.5,2", [-0.5, 2]), ("100:1:3:log", [100, 10, 1])]
)
def test_values_reach_the_sweep_and_an_interrupt_is_one_line(text, values, command, monkeypatch):
    seen = {}

    def interrupted(name, **keywords):
        seen.update(keywords)
        raise KeyboardInterrupt

    monkeypatch.setattr(solving, "sweep", interrupted)
    assert command(f"sweep gibbs --margin {text} --alpha 1") == (130, "", "jaxreplica: interrupted\n")
    np.testing.assert_allclose(seen["margin"], values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "give a command"),
        ("swep", "sweep"),
        ("sweep gibbs", "--alpha"),
        ("sweep gibbs --alpha -1", "alpha must be in [0, inf), got -1"),
        ("sweep gibbs --alpha nan", "got nan"),
        ("sweep gibbs --alpha 1:inf:3", "got inf"),
        ("sweep gibbs --alpha 1 --label-noise 0.7", "[0, 0.5], got 0.7"),
        ("sweep gibbs --alpha 1:2:0", "range is empty"),
        ("sweep gibbs --alpha 1:2:0.1", "not a step"),
        ("sweep gibbs --alpha 1:5:1", "not a step"),
        ("sweep gibbs --alpha 1:2", "start:stop:count"),
        ("sweep gibbs --alpha 0:10:5:log", "above 0"),
        ("sweep gibbs --alpha 1,,2", "'' is not a number"),
        ("sweep gibbs --alpha 1 --alpha 2", "given twice"),
        ("sweep gibbs --alpha --temperature 1", "--alpha needs a value"),
        ("sweep gibbs --alpha 1 --branch best", "'best' is not one of"),
        ("sweep gibs --alpha 1", "did you mean gibbs"),
        ("sweep gibbs --alhpa 1", "did you mean --alpha"),
        ("sweep gibbs --alpha 1 --label_noise=0.1", "did you mean --label-noise"),
        ("sweep annealed --alpha 1 --margin 1", "margin"),
        ("sweep gibbs --alpha 1 --fields entrpy", "did you mean entropy"),
        ("sweep gibbs --alpha 1:2:1000000000000", "1,000,000,000,000 points"),
        ("sweep gibbs --alpha 1:2:1e6 --temperature 1:2:1e6", "1,000,000,000,000 points"),
        ("sweep gibbs --alpha 1:2:1e12 --out r.zarr", "the axes list 1,000,000,000,000 points"),
        ("sweep gibbs --alpha 1:2:1e6 --temperature 1:2:1e6 --out r.zarr --plot r.png", "too big for --plot"),
        ("sweep annealed --alpha 1 --out absent/r.zarr", "cannot write absent/r.zarr"),
        ("plot absent.zarr", "cannot read absent.zarr"),
        ("sweep gibbs --alpha 1 --out absent/r.nc", "cannot write absent/r.nc"),
        ("sweep gibbs --alpha 1 --out r.txt", "must end in .nc"),
        ("sweep gibbs --alpha 1 --out r.nc --plot absent/r.png", "cannot write absent/r.png"),
        ("sweep gibbs --alpha 1 --plot r.doc", "must end in .png"),
        ("sweep gibbs --alpha 1 --workers 0", "workers is 0"),
        ("sweep gibbs --alpha 1 --workers 2 --scheduler nowhere", "not allowed with argument --workers"),
        ("sweep gibbs --alpha 1 --nodes 1", "nodes must be"),
        (f"sweep gibbs --alpha 1 --out {'r' * 300}.nc", "too long"),
        ("models gibs", "did you mean gibbs"),
        ("plot absent.nc", "cannot read absent.nc"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(line, message, command, monkeypatch, tmp_path):
    monkeypatch.setattr("jaxreplica.sweeps.driver.solve_grid", lambda *args: pytest.fail("work was started"))
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_workers_and_the_advised_settings_reach_the_sweep(command, monkeypatch):
    seen = []

    def interrupted(name, options, **axes):
        seen.append((options.workers, options.solver))
        raise KeyboardInterrupt

    monkeypatch.setattr(solving, "sweep", interrupted)
    command("sweep gibbs --alpha 1 --workers 3 --nodes 32 --max-iterations 500")
    command("sweep gibbs --alpha 1")
    assert seen == [(3, jaxreplica.Solver(nodes=32, max_iterations=500)), (None, jaxreplica.Solver())]


def test_a_field_with_a_dimension_of_its_own_has_rows_only_where_it_is_shown():
    fields = {"energy": [3.0, 4.0], "overlaps": [[0.1, 0.2], [0.3, np.nan]], "status": [0, 1]}
    data = make_dataset(fields, {"alpha": 2}, coords={"alpha": [1.0, 2.0]}, own_dims={"overlaps": ["level"]})
    assert len(list(grid_table(data, ["energy"]))) == 3
    assert [line.split()[:4] for line in grid_table(data, ["overlaps"])] == [
        ["alpha", "level", "overlaps", "status"],
        ["1", "0", "0.1", "converged"],
        ["1", "1", "0.2", "converged"],
        ["2", "0", "0.3", "iteration"],
        ["2", "1", "-", "iteration"],
    ]


def test_saved_results_are_plotted(command, tmp_path):
    command("sweep annealed --alpha 1:5:9 --temperature 0:1:11 --out r.nc")
    assert command("plot r.nc") == (0, "r.png\n", "")
    assert (tmp_path / "r.png").read_bytes().startswith(PNG)
    assert command("plot r.nc --field teacher-overlap --at temperature=0.31 --out r.svg")[0] == 0
    assert "annealed: temperature = 0.3 " in (tmp_path / "r.svg").read_text()
    for flags, message in [("--field eror", "unknown"), ("--at beta=1", "unknown axis"), ("--at alpha", "a number")]:
        code, _, err = command(f"plot r.nc {flags}")
        assert code == 2
        assert message in err


def test_models_and_help_list_everything(command):
    code, listing, _ = command("models")
    assert code == 0
    assert all(name in listing for name in PRESETS)
    code, usage, _ = command("sweep -h")
    assert code == 0
    assert command("--version")[1].startswith("jaxreplica 0.")
    for name in PARAMETERS:
        assert f"--{name.replace('_', '-')}" in listing
        assert f"--{name.replace('_', '-')}" in usage
