"""The tensor cores' older instruction: one warp multiplies 16×16 by 16×8, all in its registers.

Lane 4g + t holds rows g and g + 8 of A and of the result, and row g of B.
"""

from __future__ import annotations

from typing import Annotated

from common.device import checks, dsl

M = 16
N = 8
K = 16


def zeros() -> list[dsl.Float32]:
    return [dsl.Float32(0)] * 4


def mma(
    d: Annotated[list[dsl.Float32], 4],
    a: Annotated[list[dsl.Int32], 4],
    b: Annotated[list[dsl.Int32], 2],
) -> list[dsl.Float32]:
    """`a @ b.T + d`, for four and two registers of FP16 pairs."""
    updated: list[dsl.Float32] = dsl.ptx(
        f"mma.sync.aligned.m{M}n{N}k{K}.row.col.f32.f16.f16.f32 $inout, $a, $b, $inout;",
        inout=d,
        a=a,
        b=b,
    )
    return updated


checks.check_calls(globals())
