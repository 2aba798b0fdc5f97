"""A MkDocs hook that orders the manual's pages as the README's table does."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig


def on_config(config: MkDocsConfig) -> None:
    """Fill in the navigation. A page that the README does not list comes last."""
    folder = Path(config.docs_dir)
    listed = re.findall(r"^\| \[.*?\]\(docs/([^)#]+\.md)\)", (folder.parent / "README.md").read_text("utf-8"), re.M)
    config.nav = list(dict.fromkeys(["index.md", *listed, *sorted(page.name for page in folder.glob("*.md"))]))
