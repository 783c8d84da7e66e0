"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator.decoder import Op, instruction
from common.emulator.lanes import Lanes
from common.emulator.numerics import INTEGERS, PRED, S32, S64, U32, Array, DType, bits_of
from common.emulator.warp import Run, Warp

_SIMPLE: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
}


def in_python(function: Callable[..., int], result: DType) -> Callable[..., Array]:
    """A rare operation, done lane by lane on Python's unbounded integers and then wrapped."""
    wrap = 1 << 8 * result.itemsize

    def apply(*operands: Array) -> Array:
        values = map(function, *(operand.tolist() for operand in operands))
        return np.array([value % wrap for value in values], bits_of(result))

    return apply


@instruction(*_SIMPLE, types=INTEGERS)
def simple(op: Op) -> Run:
    dtype, function = op.dtype(INTEGERS), _SIMPLE[op.name]
    if op.name in ("min", "max"):
        return op.elementwise(function, dtype, dtype, dtype)
    if dtype == S32 and op.take("sat"):
        return op.elementwise(
            lambda a, b: function(a.astype(S64), b).clip(-(2**31), 2**31 - 1).astype(S32),
            S32,
            S32,
            S32,
        )
    bits = bits_of(dtype)
    return op.elementwise(function, bits, bits, bits)


@instruction("add.cc", "sub.cc", "addc", "subc", "mad.lo.cc", "mad.hi.cc", "madc", types=INTEGERS)
def with_carry(op: Op) -> Run:
    """A link of a carry chain. `addc` and its like take the carry, and `.cc` sets it.

    A subtraction adds the complement, so its flag is set when it does not borrow. The ISA calls
    the flag a borrow, but nvcc's division of 128-bit integers reads it with `addc` in this sense.
    """
    verb, *rest = op.name.split(".")
    op.modifiers += rest
    takes, sets = verb.endswith("c"), op.take("cc")
    part = op.need("lo", "hi") if verb.startswith("mad") else None
    dtype = op.dtype(("u32", "s32", "u64", "s64"))
    bits, width = bits_of(dtype), 8 * dtype.itemsize
    destination, *sources = op.operands(4 if part else 3)
    write, readers = op.write(destination, bits), [op.read(each, dtype) for each in sources]
    flag = op.program.registers.slot("carry", PRED)
    op.reads |= {flag} if takes else set()
    op.writes |= {flag} if sets else set()

    def total(carry: int, *values: int) -> int:
        if part:
            values = values[0] * values[1] >> (width if part == "hi" else 0), values[2]
        a, b = (value % (1 << width) for value in values)
        if verb.startswith("sub"):
            return a + ~b % (1 << width) + (carry if takes else 1)
        return a + b + carry * takes

    def run(warp: Warp, lanes: Lanes) -> None:
        totals = [*map(total, warp.regs[flag].tolist(), *(read(warp).tolist() for read in readers))]
        write(warp, lanes, np.array([each % (1 << width) for each in totals], bits))
        if sets:
            carries = [each >> width != 0 for each in totals]
            warp.regs[flag] = np.where(lanes.mask, carries, warp.regs[flag])

    return run


@instruction("neg", "abs", types=INTEGERS)
def unary(op: Op) -> Run:
    dtype = op.dtype(("s16", "s32", "s64"))
    return op.elementwise(np.negative if op.name == "neg" else np.abs, dtype, dtype)


@instruction("mul", "mad", types=INTEGERS)
def multiply(op: Op) -> Run:
    part, dtype = op.need("lo", "hi", "wide"), op.dtype(INTEGERS)
    width = 8 * dtype.itemsize
    product: Callable[..., Array]
    if part == "lo":
        result = dtype = bits_of(dtype)
        product = np.multiply
    elif width == 64 and part == "hi":
        result = bits_of(dtype)
        product = in_python(lambda a, b: a * b >> 64, result)
    elif width == 64:
        raise op.error("has no 128-bit result")
    else:
        wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
        result, shift = (wide, 0) if part == "wide" else (dtype, width)

        def product(a: Array, b: Array) -> Array:
            values: Array = (np.multiply(a, b, dtype=wide) >> shift).astype(result)
            return values

    if op.name == "mul":
        return op.elementwise(product, result, dtype, dtype)
    return op.elementwise(lambda a, b, c: product(a, b) + c, result, dtype, dtype, result)


@instruction("div", "rem", types=INTEGERS)
def divide(op: Op) -> Run:
    """The quotient rounds towards zero. The ISA leaves division by zero open: it gives all ones."""
    dtype = op.dtype(INTEGERS)
    all_ones = ~dtype.type(0)

    def compute(a: Array, b: Array) -> Array:
        remainder = np.fmod(a, b)
        return np.where(b == 0, all_ones, remainder if op.name == "rem" else (a - remainder) // b)

    return op.elementwise(compute, dtype, dtype, dtype)


@instruction("sad", types=INTEGERS)
def sum_of_absolute_difference(op: Op) -> Run:
    dtype = op.dtype(INTEGERS)
    return op.elementwise(in_python(lambda a, b, c: c + abs(a - b), dtype), *[dtype] * 4)


@instruction("dp2a")
def dot_product_of_halves_and_bytes(op: Op) -> Run:
    first = 2 * (op.need("lo", "hi") == "hi")
    half, byte = (np.dtype(f"{op.dtype(('u32', 's32')).kind}{size}") for size in (2, 1))

    def compute(a: Array, b: Array, c: Array) -> Array:
        pairs = b.view(byte).reshape(-1, 4)[:, first : first + 2]
        total: Array = (a.view(half).reshape(-1, 2).astype(S64) * pairs).sum(axis=1).astype(U32) + c
        return total

    return op.elementwise(compute, U32, U32, U32, U32)


@instruction("dp4a")
def dot_product_of_bytes(op: Op) -> Run:
    a_byte, b_byte = (np.dtype(f"{op.dtype(('u32', 's32')).kind}1") for _ in range(2))

    def compute(a: Array, b: Array, c: Array) -> Array:
        products = a.view(a_byte).astype(S64) * b.view(b_byte)
        total: Array = products.reshape(-1, 4).sum(axis=1).astype(U32) + c
        return total

    return op.elementwise(compute, U32, U32, U32, U32)
