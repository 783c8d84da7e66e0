"""Barriers between the threads of a warp, of a CTA and of a cluster."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator.barriers import Meeting
from common.emulator.cta import Cta
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault, Party
from common.emulator.lanes import WARP, Lanes, lanes_of
from common.emulator.numerics import PRED, U32
from common.emulator.warp import REJOIN, Outcome, Park, Run, Waiters, Warp, check_in_mask

_VOTES: dict[str, Callable[[list[bool]], int]] = {"popc": sum, "and": all, "or": any}


@instruction("bar.warp.sync")
def warp_barrier(op: Op) -> Run:
    """Lanes may meet from different instructions, so this does not simply gather them at one."""
    members = op.lane_value(op.operands(1)[0])
    masks = op.read(op.operands(1)[0], U32)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        mask = members(warp, lanes.first)
        if others := lanes.bits & ~mask:
            for lane in lanes_of(others).ids:
                check_in_mask(lane, members(warp, lane))
        if not mask & warp.live & ~lanes.bits:
            # Each group of lanes may name a mask of its own.
            for group in {*lanes.pick(masks(warp)).tolist()} if others else {mask}:
                warp.meet(group & lanes.bits)
            return None
        key = ("bar.warp.sync", mask)
        if key not in warp.state:
            warp.state[key] = Waiters()
            warp.on_exit.append(lambda: settle(warp, mask, 0))
        if settle(warp, mask, lanes.bits):
            return REJOIN
        return Park(warp.state[key], lambda: "waits for its other lanes", done=True)

    def settle(warp: Warp, mask: int, arriving: int) -> bool:
        waiters: Waiters = warp.state["bar.warp.sync", mask]
        if mask & warp.live & ~(arriving | sum(strand.lanes.bits for strand in waiters)):
            return False
        if waiters or arriving:
            warp.meet(mask & warp.live)
        waiters.wake(warp.time)
        return True

    return run


def _wait_at(meeting: Meeting, warp: Warp, lanes: Lanes, name: str) -> Park | None:
    if not meeting.ended:
        return Park(meeting.waiters, lambda: f"waits at {name}, {meeting.describe()}")
    warp.acquire(meeting.clock, lanes.bits)
    return None


def _check_same_instruction(op: Op, meeting: Meeting, warp: Warp, group: Warp | Cta) -> None:
    first = meeting.aligned.setdefault(group, op.site)
    if first is not op.site:
        detail = f"threads of {group.name} reach an aligned barrier in different branches"
        party = Party("others arrived here", first)
        fault = KernelFault("divergent barrier", detail, party, tolerated=group is not warp)
        warp.machine.report(fault, op.site)


def _check_aligned(op: Op, meeting: Meeting, warp: Warp, lanes: Lanes) -> None:
    """Part of a warp is at a barrier that all of it must execute. The rest may only be behind."""
    _check_same_instruction(op, meeting, warp, warp)
    # Lanes that return early are let off. These have gone round the barrier, and work on.
    follows, past = op.program.flow.follows, warp.strand.lanes.bits & ~lanes.bits
    past |= sum(
        s.lanes.bits for s in warp.strands if s.pc > op.site.index and follows(op.site.index, s.pc)
    )

    def check() -> None:
        if skipped := past & ~warp.live & ~meeting.arrived[warp]:
            detail = f"lane {lanes_of(skipped).first} exits, and has skipped an aligned barrier"
            party = Party(f"lane {lanes.first} arrived at it", op.site)
            warp.machine.report(KernelFault("divergent barrier", detail, party))

    if past:
        warp.on_exit.append(check)


@instruction("bar", "barrier")
def cta_barrier(op: Op) -> Run:
    op.ignore("cta")
    aligned = bool(op.take("aligned")) or op.name == "bar"
    mode = op.need("sync", "arrive", "red")
    if mode == "red":
        tally, dtype = _VOTES[op.need(*_VOTES)], op.dtype(("u32", "pred"))
        destination, *operands, ballot = op.operands(3, 4)
        write, vote = op.write(destination, dtype), op.read(ballot, PRED)
    else:
        operands = list(op.operands(1, 2))
    number, *threads = (op.lane_value(operand) for operand in operands)

    def arrive(warp: Warp, lanes: Lanes, index: int) -> Meeting:
        count = threads[0](warp, lanes.first) if threads else 0
        if index > 15 or count % WARP:
            raise KernelFault("barrier misuse", f"there is no barrier {index} of {count} threads")
        meeting, needed = warp.cta.meetings.get(index), count // WARP or None
        if needed == len(warp.cta.warps):
            needed = None
        if not meeting or meeting.ended:
            meeting = warp.cta.meetings[index] = Meeting(warp.cta.warps, needed)
        if meeting.needed != needed or meeting.arrived.get(warp, 0) & lanes.bits:
            raise KernelFault(
                "barrier misuse",
                f"a warp arrives twice at barrier {index}, or with another thread count",
            )
        if aligned and lanes.bits != warp.live:
            _check_aligned(op, meeting, warp, lanes)
        if aligned and not count:
            _check_same_instruction(op, meeting, warp, warp.cta)
        if mode == "red":
            meeting.votes += lanes.pick(vote(warp)).tolist()
        meeting.arrive(warp, lanes.bits)
        return meeting

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        index = number(warp, lanes.first)
        # A strand that has been woken comes back here, and must not arrive again.
        meeting, warp.strand.memo = warp.strand.memo or arrive(warp, lanes, index), None
        if mode == "arrive":
            return None
        if park := _wait_at(meeting, warp, lanes, f"barrier {index}"):
            warp.strand.memo = meeting
            return park
        if len(warp.strands) > 1 and mode == "sync":
            return REJOIN
        if mode == "red":
            write(warp, lanes, np.full(WARP, tally(meeting.votes), dtype))
        return None

    return run


@instruction("barrier.cluster.arrive")
def cluster_arrive(op: Op) -> Run:
    op.ignore("aligned")
    relaxed = op.take("release", "relaxed") == "relaxed"
    op.operands(0)

    def run(warp: Warp, lanes: Lanes) -> None:
        cluster = warp.cta.cluster
        if not cluster.meeting or cluster.meeting.ended:
            cluster.meeting = Meeting(cluster.warps)
        if cluster.meeting.arrived.get(warp, 0) & lanes.bits:
            raise KernelFault("barrier misuse", "a thread arrives twice at the cluster barrier")
        warp.state.update({("cluster barrier", lane): cluster.meeting for lane in lanes.ids})
        cluster.meeting.arrive(warp, lanes.bits, relaxed)

    return run


@instruction("barrier.cluster.wait")
def cluster_wait(op: Op) -> Run:
    op.ignore("acquire", "aligned")
    op.operands(0)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        if not (meeting := warp.state.get(("cluster barrier", lanes.first))):
            raise KernelFault(
                "barrier misuse", "a thread waits at the cluster barrier without arriving"
            )
        return _wait_at(meeting, warp, lanes, "the cluster barrier")

    return run
