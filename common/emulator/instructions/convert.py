"""Conversions between integers, floats and pairs of narrow floats."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from common.emulator.decoder import Op, instruction
from common.emulator.instructions.floating import ROUNDINGS
from common.emulator.instructions.integer import in_python
from common.emulator.numerics import (
    F32,
    F64,
    FLOATS,
    INTEGERS,
    PAIRS,
    TYPES,
    U8,
    U32,
    Array,
    DType,
    canonical,
    float_limits,
    flush_subnormals,
    narrow,
    sum_to_odd,
)
from common.emulator.warp import Run

_TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
}
_KINDS = (*INTEGERS, "f16", "bf16", "f32", "f64", *PAIRS)


@instruction("cvt")
def convert(op: Op) -> Run:
    if op.take("tf32"):
        return _to_tf32(op)
    to, source = op.need(*_KINDS), op.need(*_KINDS)
    if to in INTEGERS and source in INTEGERS:
        return _between_integers(op, TYPES[to], TYPES[source])
    if (to, source, op.modifiers) == ("f16x2", "f32", ["rn"]):
        op.need("rn")
        return op.elementwise(_pack_halves, U32, F32, F32)
    flush = op.take("ftz")

    def widen(values: Array) -> Array:
        if source in INTEGERS:
            if values.itemsize < 8 or to == "f64":
                return values.astype(F64)
            low = values & 0xFFFFFFFF  # In two exact halves, so that it is rounded only once.
            return sum_to_odd((values - low).astype(F64), low.astype(F64))
        if source == "e2m1x2":
            values = np.stack([values & 15, values >> 4], axis=1).reshape(-1)
        values = np.ascontiguousarray(values).view(FLOATS[source.removesuffix("x2")])
        return (flush_subnormals(values) if flush and source == "f32" else values).astype(F64)

    if to in INTEGERS:
        whole, dtype = _TO_WHOLE[op.need(*_TO_WHOLE)], TYPES[to]
        op.ignore("sat")  # It always saturates.
        saturate = _saturating(dtype, nan_is_zero=dtype.itemsize < 8 and source != "f64")
        return op.elementwise(lambda a: saturate(whole(widen(a))), dtype, TYPES[source])

    finish = _to_float(op, to, flush=bool(flush) and to == "f32")
    if to in PAIRS and source == "f32":  # The first operand goes to the upper half.
        return op.elementwise(
            lambda high, low: finish(widen(np.concatenate([low[:, None], high[:, None]], axis=1))),
            TYPES[to],
            F32,
            F32,
        )
    if (to in PAIRS) != (source in PAIRS):
        raise op.error("is not a conversion that PTX has")
    return op.elementwise(lambda a: finish(widen(a)), TYPES[to], TYPES[source])


def _pack_halves(high: Array, low: Array) -> Array:
    """The conversion that fills every epilogue, by a shorter road than the general one."""
    halves = np.empty(2 * len(low), np.float16)
    halves[0::2], halves[1::2] = low, high
    return canonical(halves).view(U32)


def _to_tf32(op: Op) -> Run:
    """It drops 13 bits, with ties away from zero (rna) or to even (rn), or towards zero (rz)."""
    mode, dtype = op.need("rna", "rn", "rz"), op.dtype(("f32",))

    def compute(values: Array) -> Array:
        bits = values.view(U32)
        nudge = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[mode]
        return np.where(np.isnan(values), np.uint32(0x7FFFFFFF), bits + nudge) >> 13 << 13

    return op.elementwise(compute, U32, dtype)


def _between_integers(op: Op, to: DType, source: DType) -> Run:
    if op.take("sat"):
        low, high = np.iinfo(to).min, np.iinfo(to).max
        return op.elementwise(in_python(lambda a: min(max(a, low), high), to), to, source)
    return op.elementwise(lambda a: a.astype(to), to, source)


def _saturating(dtype: DType, nan_is_zero: bool) -> Callable[[Array], Array]:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for_nan = 0 if nan_is_zero else 1 << 8 * dtype.itemsize - 1
    return in_python(lambda a: for_nan if a != a else int(min(max(a, low), high)), dtype)


def _to_float(op: Op, to: str, flush: bool) -> Callable[[Array], Array]:
    element = FLOATS[to.removesuffix("x2")]
    whole, mode = op.take(*_TO_WHOLE), op.take(*ROUNDINGS) or "rn"
    unit, relu = op.take("sat"), op.take("relu")
    finite = op.need("satfinite") if element.itemsize == 1 else op.take("satfinite")
    largest = float(float_limits(element).max)
    if to == "f64" and mode != "rn":
        raise op.error("is modelled only with .rn")

    def finish(values: Array) -> Array:
        values = values.reshape(-1)
        if whole:
            values = _TO_WHOLE[whole](values)
        if unit:
            values = np.where(values > 0, np.minimum(values, 1), 0)
        if relu:
            values = np.where(values <= 0, 0, values)
        if finite:
            values = values.clip(-largest, largest)
        if to == "e2m1x2":  # It has no NaN, which becomes the largest value.
            codes = narrow(np.where(np.isnan(values), largest, values), element).view(U8)
            return np.asarray(codes[0::2] | codes[1::2] << 4)
        result = narrow(values, element, mode)
        return canonical(flush_subnormals(result) if flush else result).view(TYPES[to])

    return finish
