"""The sidebar, in the order of the map of the notebooks and of the README's table of pages."""

import posixpath
import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

_MAP = "notebooks/README"
_ROW_OR_HEADING = re.compile(r"(?m)^(?:#+ (.*)|\| \[.*?\]\((.*?)\.(?:md|ipynb)\))")


def sections(root: Path, pages: set[str]) -> dict[str, list[str]]:
    """Each page goes under the heading of the first table in which it starts a row.

    A page that no table lists goes with the others of its folder.
    """
    found = {"Start here": [_MAP]}
    unlisted = pages - {"README", _MAP}
    for index in (_MAP, "README"):
        caption = ""
        for heading, link in _ROW_OR_HEADING.findall((root / f"{index}.md").read_text("utf-8")):
            caption = heading or caption
            page = posixpath.normpath(posixpath.join(posixpath.dirname(index), link))
            if page in unlisted:
                unlisted.remove(page)
                found.setdefault(caption, []).append(page)
    for page in sorted(unlisted):
        folder = posixpath.dirname(page)
        beside = [name for name, listed in found.items() if posixpath.dirname(listed[0]) == folder]
        found.setdefault(beside[-1] if beside else "More", []).append(page)
    return found


def _add_toctrees(app: Sphinx, page: str, source: list[str]) -> None:
    if page == app.config.root_doc:
        for caption, pages in sections(Path(app.srcdir), app.env.found_docs).items():
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"]
            source[0] += "\n\n" + "\n".join(lines)


def _write_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_toctrees)
    app.connect("build-finished", _write_index)
