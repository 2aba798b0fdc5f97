"""The Python examples of the manual run, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}
# Blocks marked `py` take long to compile, and so join the others only in the slow run.
ALL = {page.name: re.findall(r"^```py(?:thon)?\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}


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
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")
    assert "jaxreplica" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
