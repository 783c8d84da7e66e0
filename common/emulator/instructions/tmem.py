"""tcgen05's tensor memory: allocation, loads and stores, and the fences that order them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from common.emulator import spaces
from common.emulator.barriers import Meeting
from common.emulator.cta import Cta
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault, Party, Site
from common.emulator.lanes import WARP, Lanes
from common.emulator.memory import QUARTER, TMEM_COLUMNS, TMEM_LANES
from common.emulator.numerics import U16, U32, Array
from common.emulator.queues import later
from common.emulator.races import TCGEN05_FENCED, Access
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


def _shares_its_sm(cta: Cta) -> bool:
    """Whether another CTA is taken to hold TMEM's first columns: if one fits, then in some runs."""
    machine = cta.cluster.machine
    return machine.ctas_an_sm > 1 and (machine.config.seed + cta.cluster.number) % 2 == 1


def _check_peer_has_allocated(warp: Warp, site: Site, start: int) -> None:
    peer = warp.cta.cluster.cta(warp.cta.rank ^ 1)
    made: Access | None = peer.state.get(("allocation", start))
    if made and not warp.clock.has_heard(made.timeline, made.moment):
        detail = (
            f"{warp.name} may free the pair's TMEM before {peer.name} has allocated it, which "
            "fails the launch on a B300. Put a cluster barrier between the two"
        )
        party = Party(f"{made.timeline.name} allocates", made.site)
        warp.machine.report(KernelFault("race", detail, party), site)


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
        starts = range(0, TMEM_COLUMNS, width)[:: -1 if _shares_its_sm(cta) else 1]
        start = next((at for at in starts if not cta.tmem.allocated[at : at + width].any()), None)
        if start is None:
            waiters = cta.state.setdefault("TMEM waiters", Waiters())
            return Park(waiters, lambda: f"waits for {width} free columns of TMEM")
        if park := _meet_peer(warp, lanes, size, "allocate"):
            return park
        cta.tmem.allocated[start : start + width] = True
        cta.allocations[start] = width, Party(f"{warp.name} allocated them", op.site)
        cta.state.setdefault("first column", start)
        cta.state["allocation", start] = warp.access(op.site)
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
        if size == 2:
            _check_peer_has_allocated(warp, op.site, start)
        warp.meet()
        cta.tmem.free(start, width, warp.access(op.site))
        del cta.allocations[start]
        cta.state.get("TMEM waiters", Waiters()).wake(warp.time)
        return None

    return run


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(op: Op) -> Run:
    cta_group(op)
    op.converged()
    return lambda warp, lanes: warp.cta.state.update(relinquished=True)


class _Traffic:
    """A warp's own loads of TMEM, or its stores.

    The ISA lets the warp rely on them after a wait, and another warp after a fence as well.
    NVIDIA's own kernels leave out the fence and a load's wait, and ptxas makes that safe.
    """

    def __init__(self, warp: Warp, kind: str) -> None:
        self._warp, self._loads = warp, kind == "ld"
        self._issued = self._waited = 0
        self._timeline = None
        if timelines := warp.cta.cluster.timelines:
            self._timeline = timelines.new(warp.name, ordered=False, cta=warp.cta.index)
            self._timeline.stand_ins.append(timelines.column())
            self._timeline.needs = (
                f"a tcgen05.wait::{kind}, and for another warp then a "
                "tcgen05.fence::before_thread_sync and a barrier"
            )

    def stamp(self, site: Site) -> Access | None:
        if not self._timeline:
            return None
        self._issued += 1
        self._warp.meet()
        if self._loads:
            self._complete_in_practice()
        return Access(self._timeline, self._issued, self._warp.clock, site)

    def wait(self) -> None:
        if self._timeline and self._warp.order and self._waited < self._issued:
            self._waited = self._issued
            self._warp.order.learn_privately(self._timeline, self._waited)
            self._complete_in_practice()

    def fence(self, lanes: int) -> None:
        self._warp.learn(self._timeline, self._waited, lanes)

    def _complete_in_practice(self) -> None:
        if self._timeline and (order := self._warp.order):
            order.learn(order.live, self._timeline, self._issued, self._timeline.stand_ins[0])


def _traffic(warp: Warp, kind: str) -> _Traffic:
    if (_Traffic, kind) not in warp.state:
        warp.state[_Traffic, kind] = _Traffic(warp, kind)
    traffic: _Traffic = warp.state[_Traffic, kind]
    return traffic


