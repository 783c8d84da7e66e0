"""In step13 the MMA warps neither issue a store nor wait for one."""

import pytest

from common.limits.sass import loops
from ladder import KernelFault, step12
from ladder.step10 import sass
from ladder.step13 import STEP
from ladder.testing import count_sass


def holds(step):
    """The warps that multiply send nothing to C."""
    multiplying = (loop for loop in loops(step.build()) if loop.mmas)
    return not any(each.name == "UTMASTG" for loop in multiplying for each in loop.instructions)


def test_the_stores_and_their_waits_have_left_the_mma_warps():
    before, after = sass.mma_warps(step12.STEP.sass), sass.mma_warps(STEP.sass)
    assert (sass.total(before, "UTMASTG"), sass.total(before, "DEPBAR")) == (4, 5)
    assert (sass.total(after, "UTMASTG"), sass.total(after, "DEPBAR")) == (0, 0)
    assert sass.total(after, "OMMA") == count_sass(STEP, "OMMA")
    assert count_sass(STEP, "UTMASTG") == 4


def test_the_mma_warps_only_arrive_at_the_second_barrier():
    opcodes = sass.mma_warps(STEP.sass)
    assert (sass.total(opcodes, "BAR.SYNC"), sass.total(opcodes, "BAR.ARV")) == (4, 4)


def test_only_the_store_warp_stalls_on_a_store():
    trace = STEP.count(128, 256, 128, sm_count=1, trace=True).trace
    woken = {span.unit for span in trace if span.site.opcode.startswith("cp.async.bulk.wait")}
    assert woken == {"warp 9"}


def test_a_buffer_freed_one_store_too_soon_is_a_race():
    hasty = STEP.with_ptx(STEP.ptx.replace("wait_group.read 2", "wait_group.read 3"))
    with pytest.raises(KernelFault, match="race"):
        hasty.verify(128, 256, 128, on="emulator")
