"""The Python examples of the manual run and give the numbers that it shows, and its links lead somewhere."""

import ast
import re
from fractions import Fraction
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}
# Blocks marked `py` take long to compile, and so join the others only in the slow run.
ALL = {page.name: re.findall(r"^```py(?:thon)?\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}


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
def test_examples_run(page, dear, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {"__name__": "example"}
    for block in (ALL if dear else EXAMPLES)[page]:
        run(block, page, namespace)
    plt.close("all")
    assert "jaxreplica" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
