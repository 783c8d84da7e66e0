"""When a later cell redefines something, a kernel or step uses the new one or says it has not."""

import itertools
import linecache

import pytest
import torch

import ladder
from common.runtime import bindings
from common.runtime.bindings import StaleCodeWarning

pytest.importorskip("cutlass")
pytestmark = pytest.mark.filterwarnings("error::common.runtime.bindings.StaleCodeWarning")

CELLS = itertools.count()
IMPORTS = """
import dataclasses, functools, types, numpy as np, torch, ladder
from common.device import dsl, memory, thread
"""
KERNEL = """
@ladder.kernel(threads=32)
def fill(out: torch.Tensor):
    if thread.index() == 0:
        memory.store_global_word(out, {})
"""
JIT_HELPER = """
@dsl.jit
def helper():
    total = dsl.Int32(0)
    for _ in range(thread.index() + {}):
        total += 1
    return total
"""
CLASS = "class Sizes:\n    @property\n    def n(self): return {}\n"

# What the kernel stores, the cell that makes that 2, and the later cell that makes it 3.
CHANGES = {
    "a constant": ("N", "N = 2", "N = 3"),
    "a helper": ("helper()", "def helper(): return 2", "def helper(): return 3"),
    "a jit helper": ("helper()", JIT_HELPER.format(2), JIT_HELPER.format(3)),
    "a jit helper's constant": ("helper()", "N = 2" + JIT_HELPER.format("N"), "N = 3"),
    "a helper's helper": ("f()", "g = lambda: 2\ndef f(): return g()", "g = lambda: 3"),
    "a default": ("f()", "def f(n=2): return n", "def f(n=3): return n"),
    "a partial": ("f()", "f = functools.partial(abs, 2)", "f = functools.partial(abs, 3)"),
    "a closure": ("f()", "make = lambda n: lambda: n\nf = make(2)", "f = make(3)"),
    "an item": ("TABLE['n'][0]", "TABLE = {'n': [2]}", "TABLE['n'][0] = 3"),
    "an array": ("int(TABLE[0])", "TABLE = np.array([2])", "TABLE += 1"),
    "an attribute": ("sizes.n", "sizes = types.SimpleNamespace(n=2)", "sizes.n = 3"),
    "a class": ("Sizes().n", CLASS.format(2), CLASS.format(3)),
    "a class's constant": ("Sizes.n", "class Sizes: n = 2", "Sizes.n = 3"),
}


@pytest.fixture
def cell():
    """Run a cell as IPython does, and return the notebook's names."""
    names = {"__name__": "__main__"}

    def run(source):
        file = f"<cell {next(CELLS)}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)
        return names

    run(IMPORTS)
    return run


def stored(kernel):
    kernel(out := torch.zeros(1, dtype=torch.int32))
    return out.item()


@pytest.mark.parametrize(("value", "first", "later"), CHANGES.values(), ids=CHANGES)
def test_a_kernel_uses_the_new_one(value, first, later, cell):
    cell(first)
    kernel = cell(KERNEL.format(value))["fill"]
    assert stored(kernel) == 2
    cell(later)
    assert stored(kernel) == 3


def test_nothing_is_compiled_again_for_names_that_it_does_not_use(cell):
    kernel = cell("N, index = 2, 0" + KERNEL.format("N"))["fill"]
    build = kernel.build()
    cell("N, index, out = 2, 1, 1")
    assert kernel.build() is build


def test_a_decorator_says_that_it_has_the_old_value(cell):
    kernel = cell("THREADS = 32" + KERNEL.format(2).replace("=32", "=THREADS"))["fill"]
    cell("THREADS = 64")
    with pytest.warns(StaleCodeWarning, match="old value of `THREADS`"):
        assert stored(kernel) == 2


ROLE = """
base = ladder.load(4)
def store(cta, row, column, pairs):
    base.roles.store(cta, row, column + {}, pairs)
"""


def test_a_step_is_verified_and_rehearsed_with_the_new_constant(cell, monkeypatch):
    monkeypatch.setattr(type(ladder.load(4).roles), "default_shape", (8, 32, 16))
    step = cell("SHIFT = 0" + ROLE.format("SHIFT") + "step = base.but(store=store)")["step"]
    step.rehearse()
    cell("SHIFT = 16")
    for check in (step.rehearse, step.verify):
        with pytest.raises(ladder.VerificationError):
            check()
    cell(ROLE.format(0))
    with pytest.warns(StaleCodeWarning, match="`store` has been defined again"):
        step.build()


def test_a_step_of_a_launch_follows_a_kernel_that_is_defined_again(cell):
    launch = "def launch(a, b, c): fill(c)\nstep = ladder.as_step(launch)"
    step = cell(KERNEL.format(12345) + launch)["step"]
    assert "12345" in step.ptx
    cell(KERNEL.format(54321))
    assert "54321" in step.ptx


def test_our_own_steps_have_no_bindings_to_check(step):
    assert bindings.of(step) == ()
