"""Loads and stores, of scalars, vectors and 8×8 matrices."""

from __future__ import annotations

import functools
from collections import defaultdict

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction, nothing
from common.emulator.instructions.atomic import ROUND_TRIP, Strength, take_strength
from common.emulator.lanes import WARP, Lanes, lanes_of
from common.emulator.numerics import U16, U32, Array, DType
from common.emulator.races.clocks import GPU
from common.emulator.races.rules import Manner
from common.emulator.syntax import Operand
from common.emulator.warp import YIELD, Outcome, Run, Warp

_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "L2::64B", "L2::128B", "L2::256B"),
    *(f"{level}::{priority}" for level in ("L1", "L2") for priority in _PRIORITIES),
)


def _decode(op: Op) -> tuple[str, DType, int, Strength | None, tuple[Operand, ...]]:
    """The space, the type, how many of it, whether other threads may watch, and the operands."""
    op.ignore(*CACHE_HINTS)
    strong = None
    if op.take("volatile"):
        strong = Strength(None, None)
        op.program.manners[op.site] = Manner(GPU, volatile_data=True)
    elif {"relaxed", "acquire", "release"} & {*op.modifiers}:
        strong = take_strength(op, "relaxed", "gpu")
    count = int((op.take("v2", "v4", "v8") or "v1")[1:])
    operands = op.operands(3 if op.take("L2::cache_hint") else 2)
    return spaces.take_space(op), op.dtype(), count, strong, operands


@instruction("ld", "ldu")
def load(op: Op) -> Run:
    space, dtype, count, strong, (destination, source, *_) = _decode(op)
    writers = [op.write(item, dtype) for item in op.items(destination, count)]
    address, size, kind = (
        op.address(source),
        count * dtype.itemsize,
        spaces.LOAD._replace(atomic=bool(strong)),
    )

    @functools.cache
    def used() -> list[bool]:
        """For each element, whether anything reads it. A load that nothing reads is taken whole."""
        items, is_read = op.items(destination, count), op.program.is_read
        found = [bool(op.variable(item)) and is_read(op.destination(item)) for item in items]
        return found if any(found) and not strong else [True]

    def observe(warp: Warp, lanes: Lanes, addresses: Array, data: Array) -> bool:
        """Acquire through each flag, which may have an older value to show. Was any so?"""
        assert strong and warp.order
        places, stale = defaultdict(list), False
        for place, at in enumerate(addresses.tolist()):
            places[at].append(place)
        for at, rows in places.items():
            word, value = spaces.word_at(warp, space, at), data[rows[0]].tobytes()
            readers, polls = (
                sum(1 << lanes.ids[row] for row in rows),
                op.site in op.program.flow.steering,
            )
            seen = warp.machine.flags.read(word, value, warp.order, readers, strong.acquires, polls)
            data[rows] = np.frombuffer(seen, np.uint8)
            stale |= seen != value
        return stale

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        addresses = lanes.pick(address(warp))
        if count == 1 or all(used()):
            data = spaces.load(warp, lanes, op.site, space, addresses, size, kind)
        else:
            data = spaces.load_elements(warp, lanes, op.site, space, addresses, size, used())
        if strong and not (warp.order and observe(warp, lanes, addresses, data)):
            warp.time += ROUND_TRIP
        for write, values in zip(writers, lanes.spread(data).view(dtype).T.copy(), strict=True):
            write(warp, lanes, values)
        return YIELD if strong and op.site in op.program.flow.steering else None

    return run


@instruction("st")
def store(op: Op) -> Run:
    space, dtype, count, strong, (destination, source, *_) = _decode(op)
    readers = [op.read(item, dtype) for item in op.items(source, count)]
    address, kind = op.address(destination), spaces.STORE._replace(atomic=bool(strong))
    spaces.note_store_width(op, space, count * dtype.itemsize)

    def run(warp: Warp, lanes: Lanes) -> None:
        data = lanes.pick(np.array([read(warp) for read in readers]).T)
        addresses, size = lanes.pick(address(warp)), count * dtype.itemsize
        if op.guarded and warp.order:
            stores = warp.order.timeline.stores
            stores[op.site] = stores.get(op.site, 0) | lanes.bits
        if not strong:
            spaces.store(warp, lanes, op.site, space, addresses, data, kind)
            return
        warp.time += ROUND_TRIP
        for part, cells, index in spaces.locate(warp, lanes, op.site, space, addresses, size, kind):
            for lane, at, cell, row in zip(
                lanes.index[part].tolist(), addresses[part].tolist(), index, data[part], strict=True
            ):
                old, cells[cell] = cells[cell].tobytes(), row.tobytes()
                if warp.order:
                    change = spaces.word_at(warp, space, at), old, row.tobytes()
                    warp.machine.flags.write(*change, warp.order, lane, strong.releases, False)

    return run


@instruction("ldmatrix", "stmatrix")
def matrices(op: Op) -> Run:
    """Lane 8i + r names row r of matrix i. Lane 4r + c holds the cth pair of row r of each."""
    op.whole_warp()
    op.need("m8n8")
    op.need("b16")
    count, transposed, space = (
        int(op.need("x1", "x2", "x4")[1:]),
        op.take("trans"),
        spaces.take_space(op),
    )
    loads = op.name == "ldmatrix"
    registers, location = op.operands(2)[:: 1 if loads else -1]
    address, rows = op.address(location), lanes_of((1 << 8 * count) - 1)
    kind = (spaces.LOAD if loads else spaces.STORE)._replace(whole=True)
    axes = (0, 2, 1) if transposed else (0, 1, 2)

    if loads:
        writers = [op.write(item, U32) for item in op.items(registers, count)]

        def run_load(warp: Warp, lanes: Lanes) -> None:
            data = spaces.load(warp, rows, op.site, space, rows.pick(address(warp)), 16, kind)
            fragments = data.view(U16).reshape(count, 8, 8).transpose(axes).ravel().view(U32)
            for write, values in zip(writers, fragments.reshape(count, WARP), strict=True):
                write(warp, lanes, values)

        return run_load

    readers = [op.read(item, U32) for item in op.items(registers, count)]

    def run_store(warp: Warp, lanes: Lanes) -> None:
        data = np.array([read(warp) for read in readers]).view(U16).reshape(count, 8, 8)
        spaces.store(
            warp, rows, op.site, space, rows.pick(address(warp)), data.transpose(axes), kind
        )

    return run_store


@instruction("prefetch", "prefetchu")
def prefetch(op: Op) -> Run:
    op.ignore("L1", "L2", "tensormap", *CACHE_HINTS)
    spaces.take_space(op)
    op.address(op.operands(1)[0])
    return nothing


@instruction("createpolicy.fractional")
def create_cache_policy(op: Op) -> Run:
    op.ignore(*CACHE_HINTS)
    dtype = op.dtype(("b64",))
    write = op.write(op.operands(1, 2)[0], dtype)
    return lambda warp, lanes: write(warp, lanes, np.zeros(WARP, dtype))