# For each shape: the registers of one repeat, and the lane and column of register r of thread t.
# The ISA has only pictures of these. They are the layouts of CUTLASS's copy_traits_sm100.hpp.
_SHAPES: dict[str, tuple[int, Callable[[Array, Array], tuple[Array, Array]]]] = {
    "32x32b": (1, lambda t, r: (t, r)),
    "16x64b": (1, lambda t, r: (t // 4 + 8 * (t % 2), 2 * r + t // 2 % 2)),
    "16x128b": (2, lambda t, r: (t // 4 + 8 * (r % 2), 4 * (r // 2) + t % 4)),
    "16x256b": (4, lambda t, r: (t // 4 + 8 * (r // 2 % 2), 8 * (r // 4) + 2 * (t % 4) + r % 2)),
    "16x32bx2": (1, lambda t, r: (t % 16, r)),
}


@instruction("tcgen05.ld", "tcgen05.st")
def load_or_store(op: Op) -> Run:
    """A warp moves columns of its quarter of TMEM's lanes, or of half of that quarter."""
    op.need_target("tcgen05")
    op.whole_warp()
    op.need("b32")
    shape, loads = op.need(*_SHAPES), op.name == "tcgen05.ld"
    packed = bool(op.take("pack::16b" if loads else "unpack::16b"))
    count = _SHAPES[shape][0] * int(op.need(*(f"x{2**power}" for power in range(8)))[1:])
    operands = [*op.operands(3 if shape == "16x32bx2" else 2)]
    registers = operands.pop(0 if loads else -1)
    items, address = op.items(registers, count), op.address(operands[0])
    # In 16x32bx2, the upper half of the threads makes an access of its own, some columns on.
    shifts = [0, *map(op.immediate, operands[1:])]
    threads = WARP // len(shifts)
    rows, columns = _SHAPES[shape][1](*np.meshgrid(np.arange(threads), np.arange(count)))
    height, width = int(rows.max()) + 1, (int(columns.max()) + 1) * (1 + packed)
    # With packing, a register holds the low halves of two neighbouring columns.
    index: Any = (rows[..., None], 4 * columns[..., None] + [0, 2]) if packed else (rows, columns)
    is_plain = shape == "32x32b" and not packed

    def words(warp: Warp, lanes: Lanes) -> list[Array]:
        first, *others = dict.fromkeys(lanes.pick(address(warp)).tolist())
        if others:
            detail = (
                f"the lanes of a warp must give one address, and give {first:#x} and "
                f"{others[0]:#x}. Give that of the warp's first lane of TMEM: each thread then "
                "gets its own"
            )
            raise KernelFault("illegal instruction", detail)
        lane, column = divmod(first, 1 << 16)
        quarter, (part, within) = warp.index % 4, divmod(lane % TMEM_LANES, QUARTER)
        if part != quarter or within % height:
            detail = (
                f"warp {warp.index} reaches TMEM from lane {quarter * QUARTER}, not from {lane}"
            )
            raise KernelFault("out of bounds", detail)
        access, half = _traffic(warp, op.name[-2:]).stamp(op.site), within // height
        where = (not loads, quarter, half if height < QUARTER else None)
        views = (warp.cta.tmem.view(column + shift, width, access, *where) for shift in shifts)
        return [view.view(U16 if packed else U32) for view in views]

    if not loads:
        readers = [op.read(item, U32) for item in items]

        def store(warp: Warp, lanes: Lanes) -> None:
            values = np.array([read(warp) for read in readers])
            for view, part in zip(words(warp, lanes), np.hsplit(values, len(shifts)), strict=True):
                view[index] = part[..., None].view(U16) if packed else part

        return store

    writers, slots = [op.write(item, U32) for item in items], [*map(op.destination, items)]
    as_they_are = all(op.program.registers.dtype(slot) == U32 for slot in slots)

    def load(warp: Warp, lanes: Lanes) -> None:
        views, result = words(warp, lanes), np.zeros((count, WARP), U32)

        def finish() -> None:
            parts = result.reshape(count, -1, threads).swapaxes(0, 1)
            for part, view in zip(parts, views, strict=False):
                part[:] = view.T if is_plain else view[index].view(U32).reshape(count, threads)
            views.clear()  # Only the first call reads.

        if lanes.full and as_they_are:
            for slot, row in zip(slots, result, strict=True):
                warp.regs[slot] = row
        else:
            for write, row in zip(writers, result, strict=True):
                write(warp, lanes, row)
        warp.late_registers.update(slots)
        warp.late_loads.append(finish)
        later(warp, op.site, warp.time + _LATENCY, finish)

    return load


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(op: Op) -> Run:
    op.need_target("tcgen05")
    op.converged()

    def run(warp: Warp, lanes: Lanes) -> None:
        if op.name.endswith("ld"):
            warp.time += _LATENCY * bool(warp.late_loads)
            warp.finish_loads()
        _traffic(warp, op.name[-2:]).wait()

    return run


@instruction("tcgen05.fence::before_thread_sync")
def fence_before(op: Op) -> Run:
    op.need_target("tcgen05")

    def run(warp: Warp, lanes: Lanes) -> None:
        for kind in ("ld", "st"):
            if traffic := warp.state.get((_Traffic, kind)):
                traffic.fence(lanes.bits)

    return run


@instruction("tcgen05.fence::after_thread_sync")
def fence_after(op: Op) -> Run:
    op.need_target("tcgen05")
    return lambda warp, lanes: warp.fence(TCGEN05_FENCED, lanes.bits)
