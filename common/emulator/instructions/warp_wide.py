"""Instructions through which the lanes of a warp exchange values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator.decoder import Op, Reader, Writer, instruction
from common.emulator.faults import KernelFault
from common.emulator.lanes import LANE_IDS, WARP, Lanes, true_lanes
from common.emulator.numerics import PRED, S64, U32, Array, DType
from common.emulator.syntax import Name, Operand, Pair
from common.emulator.warp import Exchange, Run, Warp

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


def _exchange(
    op: Op, members: Operand, offer: Reader, take: Callable[[Warp, Lanes, Lanes, Array], None]
) -> Run:
    op.converged(members)
    return Exchange(op.site.opcode, op.lane_value(members), offer, take)


@instruction("shfl.sync")
def shuffle(op: Op) -> Run:
    mode, dtype = op.need("up", "down", "bfly", "idx"), op.dtype(("b32",))
    destination, *sources, members = op.operands(5)
    write, write_flag = _value_and_flag(op, destination, dtype)
    value, offset, control = (op.read(source, U32) for source in sources)

    def take(warp: Warp, lanes: Lanes, group: Lanes, offered: Array) -> None:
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
        values = offered[source]
        if not group.full and (absent := lanes.mask & ~group.mask[source]).any():
            values[absent] = _UNDEFINED
            lane = int(absent.argmax())
            detail = f"lane {lane} reads lane {source[lane]}, which takes no part in the shuffle"
            warp.machine.report(KernelFault("inactive lane", detail), op.site)
        write(warp, lanes, values)
        write_flag(warp, lanes, inside)

    return _exchange(op, members, value, take)


@instruction("vote.sync")
def vote(op: Op) -> Run:
    mode = op.need("all", "any", "uni", "ballot")
    dtype = op.dtype(("b32" if mode == "ballot" else "pred",))
    destination, source, members = op.operands(3)
    write, read = op.write(destination, dtype), op.read(source, PRED)

    def take(warp: Warp, lanes: Lanes, group: Lanes, offered: Array) -> None:
        ayes = true_lanes(offered) & group.bits
        results = {"all": ayes == group.bits, "any": ayes != 0, "uni": ayes in (0, group.bits)}
        write(warp, lanes, np.full(WARP, results.get(mode, ayes), dtype))

    return _exchange(op, members, read, take)


@instruction("match.any.sync", "match.all.sync")
def match(op: Op) -> Run:
    destination, source, members = op.operands(3)
    read = op.read(source, op.dtype(("b32", "b64")))
    write, write_flag = _value_and_flag(op, destination, U32)

    def take(warp: Warp, lanes: Lanes, group: Lanes, offered: Array) -> None:
        alike = np.array([true_lanes(offered == value) & group.bits for value in offered], U32)
        everyone = alike == group.bits
        write(warp, lanes, alike if "any" in op.name else alike * everyone)
        write_flag(warp, lanes, everyone)

    return _exchange(op, members, read, take)


@instruction("redux.sync")
def reduce(op: Op) -> Run:
    function, dtype = REDUCTIONS[op.need(*REDUCTIONS)], op.dtype(("u32", "s32", "b32"))
    destination, source, members = op.operands(3)
    write, read = op.write(destination, dtype), op.read(source, dtype)

    def take(warp: Warp, lanes: Lanes, group: Lanes, offered: Array) -> None:
        write(warp, lanes, np.full(WARP, function.reduce(group.pick(offered), dtype=dtype)))

    return _exchange(op, members, read, take)


@instruction("elect.sync")
def elect(op: Op) -> Run:
    destination, members = op.operands(2)
    write, write_flag = _value_and_flag(op, op.expect(destination, Pair), U32)

    def take(warp: Warp, lanes: Lanes, group: Lanes, offered: Array) -> None:
        write(warp, lanes, np.full(WARP, group.first, U32))
        write_flag(warp, lanes, offered == group.first)

    return _exchange(op, members, lambda warp: LANE_IDS, take)


@instruction("activemask")
def active_mask(op: Op) -> Run:
    write = op.write(op.operands(1)[0], op.dtype(("b32",)))
    return lambda warp, lanes: write(warp, lanes, np.full(WARP, lanes.bits, U32))
