"""What can be told from a kernel's text alone: where control goes, and which values steer it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from common.emulator.faults import Site

_ENDS = ("ret", "exit", "trap")


class Edges(NamedTuple):
    """One instruction's registers, by slot, and the instructions that it may branch to."""

    site: Site
    reads: set[int]
    writes: set[int]
    targets: list[int]
    guarded: bool


class Flow:
    def __init__(self, instructions: Sequence[Edges]) -> None:
        self._instructions = instructions

    @cached_property
    def steering(self) -> set[Site]:
        """The instructions whose results may decide a branch or a compare-and-swap."""
        makers = defaultdict(list)
        for each in self._instructions:
            for slot in each.writes:
                makers[slot].append(each)
        left = [
            each
            for each in self._instructions
            if each.targets or each.site.opcode.startswith(_ENDS) or ".cas" in each.site.opcode
        ]
        found: set[Site] = set()
        while left:
            for slot in left.pop().reads:
                left += makers[slot]
                found.update(maker.site for maker in makers.pop(slot))
        return found

    def follows(self, start: int, pc: int) -> bool:
        """Whether `pc` is work that control reaches from `start` without going round a loop."""
        reached = {start}
        for index in range(start, pc):
            if index in reached:
                each = self._instructions[index]
                reached.update(each.targets)
                if each.guarded or not (each.targets or each.site.opcode.startswith(_ENDS)):
                    reached.add(index + 1)
        return pc in reached and not self._instructions[pc].site.opcode.startswith(_ENDS)
