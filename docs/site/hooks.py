"""MkDocs hooks. A notebook becomes a page, and so does each file outside `docs/` that a page links to."""

import json
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def _cell(cell: dict) -> str:
    source = "".join(cell["source"])
    if cell["cell_type"] != "code":
        return source
    parts = [f"```python\n{source}\n```"]
    for output in cell["outputs"]:
        data = output.get("data") or {"text/plain": output["text"]}
        if "image/png" in data:
            parts.append(f'<img alt="The figure of this cell" src="data:image/png;base64,{data["image/png"].strip()}">')
        else:
            parts.append(f"```{{.text .output}}\n{''.join(data['text/plain']).rstrip()}\n```")
    return "\n\n".join(parts)


def _markdown(path: Path, name: str) -> str:
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        return "\n\n".join([*map(_cell, json.loads(text)["cells"]), f"[Download this notebook]({path.name})"])
    if path.suffix == ".md":
        return text
    return (
        f"---\nsearch: {{exclude: true}}\nhide: [navigation, toc]\n---\n# `{name}`\n\n````{path.suffix[1:]}\n{text}````"
    )


def _page_of(name: str) -> str:
    """From a path in the repository to one in the site."""
    return name.removeprefix("docs/") if name.startswith("docs/") else f"source/{name.removesuffix('.md')}.md"


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add those pages, and point the links at them. In the repository the same links lead to the files themselves."""
    root = Path(config.docs_dir).parent
    names = [f"docs/{file.src_uri}" for file in files if file.src_uri.endswith((".md", ".ipynb"))]
    for name in names:  # which grows

        def redirected(link: re.Match, name: str = name) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link[0]))
            if not target.startswith("docs/") and target not in names:
                names.append(target)
            shown = _page_of(target) if target == name else _page_of(target).replace(".ipynb", ".md")
            return posixpath.relpath(shown, posixpath.dirname(_page_of(name)) or ".")

        text, page = _markdown(root / name, name), _page_of(name).replace(".ipynb", ".md")
        text = _LINK.sub(redirected, text) if name.endswith((".md", ".ipynb")) else text
        if (own := files.get_file_from_path(page)) is not None:
            own.content_string = text
        else:
            files.append(File.generated(config, page, content=text, inclusion=InclusionLevel.NOT_IN_NAV))
