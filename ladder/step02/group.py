"""A stretch of K in which MMAs, operand stages and scale stages need not line up.

Every `k` here counts from the start of the group and is known while compiling, so none of this
arithmetic reaches the GPU. Only the slots and their parities are run-time values.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from common.device import dsl, tcgen05
from common.device.ring import Cursor, PairRing
from common.sizes import round_up
from ladder.step00.kernel import copy_scales, describe_operands, issue_mma, wait_for_accumulator
from ladder.step00.roles import PairCta


class Mma(NamedTuple):
    """One MMA covers K from `start` to `end`."""

    start: int
    end: int
    window: int
    """Where along K the scales that are in TMEM for it begin."""


def even_mmas(length: int, mma_k: int, scale_k: int) -> list[Mma]:
    """MMAs of one size, each with its whole stage of scales in TMEM."""
    return [Mma(k, k + mma_k, k - k % scale_k) for k in range(0, length, mma_k)]


@dataclass(frozen=True)
class Stages(dsl.Fixed):
    """A ring, addressed by K."""

    ring: PairRing
    first: Cursor
    stage_k: int

    def at(self, k: int) -> Cursor:
        cursor = self.first
        for _ in range(k // self.stage_k):
            cursor = self.ring.next(cursor)
        return cursor

    def after(self, end: int) -> Cursor:
        """Where the loader goes on, if this stretch stops at `end`."""
        return self.at(round_up(end, self.stage_k))

    def wait_for(self, start: int, end: int) -> None:
        """Wait for each stage that begins in this stretch."""
        for k in range(start, end):
            if k % self.stage_k == 0:
                self.ring.wait_ready(self.at(k))
                tcgen05.fence_after_wait()

    def release(self, start: int, end: int) -> None:
        """Free each stage that ends in this stretch, once the work issued so far is done."""
        for k in range(start, end):
            if (k + 1) % self.stage_k == 0:
                tcgen05.commit(self.ring.free(self.at(k)), self.ring.producers)


class Group(dsl.Fixed):
    def __init__(
        self,
        cta: PairCta,
        d: dsl.Int32,
        scale_tmem: dsl.Int32,
        operands: Cursor,
        scales: Cursor,
        accumulate: dsl.Boolean,
        accumulator: Cursor,
    ) -> None:
        """Without `accumulate`, the first MMA waits for the accumulator and overwrites it."""
        self.cta, self.d, self.scale_tmem, self.accumulate = cta, d, scale_tmem, accumulate
        self.accumulator = accumulator
        self.operands = Stages(cta.rings.operands, operands, cta.roles.geometry.operand_k)
        self.scales = Stages(cta.rings.scales, scales, cta.roles.geometry.scale_k)

    def copy_scales(self, window: int) -> None:
        """Fill TMEM's columns of scales with the stage that starts at this point along K."""
        self.scales.wait_for(window, window + self.scales.stage_k)
        copy_scales(self.cta, self.scales.at(window).slot, self.scale_tmem)

    def multiply(self, mma: Mma) -> None:
        self.operands.wait_for(mma.start, mma.end)
        if mma.start == 0:
            wait_for_accumulator(self.cta, self.accumulator, needed=dsl.not_(self.accumulate))
        first, last = self.operands.at(mma.start).slot, self.operands.at(mma.end - 1).slot
        offset, k = mma.start % self.operands.stage_k, mma.end - mma.start
        # The slot after the ring's last is its first, so the rest of a row is at no fixed
        # distance: the descriptor gives its address. Where nothing is left over, that is unused.
        a, b = describe_operands(self.cta, first, offset, k, rest=last)
        accumulate = mma.start > 0 or self.accumulate
        issue_mma(self.cta, self.d, a, b, self.scale_tmem, mma.start - mma.window, accumulate, k)
