"""Phase diagrams, in Python and on the command line."""

import csv
import io

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import jaxreplica
from jaxreplica import phase_diagram, plot
from jaxreplica.cli.entry import run
from jaxreplica.phases import landscape

pytestmark = pytest.mark.symmetric

ISING = ["transitions", "gibbs", "--weights", "ising", "--label-noise", "0", "--alpha", "0.5:4"]


def test_new_values_compile_nothing_and_short_lists_are_padded(compilations):
    phase_diagram("gibbs", alpha=(1, 3), wedge=[1.55])
    compiled = len(compilations)
    data = phase_diagram("gibbs", alpha=(1, 3), wedge=[2.5, 1.5])
    assert len(compilations) == compiled
    assert data["kind"].values.tolist() == [["none"] * 3, ["spinodal", "first-order", "spinodal"]]
    np.testing.assert_allclose(data["alpha"], [[np.nan] * 3, [2.078661716, 2.148740388, 2.339324947]], rtol=1e-9)
    assert data["complete"].all()


def test_command_prints_saves_and_plots(tmp_path, capsys):
    saved, drawn = tmp_path / "diagram.nc", tmp_path / "first.png"
    assert run([*ISING, "--temperature", "0,0.5,1", "--out", str(saved), "--plot", str(drawn)]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["0", "first-order", "1.244683990"]
    assert run(["plot", str(saved)]) == 0
    assert saved.with_suffix(".png").read_bytes() == drawn.read_bytes()

    data = jaxreplica.load(saved)
    jumps, spinodals = plot.phase_diagram(data, ax=Figure().add_subplot()).lines
    assert (jumps.get_label(), spinodals.get_label()) == ("first-order", "spinodal")
    np.testing.assert_array_equal(jumps.get_xydata(), np.transpose([data["alpha"][:, 0], data["temperature"]]))
    jaxreplica.save(data, tmp_path / "diagram.csv")
    xr.testing.assert_identical(jaxreplica.load(tmp_path / "diagram.csv"), data)


def test_one_model_gives_csv_and_a_plot_of_its_branches(tmp_path, capsys):
    assert run([*ISING, "--temperature", "1", "--format", "csv", "--plot", str(tmp_path / "branches.png")]) == 0
    assert [row["kind"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))] == ["first-order", "spinodal"]
    assert (tmp_path / "branches.png").read_bytes().startswith(b"\x89PNG")


def test_unsettled_model_exits_with_one(monkeypatch, capsys):
    monkeypatch.setattr(landscape, "find_curves", lambda *_: [])
    assert run([*ISING, "--temperature", "1"]) == 1
    assert "the dominant state was not found for alpha in [0.5, 4]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("gibbs --alpha 2", "rising range"),
        ("gibbs --alpha 3:1", "rising range"),
        ("gibbs --alpha 1:x", "not a number"),
        ("gibs --alpha 1:2", "did you mean gibbs"),
        ("gibbs --alpha 1:2 --wedge 1,-1", "wedge must be in"),
        ("gibbs --alpha 1:2 --wedge 1,2 --temperature 1,2 --plot p.png", "one parameter"),
    ],
)
def test_bad_input_exits_with_two(words, cause, capsys):
    assert run(["transitions", *words.split()]) == 2
    assert cause in capsys.readouterr().err
