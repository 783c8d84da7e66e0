"""The state of barriers: mbarriers in shared memory, and those at which whole warps meet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from common.emulator.faults import KernelFault, Party, Site
from common.emulator.races import Access, Clock
from common.emulator.races.clocks import CLUSTER, RELEASED, SEEN, joined
from common.emulator.warp import Waiters, Warp

if TYPE_CHECKING:
    from common.emulator.cta import Cta

_COUNT_LIMIT = 2**20


class MBarrier:
    def __init__(
        self, cta: Cta, offset: int, arrivals: int, init: Access | None, lane: int = 0
    ) -> None:
        self.cta, self.offset = cta, offset
        label, within = cta.shared.part_at(offset)
        named = label and not within
        self.name = (
            f"{cta.name}'s `{label}`" if named else f"the mbarrier at {cta.shared.describe(offset)}"
        )
        if not 0 < arrivals < _COUNT_LIMIT:
            raise KernelFault("barrier misuse", f"{self.name} cannot expect {arrivals} arrivals")
        self.expected = self.pending = arrivals
        self.phase = 0
        self.bytes_expected = self.bytes_delivered = 0
        self.last_bytes = 0
        """What the last phase counted."""
        self.copies_in_flight = 0
        self.issuers: set[Warp] = set()
        """The warps whose copies and MMAs this phase has counted."""
        self.expecter: Party | None = None
        self.waiters = Waiters()
        self.clock = Clock(cluster=cta.cluster.index)
        """What is known to whoever sees the last phase end."""
        self.from_peers: Clock | None = None
        """What is known besides to whoever acquires at the cluster's scope."""
        self._gathered = self.clock.copy()
        self._gathered_from_peers: Clock | None = None
        self._init, self._init_lane = init, lane
        self._users: set[Warp] = set()
        self._passed: dict[Warp, tuple[int, int, Site]] = {}
        """Who has seen the last phase end: at which moment, after how many wgmmas, and where."""
        timelines = cta.cluster.timelines
        self._timeline = timelines and timelines.new(
            f"a copy counted on {self.name}", ordered=False, cta=cta.index
        )

    def check_initialised_for(self, warp: Warp) -> None:
        init = self._init
        if not init or not warp.order or warp in self._users:
            return
        self._users.add(warp)
        columns = (None, init.timeline.lane_columns.get(self._init_lane))
        seen = max(warp.clock.count(init.timeline, SEEN, column) for column in columns)
        if init.timeline is not warp.order.timeline and seen < init.moment:
            detail = f"{warp.name} uses {self.name}, and nothing orders that after its init"
            party = Party(f"{init.timeline.name} initialised it", init.site)
            site = warp.machine.program.sites[warp.strand.pc]
            warp.machine.report(KernelFault("race", detail, party), site)

    def has_ended(self, parity: int) -> bool:
        return self.phase & 1 != parity & 1

    def note_passed(self, warp: Warp, site: Site) -> None:
        if warp.order:
            self._passed[warp] = warp.order.moment, warp.wgmmas, site

    def expect(self, byte_count: int, warp: Warp, site: Site) -> None:
        self.bytes_expected += byte_count
        self.expecter = Party(f"{warp.name} said how many bytes to expect", site)
        if self.bytes_expected - self.bytes_delivered >= _COUNT_LIMIT:
            raise KernelFault("wrong transaction count", f"{self.name} cannot await 2²⁰ bytes")

    def arrive(self, count: int, clock: Clock | None, time: float, peer: bool = False) -> None:
        """With `peer`, a thread of another CTA arrives."""
        if count > self.pending:
            raise KernelFault(
                "barrier misuse",
                f"{self.name} gets more than the {self.expected} arrivals of phase {self.phase}, "
                "which cannot end until its bytes have come. Has the producer lapped the ring?",
            )
        self.pending -= count
        if peer and clock:
            self._gathered_from_peers = joined(self._gathered_from_peers, clock)
            clock = clock.weakened(RELEASED)
        self._settle(clock, time)

    def delivery(self, clock: Clock | None, site: Site) -> Access | None:
        """The stamp of a copy that the current phase counts."""
        return (
            Access(self._timeline, self.phase + 1, clock, site)
            if self._timeline and clock
            else None
        )

    def deliver(self, byte_count: int, clock: Clock | None, time: float) -> None:
        self.bytes_delivered += byte_count
        self._settle(clock, time)

    def miscount(self, detail: str) -> KernelFault:
        parties = [self.expecter] if self.expecter else []
        return KernelFault("wrong transaction count", f"{self.name} {detail}", *parties)

    def describe(self) -> str:
        missing = [f"{self.pending} of {self.expected} arrivals"] if self.pending else []
        if owed := self.bytes_expected - self.bytes_delivered:
            missing.append(f"{owed} bytes" if owed > 0 else f"an expect_tx of {-owed} bytes")
        return f"{self.name}, whose phase {self.phase} lacks {' and '.join(missing)}"

    def _settle(self, clock: Clock | None, time: float) -> None:
        self.cta.cluster.machine.activity += 1
        if clock:
            self._gathered.join(clock)
        if self.pending or self.bytes_expected != self.bytes_delivered:
            return
        if self.copies_in_flight:
            raise self.miscount(
                f"ends phase {self.phase} after {self.bytes_expected} bytes, while a copy that it "
                "should count is still in flight"
            )
        self._check_not_lapped()
        self.phase += 1
        self.pending, self.last_bytes = self.expected, self.bytes_expected
        self.bytes_expected = self.bytes_delivered = 0
        if self._timeline:
            self._gathered.learn(self._timeline, self.phase)
            self.clock, self.from_peers = self._gathered.copy(), self._gathered_from_peers
        if observer := self.cta.cluster.machine.config.observer:
            observer.phase_ended(self, time)
        self.waiters.wake(time)

    def _check_not_lapped(self) -> None:
        """A phase may end only after each wait for the one before, or that wait might miss it."""
        known, machine = self._gathered, self.cta.cluster.machine
        for warp, (moment, wgmmas, site) in self._passed.items():
            if not warp.order or known.has_heard(warp.order.timeline, moment):
                continue
            if warp.wgmma_timeline and known.count(warp.wgmma_timeline) > wgmmas:
                continue  # A wgmma has completed, which this warp issued after its wait.
            if machine.program.flow.is_in_loop(site):  # Or it is only a peek, which cannot hang.
                detail = (
                    f"phase {self.phase} of {self.name} can end before {warp.name} has passed its "
                    "wait for the phase before. The parity would then have flipped twice, and that "
                    "warp would hang. Let each warp that waits also hold back the next phase"
                )
                # Kernels get away with it where a fellow waiter first runs a copy or an MMA.
                tolerated = not self.issuers.isdisjoint(self._passed)
                party = Party(f"{warp.name} waits", site)
                machine.report(KernelFault("race", detail, party, tolerated=tolerated))
        self._passed.clear()
        self.issuers.clear()


