"""Execute notebooks in a real kernel. As a script, it rewrites the committed ones from src/."""

import sys
from pathlib import Path

import jupytext
import nbformat

from ladder.commands.notebooks import execute

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
SOURCES = sorted([*FOLDER.glob("src/[!._]*.py"), *FOLDER.glob("src/[!._]*/[!._]*.py")])


def committed_path(source):
    return FOLDER / source.resolve().relative_to(FOLDER / "src").with_suffix(".ipynb")


def section(source):
    """The folder that a notebook is in, such as "basics". The steps' own are in ""."""
    return committed_path(source).parent.relative_to(FOLDER).name


def read(source):
    notebook = jupytext.read(source)
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}
    }
    for index, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{index}", {}
    return notebook


if __name__ == "__main__":
    for source in map(Path, sys.argv[1:]):
        committed_path(source).parent.mkdir(exist_ok=True)
        notebook = execute(read(source), committed_path(source).parent)
        for cell in notebook.cells:
            if "outputs" in cell:  # Progress bars mean nothing once they have finished.
                cell.outputs = [
                    out
                    for out in cell.outputs
                    if out.get("name") != "stderr" and out.get("data", 1)
                ]
        nbformat.write(notebook, committed_path(source))
        print(f"Wrote {committed_path(source).name}")
