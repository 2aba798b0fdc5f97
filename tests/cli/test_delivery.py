"""What becomes of results, and of other people's files, when a command writes."""

import errno
import io
import re
import tempfile
from pathlib import Path

import pytest
import xarray as xr
from matplotlib import rc_context, texmanager
from PIL import Image, PngImagePlugin

import jaxreplica
from jaxreplica import Status
from jaxreplica.cli import run
from jaxreplica.cli.flags import in_flags

RESULT = jaxreplica.load(Path(__file__).parents[1] / "results/samples/format-1.nc")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_picture_that_is_not_ours_is_kept_unless_it_is_named(capsys):
    def plot(*flags):
        assert run(["plot", "fig.nc", *flags]) == 0
        return capsys.readouterr().out.strip()

    jaxreplica.save(RESULT, "fig.nc")
    assert plot() == plot("--field", "energy") == "fig.png"
    with Image.open(io.BytesIO(Path("fig.png").read_bytes())) as image:
        image.putpixel((0, 0), (255, 0, 0, 255))
        comments = PngImagePlugin.PngInfo()
        comments.add_text("Comment", image.text["Comment"])
        image.save("fig.png", pnginfo=comments)
    edited = Path("fig.png").read_bytes()
    Path("fig-2.png").write_text("mine")
    assert plot() == plot() == "fig-3.png"
    assert (Path("fig.png").read_bytes(), Path("fig-2.png").read_text()) == (edited, "mine")
    assert plot("--out", "fig.png") == "fig.png"
    assert Path("fig.png").read_bytes() != edited


def test_a_subset_is_plotted_without_latex(monkeypatch, capsys):
    monkeypatch.setattr(texmanager.TexManager, "make_dvi", lambda *given: pytest.fail("LaTeX was run"))
    jaxreplica.save(RESULT[["status", "energy"]], "r.csv")
    with rc_context({"text.usetex": True}):
        assert run(["plot", "r.csv", "--out", "r.svg"]) == 0
    assert "energy" in Path("r.svg").read_text("utf-8")
    assert run(["plot", "r.csv", "--field", "entropy"]) == 2
    assert "needs the field entropy" in capsys.readouterr().err


@pytest.mark.parametrize("status", Status)
def test_advice_names_flags_and_nothing_of_python(status):
    advice = in_flags(status.advice)
    assert not re.search(r"Python|\w\(", advice)
    assert len(re.findall("--nodes|--max-iterations", advice)) == status.advice.count("Solver(")


@pytest.fixture
def disk_fills(monkeypatch, tmp_path):
    """Let the sweep give RESULT, after which no file can be written in the folders of the list that this returns."""
    full, replace = [], Path.replace

    def refusing(source, target):
        if source.parent in full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    for name in ("out", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr("jaxreplica.cli.solving.sweep", lambda *given, **named: RESULT)
    return full


@pytest.mark.parametrize("flag", ["--out out/r.nc", "--out out/r.csv", "--plot out/r.png"])
@pytest.mark.parametrize(("full", "kept_in"), [(["out"], "."), (["out", "."], "temporary")])
def test_results_whose_write_fails_are_kept_elsewhere(full, kept_in, flag, disk_fills, tmp_path, capsys):
    disk_fills += [tmp_path / name for name in full]
    assert run(f"sweep gibbs --alpha 1 {flag}".split()) == 2
    out, err = capsys.readouterr()
    kept = Path(re.search(r"cannot write out/r.*No space left.*kept in (.*)", err)[1])
    assert (kept.parent, kept.stat().st_mode & 0o077) == (tmp_path / kept_in, 0)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [kept]
    xr.testing.assert_identical(jaxreplica.load(kept), RESULT)
    assert len(out.splitlines()) == 7


def test_results_that_no_folder_takes_are_printed_whole(disk_fills, tmp_path, capsys):
    disk_fills += [tmp_path / name for name in ("out", ".", "temporary")]
    assert run(["sweep", "gibbs", "--alpha", "1", "--out", "out/r.nc"]) == 2
    out, err = capsys.readouterr()
    assert "on stdout instead" in err
    Path("r.csv").write_text(out)
    xr.testing.assert_identical(jaxreplica.load("r.csv"), RESULT)
