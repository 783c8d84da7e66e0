"""cp.async: each thread copies a few bytes from global to shared memory, asynchronously.

A thread's wait covers only its own copies. From then on they count as stores of that thread.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from common.emulator import spaces
from common.emulator.counters import sectors
from common.emulator.decoder import Op, instruction
from common.emulator.faults import Site
from common.emulator.footprints import Footprint, footprint
from common.emulator.instructions.load_store import CACHE_HINTS
from common.emulator.instructions.tma import commit_by_lane
from common.emulator.lanes import WARP, Lanes, lanes_of
from common.emulator.memory import check_aligned
from common.emulator.numerics import PRED
from common.emulator.queues import queue_of
from common.emulator.races import Access, Clock
from common.emulator.races.clocks import CTA
from common.emulator.warp import Outcome, Run, Warp

_COPIES = "cp.async queue"
_LATENCY = 500


@dataclass
class _Copy:
    """One instruction's."""

    number: int
    base: int
    shape: Footprint
    access: Access
    unwaited: int
    """The lanes, as bits, that have neither waited for their parts nor told an mbarrier of them."""


class _Landings:
    """A warp's writes to shared memory. No barrier orders them while they are in flight."""

    def __init__(self, warp: Warp) -> None:
        assert warp.cta.cluster.timelines
        self._warp, self._timelines = warp, warp.cta.cluster.timelines
        self._timeline = self._timelines.new(
            f"a cp.async of {warp.name}", generic=True, ordered=False, cta=warp.cta.index
        )
        self._timeline.needs = "a cp.async.wait_group or wait_all in each lane that copies"
        self._copies: list[_Copy] = []
        self._issuers = 0
        self._announced = [0] * WARP
        """The last copy of which each lane has told an mbarrier."""

    def issue(
        self, number: int, base: int, shape: Footprint, lanes: Lanes, clock: Clock, site: Site
    ) -> Access:
        access = Access(self._timeline, number, clock, site)
        self._copies.append(_Copy(number, base, shape, access, lanes.bits))
        self._issuers |= lanes.bits
        return access

    def wait(self, lanes: int, number: int) -> None:
        """These lanes have waited for their copies up to `number`."""
        warp = self._warp
        for copy in self._copies:
            if copy.number <= number and (done := copy.unwaited & lanes):
                waiter = warp.access(copy.access.site, done)
                assert waiter
                warp.cta.shared.adopt(copy.base, copy.shape, lanes_of(done), copy.access, waiter)
                copy.unwaited &= ~done
        self._copies = [copy for copy in self._copies if copy.unwaited]
        if told := min(number, max(self._announced[lane] for lane in lanes_of(lanes).ids)):
            warp.acquire(self._knowing(lanes, told), lanes)

    def announce(self, lanes: Lanes, number: int) -> Clock:
        """What an mbarrier learns once these lanes' copies up to `number` have landed."""
        for copy in self._copies:
            copy.unwaited &= ~lanes.bits
        self._copies = [copy for copy in self._copies if copy.unwaited]
        for lane in lanes.ids:
            self._announced[lane] = number
        return self._knowing(lanes.bits, number)

    def _knowing(self, lanes: int, number: int) -> Clock:
        clock, timeline = Clock(cluster=self._timelines.cluster), self._timeline
        if not self._issuers & ~lanes:
            clock.learn(timeline, number)
            return clock
        for lane in lanes_of(lanes).ids:
            if lane not in timeline.lane_columns:
                timeline.lane_columns[lane] = self._timelines.column()
            clock.learn(timeline, number, timeline.lane_columns[lane])
        return clock


def _landings(warp: Warp) -> _Landings:
    if _Landings not in warp.state:
        warp.state[_Landings] = _Landings(warp)
    landings: _Landings = warp.state[_Landings]
    return landings


