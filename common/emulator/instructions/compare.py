"""Comparison and selection."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator.decoder import Op, instruction
from common.emulator.lanes import Lanes
from common.emulator.numerics import (
    FLOATS,
    INTEGERS,
    PAIRS,
    PRED,
    TYPES,
    U16,
    U32,
    Array,
    DType,
    bits_of,
    flush_subnormals,
)
from common.emulator.syntax import Name, Pair
from common.emulator.warp import Run, Warp

Test = Callable[[Array, Array], Array]

_ORDERED: dict[str, Test] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMBINE: dict[str, Test] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_FLOATS = ("f16", "bf16", "f32", "f64")


def _float_test(op: Op) -> Test:
    name = op.need(*_ORDERED, *(f"{name}u" for name in _ORDERED), "num", "nan")
    flush = op.take("ftz")

    def test(a: Array, b: Array) -> Array:
        if flush:
            a, b = flush_subnormals(a), flush_subnormals(b)
        unordered: Array = np.isnan(a) | np.isnan(b)
        if name in ("num", "nan"):
            return unordered if name == "nan" else ~unordered
        return np.where(unordered, name.endswith("u"), _ORDERED[name[:2]](a, b))

    return test


def _test_of(op: Op, kind: str) -> tuple[Test, DType]:
    """The comparison, and the type in which it reads its operands."""
    if kind in _FLOATS:
        return _float_test(op), TYPES[kind]
    name = op.need(*_ORDERED, *_UNSIGNED)
    dtype = bits_of(TYPES[kind]) if name in _UNSIGNED else TYPES[kind]
    return _ORDERED[_UNSIGNED.get(name, name)], dtype


@instruction("set")
def set_value(op: Op) -> Run:
    """True is 1.0 in a float and all ones in an integer. Each half of a pair has its own."""
    result, source = (op.need(*INTEGERS, *_FLOATS, *PAIRS) for _ in range(2))
    test, element = _test_of(op, source.removesuffix("x2"))
    bits, whole = bits_of(TYPES[result]), U32 if source in PAIRS else element
    part = U16 if source in PAIRS else bits
    one = np.ones((), FLOATS.get(result.removesuffix("x2"), part))
    true = one.view(part) if result not in INTEGERS else ~part.type(0)

    def compute(a: Array, b: Array) -> Array:
        return np.where(test(a.view(element), b.view(element)), true, 0).astype(part).view(bits)

    return op.elementwise(compute, bits, whole, whole)


@instruction("setp")
def set_predicate(op: Op) -> Run:
    test, dtype = _test_of(op, op.need(*INTEGERS, *_FLOATS))
    combine = op.take(*_COMBINE)
    destination, a, b, *rest = op.operands(4 if combine else 3)
    if not combine and isinstance(destination, Name):
        return op.elementwise(test, PRED, dtype, dtype)

    names = destination if isinstance(destination, Pair) else [destination]
    writers = [op.write(name, PRED) for name in names]
    read_a, read_b = op.read(a, dtype), op.read(b, dtype)
    read_c = op.read(rest[0], PRED) if rest else None

    def run(warp: Warp, lanes: Lanes) -> None:
        result = test(read_a(warp), read_b(warp))
        results = [result, ~result]
        if combine and read_c:
            results = [_COMBINE[combine](result, read_c(warp)) for result in results]
        for write, result in zip(writers, results, strict=False):
            write(warp, lanes, result)

    return run


def choose(a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


@instruction("selp")
def select(op: Op) -> Run:
    dtype = op.dtype((*INTEGERS, "f32", "f64"))
    return op.elementwise(choose, dtype, dtype, dtype, PRED)
