"""Logic, shifts and bit fields."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from common.emulator.decoder import Op, instruction
from common.emulator.instructions.integer import in_python
from common.emulator.numerics import INTEGERS, U32, U64, Array
from common.emulator.warp import Run

_BITS = ("pred", "b16", "b32", "b64")
_BINARY: dict[str, Callable[..., Array]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction(*_BINARY)
def binary(op: Op) -> Run:
    dtype = op.dtype(_BITS)
    return op.elementwise(_BINARY[op.name], dtype, dtype, dtype)


@instruction("not", "cnot")
def negate(op: Op) -> Run:
    dtype = op.dtype(_BITS)
    function = np.invert if op.name == "not" else lambda a: (a == 0).astype(dtype)
    return op.elementwise(function, dtype, dtype)


@instruction("lop3")
def three_inputs(op: Op) -> Run:
    op.need("b32")
    # The table as an XOR of ANDs of the inputs, which is short for the functions that code uses.
    truth = op.immediate(op.operands(5)[4])
    for shift, lower_rows in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        truth ^= (truth & lower_rows) << shift
    terms = [[i for i in range(3) if row & 4 >> i] for row in range(1, 8) if truth >> row & 1]

    def compute(*inputs: Array) -> Array:
        result = np.full(len(inputs[0]), 0xFFFFFFFF * (truth & 1), U32)
        for first, *others in terms:
            term = inputs[first]
            for other in others:
                term = term & inputs[other]
            result = result ^ term
        return result

    return op.elementwise(compute, U32, U32, U32, U32, settings=1)


@instruction("shl", "shr")
def shift(op: Op) -> Run:
    """Like PTX, NumPy shifts everything out when the amount is the width or more."""
    dtype = op.dtype(INTEGERS)
    function = np.left_shift if op.name == "shl" else np.right_shift
    if dtype == U32:
        return op.elementwise(function, U32, U32, U32)
    return op.elementwise(
        lambda a, by: function(a, np.minimum(by, 64).astype(dtype)), dtype, dtype, U32
    )


@instruction("shf")
def funnel_shift(op: Op) -> Run:
    left, clamp = op.need("l", "r") == "l", op.need("clamp", "wrap") == "clamp"
    op.need("b32")

    def compute(low: Array, high: Array, amount: Array) -> Array:
        both = high.astype(U64) << 32 | low
        amount = np.minimum(amount, 32) if clamp else amount & 31
        shifted: Array = both << amount >> 32 if left else both >> amount
        return shifted.astype(U32)

    return op.elementwise(compute, U32, U32, U32, U32)


@functools.lru_cache(maxsize=256)
def _permutation(selectors: bytes) -> tuple[Array, Array]:
    """Each result byte's place in `a` and `b` laid end to end, and 7 where it asks for the sign."""
    nibbles = np.frombuffer(selectors, U32)[:, None] >> np.array([0, 4, 8, 12])
    index = (nibbles & 4) * len(nibbles) + 4 * np.arange(len(nibbles))[:, None] + (nibbles & 3)
    return index.ravel(), np.where(nibbles & 8, 7, 0).astype(np.int8).ravel()


@instruction("prmt")
def permute(op: Op) -> Run:
    op.need("b32")

    def compute(a: Array, b: Array, selector: Array) -> Array:
        index, sign_shift = _permutation(selector.tobytes())
        picked: Array = np.concatenate([a, b]).view(np.int8).take(index) >> sign_shift
        return picked.view(U32)

    return op.elementwise(compute, U32, U32, U32, U32)


@instruction("popc", "clz", "brev")
def whole_word(op: Op) -> Run:
    dtype = op.dtype(("b32", "b64"))
    width = 8 * dtype.itemsize
    if op.name == "brev":
        return op.elementwise(
            in_python(lambda a: int(f"{a:0{width}b}"[::-1], 2), dtype), dtype, dtype
        )
    function = int.bit_count if op.name == "popc" else lambda a: width - a.bit_length()
    return op.elementwise(in_python(function, U32), U32, dtype)


@instruction("bfind")
def find_top_bit(op: Op) -> Run:
    as_shift, dtype = op.take("shiftamt"), op.dtype(("u32", "s32", "u64", "s64"))

    def find(a: int) -> int:
        position = max(a, ~a).bit_length() - 1
        return 8 * dtype.itemsize - 1 - position if as_shift and position >= 0 else position

    return op.elementwise(in_python(find, U32), U32, dtype)


@instruction("bfe")
def extract_field(op: Op) -> Run:
    dtype = op.dtype(("u32", "s32", "u64", "s64"))

    def extract(a: int, start: int, length: int) -> int:
        start, length = start & 255, length & 255
        field = a >> start & (1 << length) - 1
        negative = dtype.kind == "i" and length and field >> length - 1
        return field - (1 << length) if negative else field

    return op.elementwise(in_python(extract, dtype), dtype, dtype, U32, U32)


@instruction("bfi")
def insert_field(op: Op) -> Run:
    dtype = op.dtype(("b32", "b64"))

    def insert(field: int, base: int, start: int, length: int) -> int:
        mask = (1 << (length & 255)) - 1 << (start & 255)
        return base & ~mask | field << (start & 255) & mask

    return op.elementwise(in_python(insert, dtype), dtype, dtype, dtype, U32, U32)
