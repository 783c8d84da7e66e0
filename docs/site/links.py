"""Links as GitHub reads them. Source that a page links to, such as a solution, gets a page too.

Those pages stay out of the search, which would give the exercises away.
"""

import html
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from docutils import nodes
from repository import github_address
from sphinx.application import Sphinx
from sphinx.util import logging

_LANGUAGES = {".py": "python", ".cu": "cuda", ".toml": "toml", ".json": "json"}
_HOSTED = "docs/colab"
_linked_source: set[str] = set()


def _resolve(app: Sphinx, tree: nodes.document, page: str) -> None:
    for link in tree.findall(nodes.reference):
        address = urlsplit(link.get("refuri", ""))
        if address.scheme or link.get("internal") or not address.path:
            continue
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(address.path)))
        target = posixpath.splitext(path)[0]
        if not (app.srcdir / path).is_file():
            logging.getLogger(__name__).warning(f"there is no file {path}", location=link)
            continue
        if target == _HOSTED and github_address():
            colab = github_address().replace("github.com", "colab.research.google.com/github")
            link["refuri"] = f"{colab}/blob/main/{path}"
            continue
        if target not in app.env.found_docs:
            _linked_source.add(target := path)
        fragment = f"#{address.fragment}" if address.fragment else ""
        link["refuri"] = app.builder.get_relative_uri(page, target) + fragment
        link["internal"] = True


def _name_headings(app: Sphinx, tree: nodes.document) -> None:
    """Give each heading the name that GitHub gives it too, where Sphinx's differs."""
    for section in tree.findall(nodes.section):
        name = re.sub(r"[^\w -]", "", section[0].astext().lower()).replace(" ", "-")
        if name not in section["ids"]:
            section["ids"].append(name)


def _source_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    for path in sorted(_linked_source):
        text = (app.srcdir / path).read_text("utf-8")
        code = app.builder.highlighter.highlight_block(
            text, _LANGUAGES.get(Path(path).suffix, "none")
        )
        title = html.escape(path)
        yield path, {"title": title, "body": f"<h1>{title}</h1>{code}"}, "page.html"


def _fill_in_address(app: Sphinx, page: str, source: list[str]) -> None:
    if address := github_address():
        source[0] = re.sub(r"git clone ADDRESS (.*?) *#.*", rf"git clone {address} \1", source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _fill_in_address)
    app.connect("doctree-read", _name_headings)
    app.connect("doctree-resolved", _resolve)
    app.connect("html-collect-pages", _source_pages)
