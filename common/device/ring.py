"""A ring of slots between a producer and a consumer, with two mbarriers a slot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from common.device import dsl, mbarrier, tcgen05


class Cursor(NamedTuple):
    """One side's place in a ring: the slot, and the parity of the lap.

    It is immutable, so a role must return the cursor that it has advanced. The DSL carries only
    assigned names round a run-time loop, and would silently lose a change made in place.
    """

    slot: dsl.Int32
    parity: dsl.Int32

    @staticmethod
    def start() -> Cursor:
        return Cursor(dsl.Int32(0), dsl.Int32(0))


@dataclass(frozen=True)
class Ring(dsl.Fixed):
    """A slot's `ready` barrier says that it is filled, and its `free` barrier that it is used."""

    address: dsl.Int32
    slots: int

    def ready(self, cursor: Cursor) -> dsl.Int32:
        return self.address + cursor.slot * mbarrier.BYTES

    def free(self, cursor: Cursor) -> dsl.Int32:
        return self.ready(cursor) + self.slots * mbarrier.BYTES

    def wait_ready(self, cursor: Cursor) -> None:
        mbarrier.wait(self.ready(cursor), cursor.parity)

    def wait_free(self, cursor: Cursor) -> None:
        """Wait for the lap before to be consumed. On the first lap this passes at once."""
        mbarrier.wait(self.free(cursor), cursor.parity ^ 1)

    def next(self, cursor: Cursor) -> Cursor:
        wraps = cursor.slot == self.slots - 1
        slot = dsl.Int32(dsl.select_(wraps, 0, cursor.slot + 1))
        return Cursor(slot, cursor.parity ^ dsl.Int32(wraps))


@dataclass(frozen=True)
class PairRing(Ring):
    """The ring of a pair of CTAs. Its waits sleep: the GB300 article found spinning slower."""

    producers: dsl.Int32 = tcgen05.BOTH_CTAS
    """The CTAs that write this pair's slots, as a mask of ranks in the cluster."""

    def wait_ready(self, cursor: Cursor) -> None:
        mbarrier.wait_asleep(self.ready(cursor), cursor.parity)

    def wait_free(self, cursor: Cursor) -> None:
        mbarrier.wait_asleep(self.free(cursor), cursor.parity ^ 1)
