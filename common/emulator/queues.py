"""Asynchronous operations. Each reads and writes memory when it completes, not at its issue."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable

from common.emulator.faults import KernelFault, Party, PtxError, Site
from common.emulator.lanes import EVERY_LANE
from common.emulator.races import Access, Clock
from common.emulator.warp import Park, Waiters, Warp

_GROUPS_KEPT = 256


def later(
    warp: Warp, site: Site, time: float, effect: Callable[[], None], generic: bool = False
) -> None:
    """Run `effect` at `time`, and blame the instruction that issued it for any fault."""

    def complete() -> None:
        if warp.machine.inquiry and not generic:
            return  # TMA and the tensor cores stand still, as they were at the fault.
        try:
            effect()
        except KernelFault as fault:
            fault.parties.insert(0, Party(f"issued by {warp.name}", site))
            raise
        except PtxError as error:
            raise error.at(site) from None

    warp.machine.activity += 1
    warp.machine.at(warp.cta.cluster, time, complete)


class Queue:
    """Operations that complete in the order of their issue, and are waited for in groups."""

    def __init__(self, warp: Warp, what: str, generic: bool = False) -> None:
        self._name, self._generic = f"{warp.name}'s {what}", generic
        timelines = warp.cta.cluster.timelines
        self.timeline = None
        if timelines:
            self.timeline = timelines.new(self._name, generic=generic, cta=warp.cta.index)
        self.issued = 0
        self._completed = 0
        self._last_time = 0.0
        self._waiters = Waiters()
        self._open: dict[object, int] = defaultdict(int)
        self._groups: dict[object, deque[int]] = defaultdict(lambda: deque(maxlen=_GROUPS_KEPT))

    def issue(
        self,
        warp: Warp,
        site: Site,
        time: float,
        clock: Clock | None,
        effect: Callable[[Access | None], None],
    ) -> None:
        """Complete at `time`, or after the operation before. `clock` is the issuer's."""
        self.issued += 1
        access = (
            Access(self.timeline, self.issued, clock, site) if self.timeline and clock else None
        )
        self._last_time = time = max(time, self._last_time)

        def complete() -> None:
            effect(access)
            self._completed += 1
            self._waiters.wake(time)

        later(warp, site, time, complete, self._generic)

    def include(self, owner: object, number: int) -> None:
        """Put the operations up to `number` in the open group of `owner`: a lane, or a warp."""
        self._open[owner] = number

    def commit(self, owner: object) -> None:
        self._groups[owner].append(self._open[owner])

    def due(self, owners: list[object], pending: int) -> int:
        """The last operation in any but the latest `pending` groups of these owners."""
        lists = (groups for owner in owners if len(groups := self._groups[owner]) > pending)
        return max((groups[-1 - pending] for groups in lists), default=0)

    def wait(
        self, warp: Warp, owners: list[object], pending: int, lanes: int = EVERY_LANE
    ) -> Park | None:
        """Wait until each owner has at most `pending` groups in flight."""
        needed = self.due(owners, pending)
        if self._completed < needed:
            return Park(self._waiters, lambda: f"waits for {self._name}")
        warp.learn(self.timeline, needed, lanes)
        return None


def queue_of(warp: Warp, what: str, generic: bool = False) -> Queue:
    if what not in warp.queues:
        warp.queues[what] = Queue(warp, what, generic)
    return warp.queues[what]
