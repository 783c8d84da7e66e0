"""Every link works both on GitHub and in the JupyterLab that `make lab` starts."""

import functools
import itertools
import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from traitlets.config.loader import PyFileConfigLoader

from common.paths import ROOT

CONFIG = re.search(r"jupyter lab --config (\S+)", (ROOT / "Makefile").read_text(encoding="utf-8"))[
    1
]
LAB = PyFileConfigLoader(str(ROOT / CONFIG)).load_config()
SERVED = Path(LAB.ServerApp.root_dir)
MAP = ROOT / "notebooks/README.md"
NOTEBOOKS = sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("notebooks/[!.]*/*.ipynb")])
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md")])


def each(paths):
    return pytest.mark.parametrize("page", paths, ids=lambda path: str(path.relative_to(ROOT)))


@functools.cache
def texts(page):
    """A page's Markdown, or a notebook's, cell by cell and with that of its outputs."""
    if page.suffix != ".ipynb":
        return [page.read_text(encoding="utf-8")]
    found = []
    for cell in json.loads(page.read_text(encoding="utf-8"))["cells"]:
        found += [cell["source"]] if cell["cell_type"] == "markdown" else []
        found += [out.get("data", {}).get("text/markdown", "") for out in cell.get("outputs", [])]
    return ["".join(lines) for lines in found]


def links(page, text):
    """The file and the fragment of each link and picture that stays within the checkout."""
    for address in re.findall(r'(?:href|src)="(.*?)"', MarkdownIt().enable("table").render(text)):
        if not (parts := urlsplit(address)).scheme:
            yield (page.parent / unquote(parts.path or page.name)).resolve(), parts.fragment


def all_links(page):
    return [link for text in texts(page) for link in links(page, text)]


def ids(page):
    """GitHub names a heading in lower case, and JupyterLab as it is. An `id` serves both."""
    return set(re.findall(r'<a id="(.*?)">', "\n".join(texts(page))))


def headings_on_github(page):
    titles = re.findall(r"(?m)^#+ (.*)$", "\n".join(texts(page)))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_lab_opens_on_the_rendered_map():
    assert SERVED / LAB.LabApp.default_url.removeprefix("/lab/tree/") == MAP
    settings = json.loads(Path(LAB.LabApp.app_settings_dir, "overrides.json").read_bytes())
    viewers = settings["@jupyterlab/docmanager-extension:plugin"]["defaultViewers"]
    assert viewers["markdown"] == "Markdown Preview"


@each([*PAGES, *NOTEBOOKS])
def test_every_link_leads_to_something_that_the_lab_serves(page):
    for target, fragment in all_links(page):
        assert target.exists(), target
        hidden = [part for part in target.relative_to(SERVED).parts if part.startswith(".")]
        assert not hidden, f"JupyterLab does not serve {target}"
        if fragment and target in (page, MAP):
            assert fragment in ids(target), f'put <a id="{fragment}"></a> in {target.name}'
        elif fragment:  # With no `id`, JupyterLab still opens the page, at its top.
            assert fragment in ids(target) | headings_on_github(target)


@each(NOTEBOOKS)
def test_a_notebook_is_on_the_map_and_ends_with_the_way_on_and_back(page):
    assert page in {target for target, _ in all_links(MAP)}
    ways = {target for target, _ in links(page, texts(page)[-1])}
    assert MAP in ways
    assert ways & set(NOTEBOOKS) - {page}


def test_links_alone_lead_from_the_basics_to_the_end_of_the_gb300_ladder():
    route = [*sorted(ROOT.glob("notebooks/basics/*.ipynb")), *sorted(MAP.parent.glob("0*.ipynb"))]
    for page, following in itertools.pairwise(route):
        assert following in {target for target, _ in links(page, texts(page)[-1])}
