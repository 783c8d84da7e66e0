"""A second look at a fault that may be only the first sign of a missing barrier.

With no `__syncthreads`, the first warp to run reads what the others have yet to write, or races
with its own lanes. To say so would hide the cause. So such a fault is held while its cluster's
warps run on for a little, and if they then race with each other, that race is reported instead.
"""

from __future__ import annotations

from common.emulator.faults import KernelFault

_INSTRUCTIONS = 50_000
_RACES = ("race", "volatile race", "race between lanes")


class Inquiry:
    def __init__(self, fault: KernelFault) -> None:
        self.fault = fault
        """The best account so far."""
        self.left = _INSTRUCTIONS
        """The warp instructions that may still be spent on finding a better one."""

    def consider(self, other: BaseException) -> None:
        if self.left <= 0 or not isinstance(other, KernelFault) or other.kind not in _RACES:
            return
        held, found = ({site.place for site in each.sites} for each in (self.fault, other))
        explains = held <= found or self.fault.kind == "race between lanes"
        if explains and other.kind != self.fault.kind:
            self.fault = other
            self.left *= other.provisional
