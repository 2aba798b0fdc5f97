"""What becomes of results, and of other people's files, when a command writes."""

import io
import re
from pathlib import Path

import pytest
from matplotlib import rc_context, texmanager
from PIL import Image, PngImagePlugin

import jaxreplica
from jaxreplica import Status
from jaxreplica.cli import run
from jaxreplica.cli.solver_flags import in_flags

RESULT = jaxreplica.load(Path(__file__).parents[1] / "storage/samples/format-1.nc")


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
