"""Floating-point arithmetic. Each result is computed in FP64, and then rounded once."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from common.emulator.decoder import Op, instruction
from common.emulator.numerics import (
    F64,
    FLOATS,
    TYPES,
    Array,
    bits_of,
    canonical,
    flush_subnormals,
    narrow,
    sum_to_odd,
)
from common.emulator.warp import Run

_KINDS = ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2", "f32x2")
ROUNDINGS = ("rn", "rz", "rm", "rp")

# Approximate instructions get the correctly rounded result, which is within their stated error.
_FUNCTIONS: dict[str, tuple[int, Callable[..., Array]]] = {
    "mul": (2, np.multiply),
    "div": (2, np.divide),
    "neg": (1, np.negative),
    "abs": (1, np.abs),
    "copysign": (2, lambda sign, magnitude: np.copysign(magnitude, sign)),
    "rcp": (1, np.reciprocal),
    "sqrt": (1, np.sqrt),
    "rsqrt": (1, lambda a: 1 / np.sqrt(a)),
    "ex2": (1, np.exp2),
    "lg2": (1, np.log2),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "tanh": (1, np.tanh),
}


def _arithmetic(op: Op, arity: int, function: Callable[..., Array], mode: str = "rn") -> Run:
    kind = op.need(*_KINDS)
    packed, element = TYPES[kind], FLOATS[kind.removesuffix("x2")]
    flush, saturate, relu = op.take("ftz"), op.take("sat"), op.take("relu")
    if element == F64 and mode != "rn":
        raise op.error("is modelled only with .rn")

    if op.name == "mul" and element.kind == "f" and mode == "rn" and not (flush or saturate):
        # Decoders and epilogues are full of these, and NumPy's own product is rounded correctly.
        bits = bits_of(packed)
        return op.elementwise(
            lambda a, b: canonical(a.view(element) * b.view(element)).view(bits), bits, bits, bits
        )

    def compute(*operands: Array) -> Array:
        values = [operand.view(element) for operand in operands]
        if flush:
            values = [flush_subnormals(value) for value in values]
        exact = function(*[value.astype(F64) for value in values])
        if saturate:
            exact = np.where(exact > 0, np.minimum(exact, 1), 0)
        if relu:
            exact = np.where(exact <= 0, 0, exact)
        result = narrow(exact, element, mode)
        return canonical(flush_subnormals(result) if flush else result).view(packed)

    return op.elementwise(compute, packed, *[packed] * arity)


@instruction(*_FUNCTIONS, types=_KINDS)
def one_rounding(op: Op) -> Run:
    op.ignore("approx", "full")
    return _arithmetic(op, *_FUNCTIONS[op.name], mode=op.take(*ROUNDINGS) or "rn")


@instruction("add", "sub", "fma", "mad", types=_KINDS)
def add(op: Op) -> Run:
    mode, double = op.take(*ROUNDINGS) or "rn", "f64" in op.modifiers

    def plus(a: Array, b: Array) -> Array:
        if double:
            return a + b
        # Rounding down is the one mode in which a sum that cancels is −0.
        return -sum_to_odd(-a, -b) if mode == "rm" else sum_to_odd(a, b)

    if op.name in ("add", "sub"):
        return _arithmetic(op, 2, plus if op.name == "add" else lambda a, b: plus(a, -b), mode)
    return _arithmetic(op, 3, _fma_double if double else lambda a, b, c: plus(a * b, c), mode)


def _fma_double(a: Array, b: Array, c: Array) -> Array:
    result: Array = a * b + c
    for lane in np.flatnonzero(np.isfinite(result)):
        exact = Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane])
        if exact and abs(exact) <= np.finfo(F64).max:
            result[lane] = float(exact)
    return result


@instruction("min", "max", types=_KINDS)
def extreme(op: Op) -> Run:
    """A NaN loses unless .NaN is given, and −0 is below +0."""
    smaller, keep_nan = op.name == "min", op.take("NaN")
    pick = (
        (np.minimum if smaller else np.maximum) if keep_nan else (np.fmin if smaller else np.fmax)
    )

    def by_magnitude(a: Array, b: Array) -> Array:
        magnitude: Array = pick(abs(a), abs(b))
        return np.where(np.signbit(a) == np.signbit(b), magnitude, -magnitude)

    if op.take("xorsign"):
        op.need("abs")
        return _arithmetic(op, 2, by_magnitude)
    return _arithmetic(
        op, 2, lambda a, b: np.where(a == b, np.where(np.signbit(a) == smaller, a, b), pick(a, b))
    )
