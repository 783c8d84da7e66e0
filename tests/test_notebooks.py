"""The notebooks run, match their sources, and their exercises can be solved."""

import importlib
import re
import runpy

import pytest

from common.paths import ROOT

pytest.importorskip("jupytext")

import jupytext
import nbformat

from tests.notebooks import FOLDER, SOURCES, committed_path, execute

each_notebook = pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@each_notebook
def test_the_committed_notebook_is_its_source_with_outputs(source):
    path = committed_path(source)
    committed = nbformat.read(path, as_version=4)
    written = [cell.source for cell in jupytext.read(source).cells]
    assert [cell.source for cell in committed.cells] == written, "run `make notebooks`"
    assert any("image/png" in output.get("data", {}) for output in outputs(committed))
    assert path.stat().st_size < 500_000
    assert str(ROOT) not in path.read_text(encoding="utf-8")
    for link in re.findall(r"\]\(([^):#]+)\)", "\n".join(written)):
        assert (path.parent / link).exists()


@pytest.mark.full
@each_notebook
def test_runs_in_a_real_kernel_and_its_starter_does_not_pass(source):
    texts = [output.get("data", {}).get("text/plain", "") for output in outputs(execute(source))]
    if source.stem[:2].isdigit():
        assert any("bit-equal to the reference" in text for text in texts)
        # The checker got as far as judging the starter, rather than tripping over it.
        assert texts[-1].startswith("✗ Not yet")
        assert "Error" not in texts[-1]
    else:
        assert any(text.startswith("<Picture") for text in texts)


def test_every_step_has_a_notebook(step):
    assert len(list(FOLDER.glob(f"{step.name[-2:]}_*.ipynb"))) == 1


@pytest.mark.full
def test_the_solution_passes(step):
    solution = runpy.run_path(str(FOLDER / "solutions" / f"{step.name[-2:]}.py"))["solution"]
    verdict = importlib.import_module(f"ladder.{step.name}.exercise").check(solution)
    assert verdict.passed, verdict
