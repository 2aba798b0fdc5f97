"""The Python examples of the manual run and give the numbers that it shows, and its links lead somewhere."""

import ast
import json
import re
from fractions import Fraction
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxreplica
from jaxreplica import numerics

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def cells_of(notebook):
    return json.loads(notebook.read_text("utf-8"))["cells"]


def text_of(path):
    """A page's Markdown. A notebook's code cells become its Python blocks."""
    if path.suffix == ".md":
        return path.read_text("utf-8")
    forms = {"markdown": "{}", "code": "```python\n{}\n```"}
    return "\n\n".join(forms[cell["cell_type"]].format("".join(cell["source"])) for cell in cells_of(path))


PATHS = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md")), *sorted(DOCS.glob("notebooks/*.ipynb"))]
PAGES = {path.relative_to(ROOT).as_posix().removeprefix("docs/"): path for path in PATHS}
EXAMPLES = {page: re.findall(r"^```python\n(.*?)^```", text_of(path), re.M | re.S) for page, path in PAGES.items()}
# Blocks marked `py` take long to compile, and so join the others only in the slow run.
ALL = {page: re.findall(r"^```py(?:thon)?\n(.*?)^```", text_of(path), re.M | re.S) for page, path in PAGES.items()}

NUMBER = r"-?\d+(?:\.\d+|/\d+)?"
SHOWN = re.compile(rf"  # ({NUMBER}(?:, {NUMBER})*)(?:$| [a-z]+ [a-z ]+$)")


def run(block, page, namespace):
    """A line that is an expression, with a comment that is a list of numbers, must have those values to its digits."""
    lines = block.splitlines()
    for statement in ast.parse(block).body:
        if not (isinstance(statement, ast.Expr) and (shown := SHOWN.search(lines[statement.end_lineno - 1]))):
            exec(compile(ast.Module([statement], []), page, "exec"), namespace)
            continue
        value = eval(compile(ast.Expression(statement.value), page, "eval"), namespace | {"print": lambda *each: each})
        for found, text in zip(np.ravel(value), shown[1].split(", "), strict=True):
            digits = len(text.partition(".")[2]) or 7
            assert found == pytest.approx(float(Fraction(text)), abs=0.51 * 10**-digits), lines[
                statement.end_lineno - 1
            ]


def test_a_wrong_number_in_a_comment_is_caught():
    run("print(1 / 3, 2)  # 0.333, 2", "page", {})
    with pytest.raises(AssertionError):
        run("print(1 / 3)  # 0.334", "page", {})


@pytest.mark.parametrize(
    ("page", "dear"),
    [pytest.param(page, False, id=page) for page, blocks in EXAMPLES.items() if blocks]
    + [pytest.param(page, True, marks=pytest.mark.slow) for page, blocks in ALL.items() if blocks != EXAMPLES[page]],
)
def test_examples_run(page, dear, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {"__name__": "example"}
    for block in (ALL if dear else EXAMPLES)[page]:
        run(block, page, namespace)
    plt.close("all")
    assert "jaxreplica" in namespace
    if page.endswith(".ipynb"):
        outputs = [output for cell in cells_of(PAGES[page]) for output in cell.get("outputs", [])]
        assert capsys.readouterr().out == "".join(
            "".join(one["text"]) for one in outputs if one.get("name") == "stdout"
        )


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", text_of(PAGES[page]))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_each_public_name_is_on_one_api_page():
    shown = [name for path in DOCS.glob("api/*.md") for name in re.findall(r"^::: (\S+)", text_of(path), re.M)]
    public = {f"{module.__name__}.{name}" for module in (jaxreplica, numerics) for name in module.__all__}
    assert public - set(shown) == set()
    assert len(shown) == len(set(shown))
