"""The runner, on scripts that solve nothing."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import experiments
from experiments import Report
from experiments.harness.command import main
from jaxreplica import Status

NOTES_ITS_PROCESS = """
import os
GROUP = "shared"
def run(report):
    report.axes().plot([0, 1])
    report.number("process", os.getpid())
"""
SCRIPTS = {
    "first": NOTES_ITS_PROCESS,
    "raises": 'GROUP = "shared"\ndef run(report): 1 / 0',
    "second": NOTES_ITS_PROCESS,
    "unreadable": "def run(",
    "dear": "SLOW = True",
    "_helper": "",
}


def test_new_scripts_are_found_and_a_broken_one_spoils_no_other(tmp_path):
    source, folder, out = Path(experiments.__file__).parent, tmp_path / "experiments", tmp_path / "results"
    shutil.copytree(source / "harness", folder / "harness")
    for name in ("__init__.py", "__main__.py"):
        shutil.copy(source / name, folder)
    for name, text in SCRIPTS.items():
        (folder / f"{name}.py").write_text(text)
    out.mkdir()
    (out / "raises.png").write_text("from an earlier run")

    command = [sys.executable, "-m", "experiments", "--quick"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert finished.returncode == 1
    assert "Quick mode left out: dear." in finished.stdout
    assert "FAILED: raises, unreadable." in finished.stdout
    assert "ZeroDivisionError" in finished.stdout
    assert sorted(path.name for path in out.glob("*.png")) == ["first.png", "second.png"]
    assert (out / "first" / "numbers.csv").read_text() == (out / "second" / "numbers.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["figure_8"], "did you mean figure_"), (["--workers", "0"], "at least 1"), (["--out", __file__], "cannot write")],
)
def test_bad_arguments_are_refused_before_any_work(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_verdicts(tmp_path):
    report = Report(tmp_path)
    report.number("near", 0.6246, lectures=0.625)
    report.number("far", 0.6244, lectures=0.625)
    report.number("misprint", 0.69, lectures=0.069, differs="a slipped digit")
    report.number("no misprint after all", 0.069, lectures=0.069, differs="a slipped digit")
    report.number("ours alone", 1.0)
    report.number("missing", math.nan, lectures=1, differs="a slipped digit")
    report.claim("not everywhere", [True, False])
    report.claim("nowhere tested", [])
    assert [row.verdict for row in report.rows] == ["agrees", "FAILED", "differs", "FAILED", "", *["FAILED"] * 3]


def test_a_flagged_point_is_saved_and_fails_its_script(tmp_path):
    report = Report(tmp_path)
    statuses = [int(status) for status in (Status.CONVERGED, Status.NO_SUCH_STUDENT, Status.SINGULAR)]
    report.save("curve", xr.Dataset({"status": ("alpha", statuses)}, coords={"alpha": [1.0, 2.0, 3.0]}))
    assert [row[2:] for row in report.rows] == [(1, "FAILED", "The first is at alpha = 3.0.")]
    assert (tmp_path / "curve.csv").exists()