class Meeting:
    """One phase of a CTA or cluster barrier. A warp counts once all its live lanes have arrived."""

    def __init__(self, warps: list[Warp], needed: int | None = None) -> None:
        self._warps = warps
        self.needed = needed
        """A number of warps, or None for all that have not exited."""
        self.arrived: dict[Warp, int] = {}
        self.votes: list[bool] = []
        self.waiters = Waiters()
        self.clock: Clock | None = None
        self.ended = False
        self.aligned: dict[Warp | Cta, Site] = {}
        """Where the first threads of a warp or CTA arrived, if all must arrive there."""

    def arrive(self, warp: Warp, lanes: int, relaxed: bool = False) -> None:
        warp.machine.activity += 1
        self.arrived[warp] = self.arrived.get(warp, 0) | lanes
        if warp.order:
            clock = warp.order.signal(lanes, None if relaxed else CLUSTER, CLUSTER)
            self.clock = joined(self.clock, clock)
        self.settle(warp.time)

    def settle(self, time: float) -> None:
        if self.needed is None:
            self.ended = not self._absent()
        else:
            self.ended = self._present() >= self.needed
        if self.ended:
            if self.clock and self.needed is None:  # It has also waited for warps to exit.
                for warp in self._warps:
                    if not warp.live and warp.at_exit:
                        self.clock.join(warp.at_exit)
            self.waiters.wake(time)

    def describe(self) -> str:
        if self.needed is not None:
            return f"which {self._present()} of {self.needed} warps have reached"
        absent = self._absent()
        more = f" and {len(absent) - 4} more" if len(absent) > 4 else ""
        return f"which lacks {', '.join(warp.name for warp in absent[:4])}{more}"

    def _present(self) -> int:
        return sum(not warp.live & ~lanes for warp, lanes in self.arrived.items())

    def _absent(self) -> list[Warp]:
        return [warp for warp in self._warps if warp.live & ~self.arrived.get(warp, 0)]
