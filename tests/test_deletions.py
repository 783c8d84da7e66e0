"""Each wait, fence and barrier of each solution is deleted in turn, and the checker must object.

A solution is compiled once, with each instruction marked with the solution's lines that led to it.
These statements emit nothing but their instructions, so cutting those out of the PTX deletes them.
"""

import ast
import functools
import importlib
import inspect
import re
import runpy

import pytest

import ladder
from common.paths import ROOT
from common.runtime import bindings, cache
from ladder import basics
from tests.test_basics import PUZZLES

SOLUTIONS = ROOT / "notebooks/solutions"
ORDERING = re.compile(r"wait|fence|sync|meet")

# By solution, statement and its number among its kind: why the kernel is right without it.
NOT_NEEDED = {
    "26 meet_cluster 1": "The producers wait at that barrier until each consumer comes or exits.",
    "basics/10 sync_warp 1": "The cluster's barrier, which is not `.aligned`, gathers the lanes.",
    "basics/10 sync_warp 2": "`tcgen05.ld.sync` itself waits for the whole warp.",
}


def statements():
    for path in sorted(SOLUTIONS.rglob("*.py")):
        name, seen = path.relative_to(SOLUTIONS).with_suffix("").as_posix(), []
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        calls = [n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)]
        for node in sorted(calls, key=lambda node: node.lineno):
            if ORDERING.search(called := ast.unparse(node.value.func).rpartition(".")[2]):
                seen.append(called)
                yield f"{name} {called} {seen.count(called)}", name, node.lineno


STATEMENTS = [*statements()]


@functools.cache
def solution(name):
    return runpy.run_path(str(SOLUTIONS / f"{name}.py"))["solution"]


def checker(name):
    if name.startswith("basics/"):
        return getattr(basics, f"check_{PUZZLES[name[-2:]]}")
    return importlib.import_module(f"ladder.step{name}.exercise").check


@pytest.fixture(scope="module")
def marked():
    """Compile with the marks, and each solution's kernel only once."""
    llvm = pytest.importorskip("cutlass._mlir.dialects.llvm")
    emit, compile_kernel, builds = llvm.inline_asm, cache._compile, {}

    def emit_marked(result, operands, text, *args, **keywords):
        frame, lines = inspect.currentframe(), []
        while frame := frame.f_back:
            lines += [frame.f_lineno] * frame.f_code.co_filename.startswith(str(SOLUTIONS))
        if lines:
            text = f"/*from {' '.join(map(str, lines))} */ {text} /*end*/"
        return emit(result, operands, text, *args, **keywords)

    def compile_once(kernel, target):
        if not (key := bindings.of((kernel.body, kernel.constants))):
            return compile_kernel(kernel, target)
        if key not in builds:
            builds[key] = compile_kernel(kernel, target)
        return builds[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "inline_asm", emit_marked)
        patch.setattr(cache, "_compile", compile_once)
        patch.setattr(ladder, "compare", None)  # A verdict's speed is beside the point.
        yield


@pytest.mark.full
@pytest.mark.parametrize(("label", "name", "line"), STATEMENTS, ids=[s[0] for s in STATEMENTS])
def test_a_solution_needs_each_wait_fence_and_barrier(label, name, line, marked, monkeypatch):
    whole, cuts = cache.ptx_of, []

    def without_it(kernel, target):
        marks = rf"/\*from [\d ]*\b{line} [\d ]*\*/.*?/\*end\*/"
        ptx, count = re.subn(marks, "", whole(kernel, target))
        cuts.append(count)
        return ptx

    monkeypatch.setattr(cache, "ptx_of", without_it)
    verdict = checker(name)(solution(name))
    assert any(cuts), verdict
    if label in NOT_NEEDED:
        assert verdict.passed, verdict
    else:
        assert not verdict.passed
        causes = "KernelFault|the emulator stopped|The result is right, but|does not call"
        assert re.search(causes, verdict.explanation)


def test_each_excuse_is_for_a_statement_that_is_there():
    assert NOT_NEEDED.keys() <= {label for label, _, _ in STATEMENTS}
