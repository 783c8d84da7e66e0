"""Moves between registers, and between kinds of address."""

from __future__ import annotations

import numpy as np

from common.emulator.decoder import Op, instruction
from common.emulator.lanes import WARP, Lanes
from common.emulator.memory import OFFSET_MASK, RANK_SHIFT, WINDOW_BITS, WINDOWS
from common.emulator.numerics import U32, U64, Array, DType
from common.emulator.spaces import take_space
from common.emulator.syntax import Vector
from common.emulator.warp import Run, Warp


def _part_type(op: Op, whole: DType, vector: Vector) -> DType:
    if len(vector.items) not in (2, 4) or len(vector.items) > whole.itemsize:
        raise op.error(f"cannot be split into {len(vector.items)} parts")
    return np.dtype(f"u{whole.itemsize // len(vector.items)}")


@instruction("mov")
def move(op: Op) -> Run:
    dtype = op.dtype()
    destination, source = op.operands(2)
    if isinstance(source, Vector):
        write = op.write(destination, dtype)
        readers = [op.read(item, _part_type(op, dtype, source)) for item in source.items]
        return lambda warp, lanes: write(
            warp, lanes, np.array([read(warp) for read in readers]).T.ravel().view(dtype)
        )
    if isinstance(destination, Vector):
        part, read = _part_type(op, dtype, destination), op.read(source, dtype)
        writers = [op.write(item, part) for item in destination.items]

        def unpack(warp: Warp, lanes: Lanes) -> None:
            parts = np.ascontiguousarray(read(warp)).view(part).reshape(WARP, -1).T.copy()
            for write, values in zip(writers, parts, strict=True):
                write(warp, lanes, values)

        return unpack
    return op.elementwise(lambda a: a, dtype, dtype)


def _window(op: Op) -> int:
    space = take_space(op).partition("::")[0]
    if space not in WINDOWS:
        raise op.error("needs a state space")
    return WINDOWS[space]


@instruction("cvta")
def convert_address(op: Op) -> Run:
    to_space, window = op.take("to"), np.uint64(_window(op))
    op.need("u64")
    return op.elementwise(lambda a: a - window if to_space else a + window, U64, U64)


@instruction("isspacep")
def is_in_space(op: Op) -> Run:
    window = _window(op) >> WINDOW_BITS
    return op.elementwise(lambda a: a >> WINDOW_BITS == window, np.dtype(bool), U64)


@instruction("mapa")
def map_to_cta(op: Op) -> Run:
    op.ignore("shared::cluster")
    dtype = op.dtype(("u32", "u64"))
    rank_bits = dtype.type(0xFFFFFFFF & ~OFFSET_MASK)

    def compute(address: Array, rank: Array) -> Array:
        mapped: Array = address & ~rank_bits | (rank << RANK_SHIFT).astype(dtype)
        return mapped

    return op.elementwise(compute, dtype, dtype, U32)
