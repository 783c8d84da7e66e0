"""Instructions through which the lanes of a warp exchange values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator.decoder import Op, Writer, instruction
from common.emulator.faults import KernelFault
from common.emulator.lanes import LANE_IDS, WARP, Lanes, lanes_of, true_lanes
from common.emulator.numerics import PRED, S64, U32, DType
from common.emulator.syntax import Name, Operand, Pair
from common.emulator.warp import Run, Warp

REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNDEFINED = 0xFFFFFFFF
"""A NaN, as unwritten memory is."""


def _value_and_flag(op: Op, destination: Operand, dtype: DType) -> tuple[Writer, Writer]:
    value, flag = destination if isinstance(destination, Pair) else (destination, Name("_"))
    return op.write(value, dtype), op.write(flag, PRED)


def check_in_mask(lane: int, mask: int) -> None:
    if not mask >> lane & 1:
        raise KernelFault("illegal instruction", f"lane {lane} is not in its mask {mask:#x}")


def _by_group(op: Op, members: Operand, run: Callable[[Warp, Lanes], None]) -> Run:
    """Run once for each group of lanes that names the same member mask."""
    op.converged(members)
    masks = op.lane_value(members)

    def each(warp: Warp, lanes: Lanes) -> None:
        left = lanes.bits
        while left:
            lane = lanes_of(left).first
            mask = masks(warp, lane)
            check_in_mask(lane, mask)
            run(warp, lanes_of(left & mask))
            left &= ~mask
        if warp.order:
            warp.order.go_in_step()

    return each


@instruction("shfl.sync")
def shuffle(op: Op) -> Run:
    mode, dtype = op.need("up", "down", "bfly", "idx"), op.dtype(("b32",))
    destination, *sources, members = op.operands(5)
    write, write_flag = _value_and_flag(op, destination, dtype)
    value, offset, control = (op.read(source, U32) for source in sources)

    def run(warp: Warp, lanes: Lanes) -> None:
        by, bounds = offset(warp).astype(S64) & 31, control(warp).astype(S64)
        segment = bounds >> 8 & 31
        first = LANE_IDS & segment
        edge = first | bounds & 31 & ~segment
        if mode == "up":
            source, inside = LANE_IDS - by, LANE_IDS - by >= edge
        else:
            source = {"down": LANE_IDS + by, "bfly": LANE_IDS ^ by, "idx": first | by & ~segment}[
                mode
            ]
            inside = source <= edge
        source = np.where(inside, source, LANE_IDS)
        values = value(warp)[source]
        if not lanes.full and (absent := lanes.mask & ~lanes.mask[source]).any():
            values[absent] = _UNDEFINED
            lane = int(absent.argmax())
            detail = f"lane {lane} reads lane {source[lane]}, which takes no part in the shuffle"
            warp.machine.report(KernelFault("inactive lane", detail), op.site)
        write(warp, lanes, values)
        write_flag(warp, lanes, inside)

    return _by_group(op, members, run)


@instruction("vote.sync")
def vote(op: Op) -> Run:
    mode = op.need("all", "any", "uni", "ballot")
    dtype = op.dtype(("b32" if mode == "ballot" else "pred",))
    destination, source, members = op.operands(3)
    write, read = op.write(destination, dtype), op.read(source, PRED)

    def run(warp: Warp, lanes: Lanes) -> None:
        ayes = true_lanes(read(warp)) & lanes.bits
        results = {"all": ayes == lanes.bits, "any": ayes != 0, "uni": ayes in (0, lanes.bits)}
        write(warp, lanes, np.full(WARP, results.get(mode, ayes), dtype))

    return _by_group(op, members, run)


@instruction("match.any.sync", "match.all.sync")
def match(op: Op) -> Run:
    destination, source, members = op.operands(3)
    read = op.read(source, op.dtype(("b32", "b64")))
    write, write_flag = _value_and_flag(op, destination, U32)

    def run(warp: Warp, lanes: Lanes) -> None:
        values = read(warp)
        alike = np.array([true_lanes(values == value) & lanes.bits for value in values], U32)
        everyone = alike == lanes.bits
        write(warp, lanes, alike if "any" in op.name else alike * everyone)
        write_flag(warp, lanes, everyone)

    return _by_group(op, members, run)


@instruction("redux.sync")
def reduce(op: Op) -> Run:
    function, dtype = REDUCTIONS[op.need(*REDUCTIONS)], op.dtype(("u32", "s32", "b32"))
    destination, source, members = op.operands(3)
    write, read = op.write(destination, dtype), op.read(source, dtype)

    def run(warp: Warp, lanes: Lanes) -> None:
        write(warp, lanes, np.full(WARP, function.reduce(lanes.pick(read(warp)), dtype=dtype)))

    return _by_group(op, members, run)


@instruction("elect.sync")
def elect(op: Op) -> Run:
    destination, members = op.operands(2)
    write, write_flag = _value_and_flag(op, op.expect(destination, Pair), U32)

    def run(warp: Warp, lanes: Lanes) -> None:
        write(warp, lanes, np.full(WARP, lanes.first, U32))
        write_flag(warp, lanes, lanes_of(1 << lanes.first).mask)

    return _by_group(op, members, run)


@instruction("activemask")
def active_mask(op: Op) -> Run:
    write = op.write(op.operands(1)[0], op.dtype(("b32",)))
    return lambda warp, lanes: write(warp, lanes, np.full(WARP, lanes.bits, U32))
