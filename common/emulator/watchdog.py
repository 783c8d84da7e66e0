"""What stops a kernel that runs for ever, and finds the loop that it is in."""

from __future__ import annotations

import dataclasses
import re
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from common.emulator import deadlock
from common.emulator.faults import HOST_SIDE, KernelFault, Site
from common.places import Place

if TYPE_CHECKING:
    from common.emulator.machine import Machine

DEFAULT_BUDGET = 10_000_000
PATIENCE = 8.0
"""With no budget given, the seconds of CPU for which a launch may get nowhere."""
_CTAS = 16
"""More than this many share the time, and are given more."""
_LOOK_EVERY = 1000


class Watchdog:
    """A launch gets somewhere when lanes exit, or touch a new line of global memory."""

    def __init__(self, machine: Machine) -> None:
        self._machine, budget = machine, machine.config.budget
        self._budget, self._timed = DEFAULT_BUDGET if budget is None else budget, budget is None
        self._next_look = 0
        self._exits, self._touched = 0, set[int]()
        self._progress, self._since = 0, time.thread_time()
        self._counts = deque([(0, [*machine.executed])], maxlen=2)
        """How often each instruction had run, at the last two doublings of the total."""

    def note_exit(self) -> None:
        self._exits += 1

    def note_access(self, address: int, writes: bool = False) -> None:
        if self._timed:
            self._touched.add(2 * address + writes)

    def check(self, spent: int) -> None:
        if spent < self._next_look:
            return
        self._next_look = min(spent + _LOOK_EVERY, self._budget + 1)
        if spent >= 2 * self._counts[-1][0]:
            self._counts.append((spent, [*self._machine.executed]))
        if spent > self._budget:
            raise self._stop(f"has not finished after {self._budget:,} warp instructions")
        if not self._timed:
            return
        now, progress = time.thread_time(), self._exits + len(self._touched)
        if progress != self._progress:
            self._progress, self._since = progress, now
        ctas = sum(len(cluster.ctas) for cluster in self._machine.resident)
        if now - self._since > PATIENCE * max(1, ctas / _CTAS):
            raise self._stop(
                f"has run {spent:,} warp instructions, and for {now - self._since:.0f} seconds no "
                "thread has exited or touched new global memory"
            )

    def _stop(self, what: str) -> KernelFault:
        machine, before = self._machine, self._counts[0][1]
        turning = {
            loop: _head_of(machine.program.sites[loop.start : loop.stop])
            for loop in machine.program.flow.loops
            if machine.executed[loop[-1]] > before[loop[-1]]
        }
        return KernelFault(
            "instruction budget",
            f"the kernel {what}. If it is long and not endless, pass a larger budget=",
            *deadlock.whereabouts(machine.resident[:1], turning),
        )


def _head_of(loop: Sequence[Site]) -> Site:
    """Its last branch. The DSL gives that no line, so take the loop round most of its lines."""
    branch = loop[-1]
    if branch.file != HOST_SIDE:
        return branch
    places = {Place(site.file, site.line) for site in loop if site.file and site.file != HOST_SIDE}
    heads = Counter(head for place in places for head in _loops_around(place))
    head = max(heads or places, key=lambda at: (at.is_readers, heads[at], at.line), default=None)
    return dataclasses.replace(branch, file=head.file, line=head.line) if head else branch


def _loops_around(place: Place) -> Iterator[Place]:
    """The lines of Python's run-time loops that `place` is in, or is the head of."""
    depth = None
    for number, text in reversed([*enumerate(place.lines_of_file[: place.line], 1)]):
        indent = len(text) - len(text.lstrip())
        if text.strip()[:1] not in ("", "#") and (depth is None or indent < depth):
            depth = indent
            if re.match(r"\s*(for|while)\b(?!.*constexpr)", text):
                yield Place(place.file, number)
