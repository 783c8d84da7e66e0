"""tcgen05's tensor memory: allocation, loads and stores, and the fences that order them."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from common.emulator import spaces
from common.emulator.barriers import Meeting
from common.emulator.cta import Cta
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault, Party, Site
from common.emulator.lanes import WARP, Lanes
from common.emulator.memory import QUARTER, TMEM_COLUMNS
from common.emulator.numerics import U32, Array
from common.emulator.queues import later
from common.emulator.races import TCGEN05_FENCED, Access, Timeline
from common.emulator.races.rules import Manner
from common.emulator.warp import Outcome, Park, Run, Waiters, Warp

_LATENCY = 30
_BY_WARP = spaces.STORE._replace(whole=True)


def cta_group(op: Op) -> int:
    op.need_target("tcgen05")
    op.program.takes_whole_sm = True
    return int(op.need("cta_group::1", "cta_group::2")[-1])


def group_ctas(warp: Warp, size: int) -> list[Cta]:
    """This CTA, or both of its pair, the even one first."""
    first = warp.cta.rank // size * size
    return [warp.cta.cluster.cta(rank) for rank in range(first, first + size)]


def _meet_peer(warp: Warp, lanes: Lanes, size: int, what: str) -> Park | None:
    """One warp from each CTA of a pair allocates or frees. Either may wait for the other."""
    if size == 1:
        return None
    state = group_ctas(warp, size)[0].state
    meeting, warp.strand.memo = warp.strand.memo, None
    if not meeting:
        if what not in state or state[what].ended:
            state[what] = Meeting([], needed=size)
        meeting = state[what]
        meeting.arrive(warp, lanes.bits)
    if meeting.ended:
        return None  # It orders nothing: the hardware need not wait.
    warp.strand.memo = meeting
    return Park(meeting.waiters, lambda: f"waits for a warp of its peer CTA to {what} too")


@instruction("tcgen05.alloc")
def allocate(op: Op) -> Run:
    size = cta_group(op)
    op.converged()
    op.need("b32")
    space, (location, count) = spaces.take_space(op), op.operands(2)
    address, columns = op.address(location), op.lane_value(count)
    spaces.note_store_width(op, space, 4)
    op.program.manners[op.site] = Manner(needs_proxy_fence=False)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        cta, width = warp.cta, columns(warp, 0)
        if width not in (32, 64, 128, 256, 512):
            raise KernelFault(
                "illegal instruction", f"{width} columns are no power of two from 32 to 512"
            )
        if "relinquished" in cta.state:
            raise KernelFault(
                "illegal instruction", f"{cta.name} has given up its right to allocate"
            )
        starts = range(0, TMEM_COLUMNS, width)
        start = next((at for at in starts if not cta.tmem.allocated[at : at + width].any()), None)
        if start is None:
            waiters = cta.state.setdefault("TMEM waiters", Waiters())
            return Park(waiters, lambda: f"waits for {width} free columns of TMEM")
        if park := _meet_peer(warp, lanes, size, "allocate"):
            return park
        cta.tmem.allocated[start : start + width] = True
        cta.allocations[start] = width, Party(f"{warp.name} allocated them", op.site)
        spaces.store(
            warp, lanes, op.site, space, address(warp), np.full(WARP, start, U32), _BY_WARP
        )
        return None

    return run


@instruction("tcgen05.dealloc")
def free(op: Op) -> Run:
    size = cta_group(op)
    op.converged()
    op.need("b32")
    address, columns = map(op.lane_value, op.operands(2))

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        cta, start, width = warp.cta, address(warp, 0), columns(warp, 0)
        if cta.allocations.get(start, (None,))[0] != width:
            raise KernelFault(
                "illegal instruction", f"no {width} columns were allocated at {start:#x}"
            )
        if park := _meet_peer(warp, lanes, size, "free TMEM"):
            return park
        cta.tmem.view(start, width, _traffic(warp).stamp(warp, op.site), writes=True)
        cta.tmem.allocated[start : start + width] = False
        del cta.allocations[start]
        cta.state.get("TMEM waiters", Waiters()).wake(warp.time)
        return None

    return run


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(op: Op) -> Run:
    cta_group(op)
    op.converged()
    return lambda warp, lanes: warp.cta.state.update(relinquished=True)


@dataclass
class _Traffic:
    """A warp's own loads and stores of TMEM.

    The ISA lets another warp rely on them only after a wait and a fence, which strict mode asks
    for. NVIDIA's own kernels leave both out, and ptxas makes that safe.
    """

    timeline: Timeline | None
    issued: int = 0
    waited: int = 0

    def stamp(self, warp: Warp, site: Site) -> Access | None:
        if not self.timeline:
            return None
        self.issued += 1
        warp.meet()
        if not warp.machine.config.strict:
            warp.learn(self.timeline, self.issued)
        return Access(self.timeline, self.issued, warp.clock, site)


def _traffic(warp: Warp) -> _Traffic:
    if _Traffic not in warp.state:
        timelines = warp.cta.cluster.timelines
        warp.state[_Traffic] = _Traffic(timelines.new(warp.name) if timelines else None)
    traffic: _Traffic = warp.state[_Traffic]
    return traffic


@instruction("tcgen05.ld", "tcgen05.st")
def load_or_store(op: Op) -> Run:
    """Lane i of the warp moves consecutive columns of lane i of its quarter of TMEM."""
    op.need_target("tcgen05")
    op.converged()
    op.need("32x32b")
    op.need("b32")
    width, loads = (
        int(op.need(*(f"x{2**power}" for power in range(8)))[1:]),
        op.name == "tcgen05.ld",
    )
    registers, location = op.operands(2)[:: 1 if loads else -1]
    items, address = op.items(registers, width), op.lane_address(location)

    def words(warp: Warp) -> Array:
        lane, column = divmod(address(warp, 0), 1 << 16)
        quarter = warp.index % 4
        if lane != quarter * QUARTER:
            detail = (
                f"warp {warp.index} reaches TMEM from lane {quarter * QUARTER}, not from {lane}"
            )
            raise KernelFault("out of bounds", detail)
        access = _traffic(warp).stamp(warp, op.site)
        return warp.cta.tmem.view(column, width, access, writes=not loads, quarter=quarter)

    if not loads:
        readers = [op.read(item, U32) for item in items]

        def store(warp: Warp, lanes: Lanes) -> None:
            words(warp)[:] = np.array([read(warp) for read in readers]).T

        return store

    writers, slots = [op.write(item, U32) for item in items], set(map(op.destination, items))

    def load(warp: Warp, lanes: Lanes) -> None:
        source, result = words(warp), np.zeros((width, WARP), U32)
        finish = functools.cache(lambda: np.copyto(result, source.T))  # At the first call only.
        for write, row in zip(writers, result, strict=True):
            write(warp, lanes, row)
        warp.late_registers |= slots
        warp.late_loads.append(finish)
        later(warp, op.site, warp.time + _LATENCY, finish)

    return load


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(op: Op) -> Run:
    op.need_target("tcgen05")
    op.converged()

    def run(warp: Warp, lanes: Lanes) -> None:
        warp.time += _LATENCY * bool(warp.late_loads)
        warp.finish_loads()
        traffic = _traffic(warp)
        traffic.waited = traffic.issued

    return run


@instruction("tcgen05.fence::before_thread_sync")
def fence_before(op: Op) -> Run:
    op.need_target("tcgen05")

    def run(warp: Warp, lanes: Lanes) -> None:
        traffic = _traffic(warp)
        warp.learn(traffic.timeline, traffic.waited, lanes.bits)

    return run


@instruction("tcgen05.fence::after_thread_sync")
def fence_after(op: Op) -> Run:
    op.need_target("tcgen05")
    return lambda warp, lanes: warp.fence(TCGEN05_FENCED, lanes.bits)
