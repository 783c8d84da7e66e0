"""Parts for the other way to write a tail: one stretch of code, with a test before each MMA.

It is shorter than a form for each length. The article's author found such tests slower.
"""

from __future__ import annotations

from collections import defaultdict

from common.device import dsl, tcgen05
from common.device.ring import Cursor
from common.nvfp4.elements import BLOCK
from ladder.step00.geometry import Geometry
from ladder.step02.group import Group, Mma, Stages
from ladder.step07.plan import WholeMmas

GRAIN = 32
"""The length of every tail is a multiple of this, since both sizes of MMA are."""


def optional_mmas(geometry: Geometry, plan: WholeMmas) -> list[tuple[Mma, int]]:
    """Every MMA that some tail has, in order, with a bit set for each length of tail that does."""
    lengths: dict[Mma, int] = defaultdict(int)
    for k in range(BLOCK, 2 * geometry.group_k, BLOCK):
        tail_k = plan.tail_k(geometry, plan(geometry, k))
        for mma in plan.tail(geometry, tail_k):
            lengths[mma] |= 1 << tail_k // GRAIN
    return sorted(lengths.items())


def issue_tail_mma(tail: Group, mma: Mma) -> None:
    """An MMA does only its own waits and releases, because it may be the last."""
    if mma.start == mma.window:
        tail.copy_scales(mma.window)
    tail.multiply(mma)
    tail.operands.release(mma.start, mma.end)
    tail.scales.release(mma.start, mma.end)


@dsl.jit
def finish(stages: Stages, tail_k: dsl.Int32) -> Cursor:
    """Free the stage that the tail stopped in, and move past it, as its loader has done."""
    cursor = stages.first
    for k in range(0, tail_k, stages.stage_k):
        if k + stages.stage_k > tail_k:
            tcgen05.commit(stages.ring.free(cursor))
        cursor = stages.ring.next(cursor)
    return cursor
