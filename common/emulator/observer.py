"""What a caller may add to a run: names for its faults to use, and an observer of its events."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from common.emulator.barriers import MBarrier
    from common.emulator.decoder import Op
    from common.emulator.lanes import Lanes
    from common.emulator.warp import Strand, Warp

Probe = Callable[["Warp", "Lanes"], None]


@dataclass(frozen=True)
class Names:
    """What the source calls things that the PTX knows only by number."""

    arguments: Sequence[str] = ()
    shared: Mapping[str, range] = field(default_factory=dict)
    """The bytes of dynamic shared memory that each barrier or buffer takes."""


class Observer:
    """It sees a run and changes nothing in it. Override what you need."""

    def probe(self, op: Op) -> Probe | None:
        """Asked once for each instruction. The result is called just before a warp runs it.

        `op` reads the instruction's operands. One that has had to wait is probed again.
        """
        return None

    def phase_ended(self, barrier: MBarrier, time: float) -> None:
        """`barrier.phase` is already the next one."""

    def woken(self, strand: Strand, time: float) -> None:
        """The strand has waited at its instruction since `strand.parked_at`."""
