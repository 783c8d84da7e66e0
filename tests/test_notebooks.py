"""The notebooks run, match their sources, and their exercises can be solved."""

import importlib
import re
import runpy

import pytest

from common.paths import ROOT

pytest.importorskip("jupytext")

import jupytext
import nbformat
from nbclient.exceptions import CellExecutionError

from common.runtime.gpu import current_gpu
from ladder.commands.notebooks import execute
from tests.notebooks import FOLDER, SOURCES, committed_path, read, section

NEEDS_THE_COMPILER = r"(?m)^#+ .*Exercise|needs\s+the\s+compiler"

each_notebook = pytest.mark.parametrize(
    "source", SOURCES, ids=lambda source: f"{section(source)}/{source.stem}".lstrip("/")
)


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


def as_on_a_mac(notebook):
    """Take the compiler away until the exercise, or until the text says that it is needed."""
    cells, code = notebook.cells, nbformat.v4.new_code_cell
    prose = {i: cell.source for i, cell in enumerate(cells) if cell.cell_type == "markdown"}
    needed = (i for i, text in prose.items() if re.search(NEEDS_THE_COMPILER, text))
    cells.insert(next(needed, len(cells)), code("no_compiler.restore()"))
    start = f"import sys; sys.path.append({str(ROOT)!r}); from tests import no_compiler"
    cells.insert(0, code(f"{start}; no_compiler.remove(teacher=True)"))
    return notebook


def run_offline(source, tmp_path):
    notebook = read(source)
    # With a GPU the notebooks use it, which takes cuda-python. The basics are all exercise.
    if not current_gpu() and section(source) != "basics":
        notebook = as_on_a_mac(notebook)
    folder = committed_path(source).parent
    return execute(notebook, folder, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))


@pytest.mark.full
@each_notebook
def test_runs_to_its_exercise_with_no_compiler_and_its_starter_does_not_pass(source, tmp_path):
    notebook = run_offline(source, tmp_path)
    texts = [output.get("data", {}).get("text/plain", "") for output in outputs(notebook)]
    verdicts = [text for text in texts if text.startswith(("✓ Solved", "✗ Not yet"))]
    if not section(source):
        assert any("bit-equal to the reference" in text for text in texts)
    if section(source) in ("", "basics"):
        # The checker got as far as judging the starter, rather than tripping over it.
        assert verdicts[-1].startswith("✗ Not yet")
        assert "Error" not in verdicts[-1]
    else:
        assert any(text.startswith("<Picture") for text in texts)


@pytest.mark.full
@pytest.mark.parametrize(
    "needs",
    [
        "step.but(store=lambda *args: None).ptx",
        "step.with_ptx(step.ptx).sass",
        "import cuda.bindings",
    ],
)
def test_a_notebook_that_needs_the_compiler_early_would_be_caught(needs, tmp_path):
    cell = nbformat.v4.new_code_cell(f"import ladder; step = ladder.load(0); {needs}")
    with pytest.raises(CellExecutionError, match=r"building it needs nvidia|'cuda"):
        execute(as_on_a_mac(nbformat.v4.new_notebook(cells=[cell])), tmp_path)


def test_every_step_has_a_notebook(step):
    assert len(list(FOLDER.glob(f"{step.name[-2:]}_*.ipynb"))) == 1


@pytest.mark.full
def test_the_solution_passes(step):
    solution = runpy.run_path(str(FOLDER / "solutions" / f"{step.name[-2:]}.py"))["solution"]
    verdict = importlib.import_module(f"ladder.{step.name}.exercise").check(solution)
    print(verdict)
    assert verdict.passed, verdict
    assert "could not be judged" not in verdict.explanation
