"""Pairs of FP16 values, each held in one 32-bit register with the first in the low half."""

from __future__ import annotations

import numpy as np

from common.device import dsl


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
