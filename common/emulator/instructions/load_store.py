"""Loads and stores, of scalars, vectors and 8×8 matrices."""

from __future__ import annotations

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction, nothing
from common.emulator.instructions.atomic import SCOPES, synchronise
from common.emulator.lanes import WARP, Lanes, lanes_of
from common.emulator.numerics import U16, U32, DType
from common.emulator.syntax import Operand
from common.emulator.warp import YIELD, Outcome, Run, Warp

_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "L2::64B", "L2::128B", "L2::256B"),
    *(f"{level}::{priority}" for level in ("L1", "L2") for priority in _PRIORITIES),
)


def _decode(op: Op) -> tuple[str, DType, int, bool, tuple[Operand, ...]]:
    """The space, the type, how many of it, whether other threads may watch, and the operands."""
    op.ignore(*CACHE_HINTS, *SCOPES)
    strong = op.take("volatile", "relaxed", "acquire", "release")
    count = int((op.take("v2", "v4", "v8") or "v1")[1:])
    operands = op.operands(3 if op.take("L2::cache_hint") else 2)
    return spaces.take_space(op), op.dtype(), count, bool(strong), operands


@instruction("ld", "ldu")
def load(op: Op) -> Run:
    space, dtype, count, strong, (destination, source, *_) = _decode(op)
    writers = [op.write(item, dtype) for item in op.items(destination, count)]
    address, size, kind = (
        op.address(source),
        count * dtype.itemsize,
        spaces.LOAD._replace(atomic=strong),
    )

    def run(warp: Warp, lanes: Lanes) -> Outcome:
        data = spaces.load(warp, lanes, op.site, space, lanes.pick(address(warp)), size, kind)
        for write, values in zip(writers, lanes.spread(data).view(dtype).T.copy(), strict=True):
            write(warp, lanes, values)
        if not strong:
            return None
        synchronise(warp)
        return YIELD

    return run


@instruction("st")
def store(op: Op) -> Run:
    space, dtype, count, strong, (destination, source, *_) = _decode(op)
    readers = [op.read(item, dtype) for item in op.items(source, count)]
    address, kind = op.address(destination), spaces.STORE._replace(atomic=strong)
    spaces.note_store_width(op, space, count * dtype.itemsize)

    def run(warp: Warp, lanes: Lanes) -> None:
        data = lanes.pick(np.array([read(warp) for read in readers]).T)
        spaces.store(warp, lanes, op.site, space, lanes.pick(address(warp)), data, kind)
        if strong:
            synchronise(warp)

    return run


@instruction("ldmatrix", "stmatrix")
def matrices(op: Op) -> Run:
    """Lane 8i + r names row r of matrix i. Lane 4r + c holds the cth pair of row r of each."""
    op.converged()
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
    axes = (0, 2, 1) if transposed else (0, 1, 2)

    if loads:
        writers = [op.write(item, U32) for item in op.items(registers, count)]

        def run_load(warp: Warp, lanes: Lanes) -> None:
            data = spaces.load(warp, rows, op.site, space, rows.pick(address(warp)), 16)
            fragments = data.view(U16).reshape(count, 8, 8).transpose(axes).ravel().view(U32)
            for write, values in zip(writers, fragments.reshape(count, WARP), strict=True):
                write(warp, lanes, values)

        return run_load

    readers = [op.read(item, U32) for item in op.items(registers, count)]

    def run_store(warp: Warp, lanes: Lanes) -> None:
        data = np.array([read(warp) for read in readers]).view(U16).reshape(count, 8, 8)
        spaces.store(warp, rows, op.site, space, rows.pick(address(warp)), data.transpose(axes))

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
