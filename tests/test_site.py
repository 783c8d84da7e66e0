"""The site finds its own pages and its own address. `make site` tests the rest, by building it."""

import runpy

import pytest

from common.paths import ROOT

SITE = ROOT / "docs/site"
OURS = "https://github.com/someone/my.ladder"


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("git@github.com:someone/my.ladder.git", OURS),
        ("https://user:secret@github.com/someone/my.ladder/", OURS),
        ("/srv/git/ladder.git", ""),
    ],
)
def test_the_address_is_the_remotes_without_its_credentials(remote, address, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "remote.origin.url", "VALUE_0": remote}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert runpy.run_path(SITE / "repository.py")["github_address"]() == address


def test_the_sidebar_follows_the_tables_and_takes_in_pages_that_they_leave_out(tmp_path):
    pytest.importorskip("sphinx")
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "README.md").write_text("## Manual\n| [Z](docs/z.md) | and [A](docs/a.md) |\n")
    (tmp_path / "notebooks/README.md").write_text(
        "### Ladder\n| [2](2.ipynb) |\n| [1](1.ipynb) |\n"
    )
    pages = {"README", "docs/a", "docs/z"} | {f"notebooks/{n}" for n in ("README", 1, 2, "new/1")}
    assert runpy.run_path(SITE / "navigation.py")["sections"](tmp_path, pages) == {
        "Start here": ["notebooks/README"],
        "Ladder": ["notebooks/2", "notebooks/1"],
        "Manual": ["docs/z", "docs/a"],
        "More": ["notebooks/new/1"],
    }