@instruction("cp.async")
def copy(op: Op) -> Run:
    op.ignore(*CACHE_HINTS)
    op.need("shared", "shared::cta")
    op.need("global")
    hint = bool(op.take("L2::cache_hint"))
    destination, source, length, *rest = op.operands(3 + hint, 4 + hint)
    size = op.immediate(length)
    if size not in (4, 8, 16):
        raise op.error("copies 4, 8 or 16 bytes")
    spaces.note_store_width(op, "shared", size)
    place, address = spaces.shared_place(op, destination, "shared::cta"), op.lane_address(source)
    # An optional operand gives how many bytes to read, or says to read none. The rest are zeros.
    limit = rest[0] if len(rest) > hint else length
    variable = op.variable(limit)
    skips = bool(variable and variable.type == "pred")
    read_limit = op.lane_value(limit, PRED) if skips else op.lane_value(limit)

    def run(warp: Warp, lanes: Lanes) -> None:
        offsets = np.array([place(warp, lane)[1] for lane in lanes.ids])
        sources, reads, starts = [], [], []
        for lane, offset in zip(lanes.ids, offsets.tolist(), strict=True):
            at, limit = address(warp, lane), read_limit(warp, lane)
            count = size * (not limit) if skips else min(limit, size)
            check_aligned(offset, size, "a cp.async")
            check_aligned(at if count else 0, size, "a cp.async")
            region = warp.machine.memory.region(at) if count else None
            sources.append(region.slice(at, count) if region else b"")
            starts += [at] * bool(region)
            if region and count == size:
                reads.append((region, at))
        touched = sectors(np.array(starts, np.int64))
        warp.machine.counters.add(op.site, global_load_instructions=1, global_load_sectors=touched)
        if reads:
            warp.machine.watchdog.note_access(reads[0][1])

        queue, clock = queue_of(warp, _COPIES, generic=True), warp.release(lanes.bits)
        target, landing = footprint(offsets, size, lanes), None
        if clock:
            landing = _landings(warp).issue(queue.issued + 1, *target, lanes, clock, op.site)

        def complete(access: Access | None) -> None:
            cells, index = warp.cta.shared.cells(offsets, size)
            if landing:
                warp.cta.shared.touch(*target, landing, writes=True, whole=False, idle=None)
            for region in {region for region, _ in reads} if access else ():
                assert access
                addresses = np.array([at for other, at in reads if other is region])
                base, shape = footprint(addresses, size, lanes_of((1 << len(addresses)) - 1))
                warp.machine.shadows.touch(region, base, shape, access, writes=False)
            data = b"".join(bytes(source).ljust(size, b"\0") for source in sources)
            cells.put(index, np.frombuffer(data, cells.dtype))

        time = warp.time + warp.machine.latency(_LATENCY, of_load=True)
        queue.issue(warp, op.site, time, clock, complete)
        for lane in lanes.ids:
            queue.include(lane, queue.issued)

    return run


@instruction("cp.async.commit_group")
def commit(op: Op) -> Run:
    op.operands(0)
    return commit_by_lane(_COPIES, generic=True)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def wait(op: Op) -> Run:
    everything = op.name.endswith("all")
    pending = 0 if everything else op.immediate(op.operands(1)[0])
    commit_all = commit_by_lane(_COPIES, generic=True)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        if everything:
            commit_all(warp, lanes)
        queue = queue_of(warp, _COPIES, generic=True)
        if (park := queue.wait(warp, [*lanes.ids], pending, lanes.bits)) or not warp.order:
            return park
        alike: dict[int, int] = defaultdict(int)
        for lane in lanes.ids:
            alike[queue.due([lane], pending)] |= 1 << lane
        for number, bits in alike.items():
            _landings(warp).wait(bits, number)
        return None

    return run


@instruction("cp.async.mbarrier.arrive")
def arrive_when_landed(op: Op) -> Run:
    """Each lane arrives once its copies so far have landed. Without .noinc, that counts for 0."""
    counts = bool(op.take("noinc"))
    op.need("b64")
    place = spaces.shared_place(op, op.operands(1)[0], spaces.take_space(op))

    def run(warp: Warp, lanes: Lanes) -> None:
        queue = queue_of(warp, _COPIES, generic=True)
        barriers = [spaces.mbarrier_at(warp, *place(warp, lane)) for lane in lanes.ids]
        for barrier in barriers:
            barrier.pending += not counts
        clock = None
        if warp.order:  # The arrival publishes the copies, and no other store of the thread.
            clock = warp.order.signal(lanes.bits, None, CTA)
            clock.join(_landings(warp).announce(lanes, queue.issued))

        def complete(access: Access | None) -> None:
            if access:
                access.clock.learn(access.timeline, access.moment)
            for barrier in barriers:
                barrier.arrive(1, clock, warp.machine.now)

        queue.issue(warp, op.site, warp.time, clock, complete)

    return run
