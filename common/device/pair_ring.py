"""The ring of a kernel whose tensor cores work as a pair of CTAs."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, mbarrier, tcgen05
from common.device.ring import Cursor, Ring


@dataclass(frozen=True)
class PairRing(Ring):
    """Its waits sleep, since the GB300 article's author found spinning slower."""

    producers: dsl.Int32 = tcgen05.BOTH_CTAS
    """The CTAs that write this pair's slots, as a mask of ranks in the cluster."""

    def wait_ready(self, cursor: Cursor) -> None:
        mbarrier.wait_asleep(self.ready(cursor), cursor.parity)

    def wait_free(self, cursor: Cursor) -> None:
        mbarrier.wait_asleep(self.free(cursor), cursor.parity ^ 1)

    def wait_all_free(self, cursor: Cursor) -> None:
        """Wait until the slot before `cursor` has been used, and with it every earlier one."""
        wraps = cursor.slot == 0
        slot = dsl.Int32(dsl.select_(wraps, self.slots - 1, cursor.slot - 1))
        last = Cursor(slot, cursor.parity ^ dsl.Int32(wraps))
        mbarrier.wait_asleep(self.free(last), last.parity)
