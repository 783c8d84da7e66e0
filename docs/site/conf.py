"""Sphinx's settings for `make site`. The sources are the repository's own pages and notebooks."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from repository import github_address

project = html_title = "nvfp4-ladder"
author = "the nvfp4-ladder developers"
extensions = ["myst_nb", "sphinx_copybutton", "navigation", "links", "alt_text"]

root_doc = "README"
include_patterns = ["*.md", "data/*.md", "docs/*.md", "docs/*.ipynb"]
include_patterns += ["notebooks/*.md", "notebooks/*.ipynb", "notebooks/*/*.ipynb"]
exclude_patterns = [".*", "**/.*", "build", "results", "site"]

nb_execution_mode = "off"
nb_render_markdown_format = "myst"  # Plain CommonMark has no tables.
myst_all_links_external = True  # links.py resolves them, by GitHub's rules.
smartquotes = False
highlight_language = "none"
suppress_warnings = ["misc.highlighting_failure"]  # Pygments' PTX lexer predates tcgen05.

html_theme = "sphinx_book_theme"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False
html_context = {"default_mode": "auto"}
html_theme_options = {
    "navbar_persistent": [],  # Its second menu button would take the first one's clicks on a phone.
    "show_prev_next": False,  # Each notebook ends with its own way on.
    "use_download_button": False,
    "use_fullscreen_button": False,
    "repository_url": github_address(),
    "use_repository_button": bool(github_address()),
}
