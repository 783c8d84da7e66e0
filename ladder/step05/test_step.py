"""Both hints reach the PTX and the SASS, and nothing else changes."""

from ladder.step05 import STEP
from ladder.testing import count_sass, sass_opcodes


def holds(step):
    """C bypasses the L1, and is the first to leave the L2."""
    return count_sass(step, "STG.E.NA.EFL2") > 0


def test_every_store_in_the_ptx_has_both_hints():
    hinted = STEP.ptx.count("st.global.L1::no_allocate.L2::evict_first.v8.b32")
    assert hinted == STEP.ptx.count("st.global") == 16


def test_the_sass_differs_only_in_its_stores():
    before, after = sass_opcodes(STEP.parent), sass_opcodes(STEP)
    assert after - before == {"STG.E.NA.EFL2.256": 16}
    assert before - after == {"STG.E.ENL2.256": 16}
