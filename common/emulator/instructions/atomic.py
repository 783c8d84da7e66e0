"""Atomics and memory fences. Every store is visible at once, so a fence only marks an ordering."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction, nothing
from common.emulator.instructions.compare import choose
from common.emulator.instructions.warp_wide import REDUCTIONS
from common.emulator.lanes import WARP, Lanes
from common.emulator.numerics import FLOATS, INTEGERS, TYPES, Array, flush_subnormals
from common.emulator.races import PROXY_FENCED
from common.emulator.warp import YIELD, Outcome, Run, Warp

SCOPES = ("cta", "cluster", "gpu", "sys")
SEMANTICS = ("relaxed", "acquire", "release", "acq_rel", "sc")
_ROUND_TRIP = 300

_UPDATES: dict[str, Callable[..., Array]] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: choose(new, old, old == expected),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def synchronise(warp: Warp) -> None:
    """Order this warp after every earlier atomic of the cluster, and before every later one.

    That is more than the ISA promises, so a race behind an atomic can be missed, never invented.
    """
    warp.time += _ROUND_TRIP  # So a warp that polls for another cluster soon ends its turn.
    if clock := warp.release():
        warp.cta.cluster.atomics.join(clock)
        warp.acquire(warp.cta.cluster.atomics)


@instruction("atom", "red")
def atomic(op: Op) -> Run:
    op.ignore(*SCOPES, *SEMANTICS, "noftz")
    space, name = spaces.take_space(op), op.need(*_UPDATES)
    kind = op.need(*INTEGERS, "f16", "bf16", "f32", "f64", "f16x2", "bf16x2")
    dtype, returns = TYPES[kind], op.name == "atom"
    element = FLOATS.get(kind.removesuffix("x2"), dtype)
    operands = op.operands(returns + (3 if name == "cas" else 2))
    write = op.write(operands[0], dtype) if returns else None
    address = op.address(operands[returns])
    readers = [op.read(operand, dtype) for operand in operands[returns + 1 :]]
    spaces.note_store_width(op, space, dtype.itemsize)
    flush = kind == "f32" and space == "global"

    def update(*values: Array) -> Array:
        values = tuple(value.view(element) for value in values)
        if flush:
            return flush_subnormals(_UPDATES[name](*map(flush_subnormals, values)))
        return _UPDATES[name](*values).astype(element)

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        old, inputs = np.zeros(WARP, dtype), [read(warp) for read in readers]
        addresses = lanes.pick(address(warp))
        for chosen, cells, index in spaces.locate(
            warp, lanes, op.site, space, addresses, dtype.itemsize, spaces.UPDATE
        ):
            for lane, cell in zip(lanes.index[chosen], index, strict=True):
                target = cells[cell : cell + 1].view(dtype)
                old[lane] = target[0]
                target[:] = update(target, *(value[lane : lane + 1] for value in inputs)).view(
                    dtype
                )
        if write:
            write(warp, lanes, old)
        synchronise(warp)
        return YIELD if returns else None

    return run


@instruction("fence", "membar")
def fence(op: Op) -> Run:
    op.ignore(*SCOPES, *SEMANTICS, "gl", "mbarrier_init")
    op.operands(0)
    return nothing


@instruction("fence.proxy.async")
def proxy_fence(op: Op) -> Run:
    op.operands(0)
    if op.take("global", "shared::cta", "shared::cluster") == "global":
        return nothing
    return lambda warp, lanes: warp.fence(PROXY_FENCED)
