"""Pairs of FP16 values, each held in one 32-bit register with the first in the low half."""

from __future__ import annotations

import numpy as np

from common.device import checks, dsl


def constant(value: float) -> int:
    """A pair that holds `value` twice."""
    return int(np.float16(value).view(np.uint16)) * 0x10001


def pack(values: list[dsl.Float32], scale: dsl.Float32, output: str = "f16") -> list[dsl.Int32]:
    """Scale in FP32, then round to pairs of f16 or bf16. An unscaled sum can overflow FP16."""
    return [
        dsl.ptx(
            f"cvt.rn.{output}x2.f32 $out, $high, $low;",
            out=dsl.Int32,
            low=low * scale,
            high=high * scale,
            pure=True,
        )
        for low, high in zip(values[0::2], values[1::2], strict=True)
    ]


def multiply(a: dsl.Int32, b: dsl.Int32) -> dsl.Int32:
    return dsl.ptx("mul.rn.f16x2 $out, $a, $b;", out=dsl.Int32, a=a, b=b, pure=True)


def from_e4m3(two_bytes: dsl.Int32) -> dsl.Int32:
    return dsl.ptx(
        "cvt.rn.f16x2.e4m3x2 $out, $bytes;", out=dsl.Int32, bytes=dsl.Int16(two_bytes), pure=True
    )


def join(a: dsl.Int32, b: dsl.Int32, index: int) -> dsl.Int32:
    """The pair (a[index], b[index])."""
    selector = (0x5410, 0x7632)[index]
    return dsl.ptx(f"prmt.b32 $out, $a, $b, {selector:#x};", out=dsl.Int32, a=a, b=b, pure=True)


def multiply_bf16(a: dsl.Int32, b: dsl.Int32) -> dsl.Int32:
    return dsl.ptx("mul.rn.bf16x2 $out, $a, $b;", out=dsl.Int32, a=a, b=b, pure=True)


def twice(pair: dsl.Int32, index: int) -> dsl.Int32:
    """(pair[index], pair[index]). In this form, ptxas folds it into the multiply that uses it."""
    return dsl.ptx(
        f"{{ .reg .b16 h0, h1; mov.b32 {{h0, h1}}, $pair; mov.b32 $out, {{h{index}, h{index}}}; }}",
        out=dsl.Int32,
        pair=pair,
        pure=True,
    )


def widen(bits: dsl.Int32, kind: str) -> dsl.Float32:
    """The f16 or bf16 in the low half."""
    return dsl.ptx(f"cvt.f32.{kind} $out, $bits;", out=dsl.Float32, bits=dsl.Int16(bits), pure=True)


def narrow(values: list[dsl.Float32], kind: str) -> list[dsl.Int32]:
    """Round to pairs of f16 or bf16."""
    return [
        dsl.ptx(f"cvt.rn.{kind}x2.f32 $out, $b, $a;", out=dsl.Int32, a=a, b=b, pure=True)
        for a, b in zip(values[0::2], values[1::2], strict=True)
    ]


def fma(a: dsl.Float32, b: dsl.Float32, c: dsl.Float32) -> dsl.Float32:
    return dsl.ptx("fma.rn.f32 $out, $a, $b, $c;", out=dsl.Float32, a=a, b=b, c=c, pure=True)


def largest(pairs: list[dsl.Int32], kind: str) -> dsl.Int32:
    """In each half of f16 or bf16 pairs, the largest magnitude under any sign, or else a NaN."""
    instruction = f"max.NaN.xorsign.abs.{kind}x2 $out, $a, $b;"
    peaks, *rest = pairs
    for pair in rest:
        peaks = dsl.ptx(instruction, out=dsl.Int32, a=peaks, b=pair, pure=True)
    return peaks


checks.check_calls(globals())
