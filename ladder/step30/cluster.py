"""A CTA's place in the cluster that it got, and the CTAs with which it shares each operand.

Ranks run through the two CTAs of a pair, then down the patch, and then across it. A fallback
cluster is a patch of one tile, so the same code serves both.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from common.device import dsl, mbarrier, tcgen05, thread
from common.device.ring import Cursor
from ladder.step00.geometry import PAIR
from ladder.step00.kernel import run_warps
from ladder.step00.pair import PairCta
from ladder.step00.roles import Roles
from ladder.step30.patches import SIDES, low_bits

FIRST_OF_EACH_PAIR = 0x5555
SHARED_RINGS = ("operands", "scales")


def gemm_in_clusters(roles: Roles, args: Any) -> None:
    run_warps(ClusterCta(roles, args))


@dataclass(frozen=True)
class Sharers(dsl.Fixed):
    """The pairs that need one panel. Each loads a slice of it, and multicasts that to all."""

    ctas: dsl.Int32
    """Both CTAs of each, as a mask of ranks."""
    bits: dsl.Int32
    """There are 2 ** bits of them."""
    index: dsl.Int32
    """Which of them this pair is."""

    def start(self, length: int) -> dsl.Int32:
        """Where this pair's slice of that many rows begins."""
        return self.index * (length >> self.bits)


class ClusterCta(PairCta):
    """`rank` is still the place in the pair. `row` and `column` are the pair's in the cluster."""

    def __init__(self, roles: Roles, args: Any) -> None:
        super().__init__(roles, args)
        pair, self.rank = self.rank >> 1, self.rank & 1
        self.leader = PAIR * pair
        self.same_half = FIRST_OF_EACH_PAIR << self.rank
        """The CTAs that hold the same half of their tile's rows as this one."""

        self.is_wide = thread.cluster_size() > PAIR
        row_bits, column_bits = (
            dsl.Int32(dsl.select_(self.is_wide, bits, 0))
            for bits in (args.row_bits, args.column_bits)
        )
        self.row, self.column = low_bits(pair, row_bits), pair >> row_bits

        height = PAIR << row_bits  # The ranks in a column.
        top_row = sum(tcgen05.BOTH_CTAS << column * height for column in range(max(SIDES)))
        my_row = low_bits(top_row << PAIR * self.row, thread.cluster_size())
        my_column = (1 << height) - 1 << self.column * height
        self.a_sharers = Sharers(my_row, column_bits, self.column)
        self.b_sharers = Sharers(my_column, row_bits, self.row)
        self.tell_when_free(my_row | my_column)

    def tell_when_free(self, ctas: dsl.Int32) -> None:
        """Whoever writes into this pair's slots must hear when the pair has used one."""
        for name in SHARED_RINGS:
            setattr(self.rings, name, replace(getattr(self.rings, name), producers=ctas))

    def init_barriers(self) -> None:
        """A loader writes to every pair of its row and its column, so it waits for them all."""
        readers = (1 << self.a_sharers.bits) + (1 << self.b_sharers.bits) - 1
        for name, plan in self.roles.shared.rings.items():
            ring, frees = getattr(self.rings, name), plan.free_arrivals
            for cursor in (Cursor(slot, 0) for slot in range(plan.slots)):
                mbarrier.init(ring.ready(cursor), plan.ready_arrivals)
                mbarrier.init_counted(ring.free(cursor), readers if name in SHARED_RINGS else frees)
        mbarrier.fence_inits()

    def tensor_map(self, name: str) -> dsl.Int64:
        """A map fixes its box, so the host passes one for slices and one for whole stages."""
        slices, whole = getattr(self.args, f"{name}_slices"), getattr(self.args, name)
        return dsl.Int64(dsl.select_(self.is_wide, slices, whole))
