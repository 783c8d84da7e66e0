"""wgmma: Hopper's asynchronous MMA, which starts once all four warps of a warpgroup have issued it.

At issue, the accumulator's registers become rows of an array of NaNs, which is filled when the
MMA completes. To read them before its wait is a fault, or unchecked gives NaN.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from common.emulator import tensor_core
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault, Party, Site
from common.emulator.flow import Flow
from common.emulator.instructions.mma import a_rows, to_fragments
from common.emulator.lanes import WARP, Lanes
from common.emulator.numerics import F32, PRED, U32, U64, Array
from common.emulator.queues import Queue
from common.emulator.races import Access, Clock
from common.emulator.syntax import Vector
from common.emulator.warp import Instruction, Outcome, Run, Warp

_WARPS, _M, _K, _ROW_BYTES = 4, 64, 16, 32
_SWIZZLES = (0, 128, 64, 32)
_LATENCY = 60
_FP8 = ("e4m3", "e5m2")


class _Part(NamedTuple):
    """One warp's share of an MMA."""

    site: Site
    descriptors: tuple[int, ...]
    a_registers: Array | None
    accumulator: list[Array] | None
    result: Array
    clock: Clock | None


class _Warpgroup:
    def __init__(self, first: Warp) -> None:
        self.queue = Queue(first, "wgmma queue")
        self.fenced = [False] * _WARPS
        self.parts: dict[int, dict[int, _Part]] = defaultdict(dict)


