"""The mbarrier instructions. Each active lane acts for itself."""

from __future__ import annotations

import numpy as np

from common.emulator import spaces
from common.emulator.barriers import MBarrier
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault
from common.emulator.instructions.atomic import SCOPES, SEMANTICS, take_strength
from common.emulator.lanes import WARP, Lanes
from common.emulator.memory import check_aligned
from common.emulator.numerics import PRED, U32, U64
from common.emulator.races.clocks import CLUSTER, CTA, SEEN, Clock
from common.emulator.syntax import Number
from common.emulator.warp import YIELD, Outcome, Park, Run, Warp

_EARLY_TIME_OUT = 0.1
"""How often try_wait gives up at once, which exercises the code behind a failed peek."""


def _space(op: Op) -> str:
    op.ignore(*SCOPES, *SEMANTICS)
    op.need("b64")
    return spaces.take_space(op)


@instruction("mbarrier.init")
def init(op: Op) -> Run:
    location, count = op.operands(2)
    place, arrivals = spaces.shared_place(op, location, _space(op)), op.lane_value(count)

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            cta, offset = place(warp, lane)
            check_aligned(offset, 8, "an mbarrier")
            cta.shared.check(offset, offset + 8)
            cta.mbarriers[offset] = MBarrier(
                cta, offset, arrivals(warp, lane), warp.access(op.site), lane
            )

    return run


@instruction("mbarrier.inval")
def invalidate(op: Op) -> Run:
    place = spaces.shared_place(op, op.operands(1)[0], _space(op))

    def run(warp: Warp, lanes: Lanes) -> None:
        for cta, offset in {place(warp, lane) for lane in lanes.ids}:
            spaces.mbarrier_at(warp, cta, offset)
            del cta.mbarriers[offset]

    return run


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(op: Op) -> Run:
    expects, drops = op.take("expect_tx"), op.name.endswith("drop")
    op.ignore("noComplete")
    scope = take_strength(op, "release", "cta").releases
    destination, location, *rest = op.operands(3) if expects else op.operands(2, 3)
    write, place = op.write(destination, U64), spaces.shared_place(op, location, _space(op))
    amount = op.lane_value(rest[0] if rest else Number(1))

    def run(warp: Warp, lanes: Lanes) -> None:
        access, phases = warp.access(op.site, lanes.bits), np.zeros(WARP, U64)
        clocks: dict[bool, Clock] = {}
        for lane in lanes.ids:
            cta, offset = place(warp, lane)
            if peer := cta is not warp.cta:
                cta.visit(access)
            if warp.order and peer not in clocks:
                clocks[peer] = warp.order.signal(lanes.bits, scope, CLUSTER if peer else CTA)
            barrier, count = spaces.mbarrier_at(warp, cta, offset), amount(warp, lane)
            if expects:
                barrier.expect(count, warp, op.site)
                count = 1
            phases[lane] = barrier.phase
            barrier.expected -= count * drops
            barrier.arrive(count, clocks.get(peer), warp.time, peer)
        write(warp, lanes, phases)

    return run


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def transaction(op: Op) -> Run:
    location, count = op.operands(2)
    place, amount = spaces.shared_place(op, location, _space(op)), op.lane_value(count)

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids:
            barrier = spaces.mbarrier_at(warp, *place(warp, lane))
            if op.name.endswith("expect_tx"):
                barrier.expect(amount(warp, lane), warp, op.site)
                barrier.deliver(0, None, warp.time)  # The bytes may all have come already.
            else:
                barrier.deliver(amount(warp, lane), None, warp.time)

    return run


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def wait(op: Op) -> Run:
    """Either may return false. Parking the strand instead of letting it spin finds deadlocks."""
    by_parity, scope = op.take("parity"), take_strength(op, "acquire", "cta").acquires
    destination, location, state, *_ = op.operands(3, 4)
    write, place = op.write(destination, PRED), spaces.shared_place(op, location, _space(op))
    addresses, phases = op.address(location), op.read(state, U32 if by_parity else U64)

    def has_ended(warp: Warp, lane: int, bits: int) -> tuple[bool, MBarrier]:
        cta, offset = place(warp, lane)
        if cta is not warp.cta:
            raise KernelFault("barrier misuse", "a thread can wait only on its own CTA's mbarriers")
        barrier = spaces.mbarrier_at(warp, cta, offset)
        phase = phases(warp).item(lane)
        if by_parity and phase > 1:
            detail = f"a parity must be 0 or 1, and this is {phase - (phase >> 31 << 32)}"
            warp.machine.report(KernelFault("barrier misuse", detail, tolerated=True), op.site)
        if (ended := barrier.has_ended(phase)) and warp.order:
            barrier.note_passed(warp, op.site)
            warp.order.receive(bits, (barrier.clock, barrier.from_peers, None), scope)
            if scope is None:
                warp.acquire(barrier.clock.weakened(SEEN), bits)
        return ended, barrier

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        timed_out, warp.strand.timed_out = warp.strand.timed_out, False
        alike = len(lanes.ids) == 1 or all(
            len(set(lanes.pick(read(warp)).tolist())) == 1 for read in (addresses, phases)
        )
        groups = [(lanes.first, lanes.bits)] if alike else [(i, 1 << i) for i in lanes.ids]
        results = [has_ended(warp, *group) for group in groups]
        ended, barrier = results[0]
        if alike and not ended and not timed_out and warp.machine.random.random() > _EARLY_TIME_OUT:
            return Park(
                barrier.waiters, lambda: f"waits on {barrier.describe()}", may_time_out=True
            )
        flags = [ended for ended, _ in results]
        write(warp, lanes, np.full(WARP, ended) if alike else lanes.spread(np.array(flags)))
        return None if alike else YIELD

    return run
