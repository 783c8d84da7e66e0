"""Atomics and memory fences."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction, nothing
from common.emulator.instructions.compare import choose
from common.emulator.instructions.warp_wide import REDUCTIONS
from common.emulator.lanes import EVERY_LANE, WARP, Lanes
from common.emulator.numerics import FLOATS, INTEGERS, TYPES, Array, flush_subnormals
from common.emulator.races import clocks
from common.emulator.races.rules import Manner
from common.emulator.warp import YIELD, Outcome, Run, Warp

SCOPES = ("cta", "cluster", "gpu", "sys")
SEMANTICS = ("relaxed", "acquire", "release", "acq_rel", "sc")
ROUND_TRIP = 300
"""The cycles that a strong access takes, so that a warp which polls soon ends its turn."""

_UPDATES: dict[str, Callable[..., Array]] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: choose(new, old, old == expected),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


class Strength(NamedTuple):
    """The scopes at which a strong access acquires and releases, if it does."""

    acquires: int | None
    releases: int | None


def take_strength(op: Op, semantics: str, scope: str) -> Strength:
    """With the instruction's defaults."""
    semantics, reach = op.take(*SEMANTICS) or semantics, clocks.SCOPES[op.take(*SCOPES) or scope]
    op.program.manners[op.site] = Manner(reach)
    return Strength(
        reach if semantics in ("acquire", "acq_rel", "sc") else None,
        reach if semantics in ("release", "acq_rel", "sc") else None,
    )


def synchronise(warp: Warp, lanes: int = EVERY_LANE) -> None:
    """After a sequentially consistent fence, no flag can be seen in an older state than now."""
    if warp.order:
        warp.order.see_flags(lanes, warp.machine.flags.writes)


@instruction("atom", "red")
def atomic(op: Op) -> Run:
    op.ignore("noftz")
    count, hinted = int((op.take("v2", "v4", "v8") or "v1")[1:]), bool(op.take("L2::cache_hint"))
    acquires, releases = take_strength(op, "relaxed", "gpu")
    space, name = spaces.take_space(op), op.need(*_UPDATES)
    kind = op.need(*INTEGERS, "f16", "bf16", "f32", "f64", "f16x2", "bf16x2")
    dtype, returns = TYPES[kind], op.name == "atom"
    element = FLOATS.get(kind.removesuffix("x2"), dtype)
    operands = op.operands(returns + (3 if name == "cas" else 2) + hinted)[: -1 if hinted else None]
    writers = [op.write(item, dtype) for item in op.items(operands[0], count)] if returns else []
    address, size = op.address(operands[returns]), count * dtype.itemsize
    readers = [
        [op.read(item, dtype) for item in op.items(operand, count)]
        for operand in operands[returns + 1 :]
    ]
    spaces.note_store_width(op, space, size)
    flush = kind == "f32" and space == "global"

    def update(*values: Array) -> Array:
        values = tuple(value.view(element) for value in values)
        if flush:
            return flush_subnormals(_UPDATES[name](*map(flush_subnormals, values)))
        return _UPDATES[name](*values).astype(element)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        old = np.zeros((WARP, count), dtype)
        inputs = [np.array([read(warp) for read in vector]).T.copy() for vector in readers]
        addresses, flags = address(warp), warp.machine.flags
        for chosen, cells, index in spaces.locate(
            warp, lanes, op.site, space, lanes.pick(addresses), size, spaces.UPDATE
        ):
            for lane, cell in zip(lanes.index[chosen].tolist(), index, strict=True):
                target = cells[cell : cell + 1].view(dtype)
                old[lane], before = target, target.tobytes()
                target[:] = update(target, *(value[lane] for value in inputs)).view(dtype)
                if order := warp.order:
                    word, after = (
                        spaces.word_at(warp, space, addresses.item(lane)),
                        target.tobytes(),
                    )
                    if returns:  # The ISA lets no red acquire, even with a fence after it.
                        flags.read(word, before, order, 1 << lane, acquires, polls=False)
                    if name != "cas" or after != before:
                        flags.write(word, before, after, order, lane, releases, update=True)
        for write, values in zip(writers, old.T.copy(), strict=False):
            write(warp, lanes, values)
        warp.time += ROUND_TRIP
        return YIELD if returns else None

    return run


@instruction("fence", "membar")
def fence(op: Op) -> Run:
    op.operands(0)
    op.ignore("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    semantics = op.take(*SEMANTICS) or ("sc" if op.name == "membar" else "acq_rel")
    scope = clocks.SCOPES[op.need(*clocks.SCOPES)]
    if op.take("mbarrier_init"):
        return nothing  # Here any barrier publishes an init.

    def run(warp: Warp, lanes: Lanes) -> None:
        if semantics == "sc":
            synchronise(warp, lanes.bits)
        if warp.order:
            warp.order.fence(lanes.bits, scope, semantics != "release", semantics != "acquire")

    return run


@instruction("fence.proxy.async")
def proxy_fence(op: Op) -> Run:
    op.operands(0)
    space = op.take("global", "shared::cta", "shared::cluster")
    rows = [clocks.PROXY_FENCED] * (space != "global")
    rows += [clocks.GLOBAL_FENCED] * (space in ("global", None))

    def run(warp: Warp, lanes: Lanes) -> None:
        for row in rows:
            warp.fence(row, lanes.bits)

    return run
