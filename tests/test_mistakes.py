"""In a notebook, each kind of mistake takes a few lines, and one of them is the reader's own."""

import re
import runpy

import pytest

pytest.importorskip("jupytext")

import nbformat

from common.messages import Listing
from common.places import Place
from ladder.commands.notebooks import execute

SET_UP = """
import _thread, threading, time
import ladder
from common.device import dsl, mbarrier, memory
from common.progress import progress_bar
from ladder.step07.exercise import check
step = ladder.load("step07")
"""
LOADER = """@dsl.jit
def load_operands(cta, tile, cursor):
    geometry, ring = cta.roles.geometry, cta.rings.operands
    for k in range(0, cta.args.k, 256):
        ring.wait_free(cursor)
        if cta.rank == 0:
            mbarrier.arrive_expecting(ring.ready(cursor), geometry.operand_bytes)
        ready = memory.in_cta(ring.ready(cursor), 0)
        cursor = ring.next(cursor)
    return cursor
"""
INSIDE, OUTSIDE = "check(load_operands)", "step.but(load_operands=load_operands).verify()"
READY = "ready = memory.in_cta(ring.ready(cursor), 0)"

# The cell, what the message must say, and the line of the cell that it must show.
MISTAKES = {
    "a misspelt name": (LOADER.replace(", geometry.", ", geomtry.") + OUTSIDE, "`geometry`?", 7),
    "a misspelt attribute": (LOADER.replace("_bytes", "_byts") + INSIDE, "`operand_bytes`?", 7),
    "a wrong call": (LOADER.replace("(cursor), 0)", "(cursor))") + INSIDE, "'rank'", 8),
    "a wrong signature": (LOADER.replace("tile, cursor", "cursor") + INSIDE, "3 were given", 2),
    "no return": (LOADER.replace("    return cursor\n", "") + OUTSIDE, "`return cursor`", 2),
    "no jit": (LOADER.replace("@dsl.jit", "#") + INSIDE, "needs `@dsl.jit`", 4),
    "an early exit": (LOADER.replace(READY, "break") + OUTSIDE, "break", 8),
    "a missing operand": (LOADER.replace(READY, "dsl.ptx('$x;')") + INSIDE, "no `x=`", 8),
    "misspelt PTX": (LOADER.replace(READY, "dsl.ptx('fenc.sc.cta;')") + INSIDE, "'fenc", 8),
    "a wrong argument": ("step.verify(8, 8, 17)", "ValueError", 1),
    "an interrupt": (
        "step.ptx; threading.Timer(0.5, _thread.interrupt_main).start()\n"
        "step.count(1024, 1024, 4096, races=True)",
        "KeyboardInterrupt",
        2,
    ),
}
OTHERS = {
    "not ours": "def f():\n    1 / 0\nf()",
    "progress": "for _ in progress_bar(range(2), desc='Waiting'): time.sleep(0.01)",
    "listing": "step.sass",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    sources = {"set-up": SET_UP, **{name: case[0] for name, case in MISTAKES.items()}, **OTHERS}
    metadata = {"tags": ["raises-exception"]}
    cells = [nbformat.v4.new_code_cell(source, metadata=metadata) for source in sources.values()]
    execute(nbformat.v4.new_notebook(cells=cells), tmp_path_factory.mktemp("mistakes"))
    return {name: cell.outputs for name, cell in zip(sources, cells, strict=True)}


def text_of(outputs):
    parts = (
        "\n".join(out.get("traceback", ())) or out.get("text") or out.data.get("text/plain", "")
        for out in outputs
    )
    return "\n".join(parts)


@pytest.mark.full
def test_each_mistake_takes_a_few_lines_and_shows_the_readers_own(outputs):
    for name, (cell, says, line) in MISTAKES.items():
        text = text_of(outputs[name])
        print(f"--- {name}\n{text}")
        assert says in text, name
        own = re.escape(cell.splitlines()[line - 1].strip())
        assert re.search(rf"Cell In\[\d+\], line {line}: {own}", text), name
        assert len(text.splitlines()) <= 8, name


@pytest.mark.full
def test_other_errors_progress_and_listings_show_as_they_should(outputs):
    assert "Traceback (most recent call last)" in text_of(outputs["not ours"])
    assert [output.data for output in outputs["progress"]] == [{}]
    assert "UTCOMMA" in (sass := text_of(outputs["listing"]))
    assert "\\n" not in sass


def test_a_part_of_a_listing_is_a_listing_and_is_escaped():
    assert "%r&lt;4&gt;;</pre>" in Listing(".reg %r<4>;\nret;")[:11]._repr_html_()


def test_a_script_is_the_readers_and_the_package_and_libraries_are_not():
    assert Place(__file__, 1).is_readers
    for file in ("ladder/step00/kernel.py", pytest.__file__, runpy.__file__, "<frozen runpy>"):
        assert not Place(file, 1).is_readers