def _warpgroup(warp: Warp) -> _Warpgroup:
    first = warp.cta.warps[warp.index // _WARPS * _WARPS]
    if _Warpgroup not in first.state:
        first.state[_Warpgroup] = _Warpgroup(first)
    group: _Warpgroup = first.state[_Warpgroup]
    return group


def _read(warp: Warp, descriptor: int, rows: int, transposed: bool, access: Access | None) -> Array:
    swizzle = _SWIZZLES[descriptor >> 62]
    if transposed:
        chunks = tensor_core.transposed_chunks(descriptor, swizzle, rows)
    else:
        chunks = tensor_core.operand_chunks(descriptor, swizzle, rows, _ROW_BYTES)
    return tensor_core.by_row(warp.cta.shared.read_chunks(chunks, access), transposed)


@instruction("wgmma.mma_async")
def mma(op: Op) -> Run:
    op.need_target("Hopper")
    op.whole_warp()
    op.need("f32")
    a_kind = op.need("f16", "bf16", "tf32", *_FP8)
    b_kind = op.need(*_FP8) if a_kind in _FP8 else op.need(a_kind)
    # A row of either operand is always 32 bytes, and only 16-bit values can be transposed.
    k = 2 * _K if a_kind in _FP8 else _K // 2 if a_kind == "tf32" else _K
    n = int(re.findall(r"\d+", op.need(*(f"m64n{n}k{k}" for n in range(8, 257, 8))))[1])
    d, a, b, scale_d, a_sign, b_sign, *transposes = op.operands(*(7, 8) if k == _K else (6,))
    *_, a_transposed, b_transposed = False, False, *(bool(op.immediate(t)) for t in transposes)
    negate = op.immediate(a_sign) * op.immediate(b_sign) < 0
    slots = [op.destination(item) for item in op.items(d, n // 2)]
    if any(op.program.registers.dtype(slot) != U32 for slot in slots):
        raise op.error("accumulates in 32-bit registers")
    op.program.wgmma_results.update(slots)
    a_readers = [op.read(item, U32) for item in op.items(a, 4)] if isinstance(a, Vector) else []
    descriptors = [op.lane_value(operand, U64) for operand in ([b] if a_readers else [b, a])]
    accumulates = op.lane_value(scale_d, PRED)

    def compute(warp: Warp, parts: list[_Part], access: Access | None) -> None:
        b_descriptor, *a_descriptor = parts[0].descriptors
        warp.cta.visit(access)
        b_bytes = _read(warp, b_descriptor, n, b_transposed, access)
        if a_descriptor:
            a_bytes = _read(warp, a_descriptor[0], _M, a_transposed, access)
        else:
            a_bytes = np.concatenate([a_rows(np.asarray(part.a_registers)) for part in parts])
        left, right = tensor_core.decode(a_bytes, a_kind), tensor_core.decode(b_bytes, b_kind)
        products = to_fragments((-left if negate else left) @ right.T)
        for part, product in zip(parts, products, strict=True):
            before = np.concatenate(part.accumulator).view(F32) if part.accumulator else None
            part.result[:] = tensor_core.accumulate(product.ravel(), before).view(U32)

    def start(warp: Warp, group: _Warpgroup, parts: list[_Part]) -> None:
        for other in parts:
            if (other.site, other.descriptors) != (op.site, parts[0].descriptors):
                detail = (
                    "the warps of a warpgroup must issue the same wgmma, with equal descriptors"
                )
                raise KernelFault("illegal instruction", detail, Party("another warp", other.site))
            if parts[0].clock and other.clock:
                parts[0].clock.join(other.clock)
        begin, end = warp.cta.occupy("tensor cores", warp.time, n // 2)
        machine = warp.machine
        machine.record(warp.cta, "tensor cores", begin, end, op.site)
        machine.counters.add(
            op.site, mma_instructions=1, mma_k=k, mma_macs=_M * n * k, tensor_core_cycles=n // 2
        )
        time = end + machine.latency(_LATENCY)
        group.queue.issue(
            warp, op.site, time, parts[0].clock, lambda access: compute(warp, parts, access)
        )

    def run(warp: Warp, lanes: Lanes) -> None:
        group, place, regs = _warpgroup(warp), warp.index % _WARPS, warp.regs
        if not group.fenced[place]:
            raise KernelFault(
                "illegal instruction", "a warp's first wgmma needs a wgmma.fence before it"
            )
        part = _Part(
            op.site,
            tuple(descriptor(warp, 0) for descriptor in descriptors),
            np.array([read(warp) for read in a_readers]) if a_readers else None,
            [regs[slot] for slot in slots] if accumulates(warp, 0) else None,
            np.full(len(slots) * WARP, 0xFFFFFFFF, U32),
            warp.release(),
        )
        for slot, row in zip(slots, part.result.reshape(-1, WARP), strict=True):
            regs[slot] = row
        number = warp.wgmmas = warp.wgmmas + 1
        if warp.order:
            warp.wgmma_timeline = group.queue.timeline
            warp.unwaited[id(part.result)] = number, op.site, part.result
        group.queue.include(warp, number)
        group.parts[number][place] = part
        if len(group.parts[number]) == _WARPS:
            parts = group.parts.pop(number)
            start(warp, group, [parts[index] for index in range(_WARPS)])

    return run


@instruction("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group")
def order(op: Op) -> Run:
    op.need_target("Hopper")
    op.converged()
    pending = op.immediate(op.operands(1)[0]) if op.name == "wgmma.wait_group" else 0

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        group = _warpgroup(warp)
        if op.name == "wgmma.wait_group":
            warp.meet()  # Every lane has issued the MMAs that any lane now sees complete.
            if not (park := group.queue.wait(warp, [warp], pending)):
                due = group.queue.due([warp], pending)
                warp.unwaited = {key: mma for key, mma in warp.unwaited.items() if mma[0] > due}
            return park
        if op.name == "wgmma.fence":
            group.fenced[warp.index % _WARPS] = True
        else:
            group.queue.commit(warp)
        return None

    return run


def guard_results(code: list[Instruction], flow: Flow, results: set[int]) -> None:
    """Make each instruction that may read a wgmma's result check that it has been waited for."""
    slots, pc = flow.with_copies(results), 0
    while slots and pc < len(code):
        each = code[pc]
        if not slots.isdisjoint(each.reads):
            readers = flow.readers_of(slots, range(pc, pc + each.length))
            code[pc] = each._replace(run=_guarded(each.run, readers)) if readers else each
        pc += each.length


def _guarded(run: Run, readers: dict[int, Site]) -> Run:
    def guarded(warp: Warp, lanes: Lanes) -> Outcome:
        for slot in readers if warp.unwaited else ():
            if mma := warp.unwaited.get(id(warp.regs[slot].base)):
                warp.strand.pc, pc = readers[slot].index, warp.strand.pc  # The fault's line.
                detail = (
                    f"{warp.name} reads the result of a wgmma that may still be running. Put a "
                    "wgmma.commit_group and a wgmma.wait_group between the two"
                )
                fault = KernelFault("race", detail, Party(f"{warp.name} issued it", mma[1]))
                warp.machine.report(fault, readers[slot])
                warp.strand.pc = pc
        return run(warp, lanes)

    return guarded
