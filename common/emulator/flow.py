"""What can be told from a kernel's text alone: where control goes, and which values steer it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from common.emulator.faults import Site
from common.emulator.races.rules import Uses

_ENDS = ("ret", "exit", "trap")
_SIGNALS = re.compile(r"m?bar(rier)?(\.\w+)?\.arrive|cp\.async\.bulk")
_CTA_BARRIER = re.compile(r"bar(rier)?(\.cta)?\.(sync|red)")


class Edges(NamedTuple):
    """One instruction's registers, by slot, and the instructions that it may branch to."""

    site: Site
    reads: set[int]
    writes: set[int]
    targets: list[int]
    guard: int | None
    pure: bool
    """It only makes registers of registers."""

    @property
    def successors(self) -> list[int]:
        goes_on = self.guard is not None or not (self.targets or self.site.opcode.startswith(_ENDS))
        return self.targets + [self.site.index + 1] * goes_on


class Flow:
    def __init__(self, instructions: Sequence[Edges]) -> None:
        self._instructions = instructions

    @cached_property
    def loops(self) -> list[range]:
        """The instructions from each backward branch's target to that branch."""
        branches = ((each.site.index, each.targets) for each in self._instructions)
        return [range(to, at + 1) for at, targets in branches for to in targets if to <= at]

    def polls(self, loads: Collection[Site]) -> set[Site]:
        """Those that steer a branch in a loop, and the first turns that a compiler peels off."""
        steering = [site for site in loads if site in self.steering]
        looping = [self._instructions[site.index] for site in steering if self.is_in_loop(site)]
        return {
            site
            for site in steering
            for poll in looping
            if site.place == poll.site.place or self._instructions[site.index].reads == poll.reads
        }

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
                reached.update(self._instructions[index].successors)
        return pc in reached and not self._instructions[pc].site.opcode.startswith(_ENDS)

    def readers_of(self, slots: set[int], pcs: range) -> dict[int, Site]:
        """Of what `slots` hold before these instructions, the first that does more than move it."""
        found, origins = dict[int, Site](), dict[int, int | None]()
        for each in (self._instructions[pc] for pc in pcs):
            sources = [origins.get(slot, slot) for slot in each.reads]
            if _is_move(each):
                origins[min(each.writes)] = sources[0]
                continue
            for source in slots.intersection(sources):
                found.setdefault(source, each.site)
            origins |= dict.fromkeys(each.writes)
        return found

    def with_copies(self, slots: Collection[int]) -> set[int]:
        """These registers, and all that they may be moved to."""
        found, left = {*slots}, [*slots]
        while left:
            for each in filter(_is_move, self._users[left.pop()]):
                left += each.writes - found
                found |= each.writes
        return found

    @cached_property
    def _users(self) -> dict[int, list[Edges]]:
        users = defaultdict(list)
        for each in self._instructions:
            for slot in each.reads:
                users[slot].append(each)
        return users

    def is_used(self, site: Site) -> bool:
        """Whether any instruction reads its result."""
        return any(map(self.is_read, self._instructions[site.index].writes))

    def is_read(self, slot: int) -> bool:
        return bool(self._users[slot])

    def first_guesses(self) -> set[Site]:
        """The ordinary loads whose values a compare-and-swap goes on to check."""
        swaps = [each for each in self._instructions if ".cas" in each.site.opcode]
        checked = {slot for each in swaps for slot in each.reads}
        loads = (each for each in self._instructions if each.site.opcode.startswith("ld."))
        return {each.site for each in loads if checked and checked & self.with_copies(each.writes)}

    def is_in_loop(self, site: Site) -> bool:
        reached, left = set[int](), self._instructions[site.index].successors
        while left and site.index not in reached:
            if (pc := left.pop()) not in reached:
                reached.add(pc)
                left += self._instructions[pc].successors
        return site.index in reached

    def ends_before_signal(self, load: Site) -> bool:
        """Whether every path uses its value, or waits at a CTA's barrier, before any signal."""
        made = self._instructions[load.index]
        reached, left = set[int](), made.successors
        while left:
            if (pc := left.pop()) in reached:
                continue
            reached.add(pc)
            each = self._instructions[pc]
            if _SIGNALS.match(each.site.opcode):
                return False
            used = each.reads & made.writes and not _is_move(each)
            if not (used or _CTA_BARRIER.match(each.site.opcode)):
                left += each.successors
        return True

    def uses(self, load: Site) -> Uses | None:
        """If it is a load of global memory whose value goes only to predicated stores."""
        if not load.opcode.startswith("ld.global"):
            return None
        found, stores, shuffled = {*self._instructions[load.index].writes}, set(), False
        left = [*found]
        while left:
            slot = left.pop()
            for each in self._users[slot]:
                opcode = each.site.opcode
                if opcode.startswith("st.") and each.guard not in (None, slot):
                    stores.add(each.site)
                elif each.pure or opcode.startswith(("mov.", "shfl.")):
                    shuffled |= opcode.startswith("shfl.")
                    left += each.writes - found
                    found |= each.writes
                else:
                    return None
        return Uses(frozenset(stores), shuffled) if stores else None


def _is_move(each: Edges) -> bool:
    is_move = each.pure and each.site.opcode.startswith("mov.")
    return is_move and len(each.reads) == len(each.writes) == 1
