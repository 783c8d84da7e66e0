"""Hopper's tensor cores: a warpgroup starts a 64×N×16 FP16 MMA that accumulates in registers.

Thread (warp w, lane 4g + t) holds rows 16w + g and 16w + g + 8. Of each 8 columns it holds
2t and 2t + 1, in the order: upper row's two, lower row's two.
"""

from __future__ import annotations

from typing import Annotated, TypeAlias

from common.device import checks, descriptor, dsl

M = 64
K = 16
ROW_BYTES = 128
"""Operand tiles have rows of 64 halves, under the 128-byte swizzle."""

Accumulator: TypeAlias = "list[dsl.Float32]"

_SWIZZLE_128B = 1 << 62


def operand_descriptor(address: dsl.Int32, offset: dsl.Int32 = 0) -> dsl.Int64:
    return descriptor.matrix(address, offset, ROW_BYTES, _SWIZZLE_128B)


def zeros(n: int) -> Accumulator:
    return [dsl.Float32(0)] * (n // 2)


def fence() -> None:
    """Order earlier writes to registers before the MMAs that follow."""
    dsl.ptx("wgmma.fence.sync.aligned;")


def mma(
    d: Accumulator,
    a: dsl.Int64 | Annotated[list[dsl.Int32], 4],
    b: dsl.Int64,
    accumulate: dsl.Boolean = True,
) -> Accumulator:
    """Start `d = a @ b.T + (d if accumulate else 0)`. `a` is a descriptor or four registers."""
    k_major = "0" if isinstance(a, list) else "0, 0"
    updated: Accumulator = dsl.ptx(
        f"wgmma.mma_async.sync.aligned.m{M}n{2 * len(d)}k{K}.f32.f16.f16 "
        f"$inout, $a, $b, $accumulate, 1, 1, {k_major};",
        inout=d,
        a=a,
        b=b,
        accumulate=accumulate,
    )
    return updated


def commit() -> None:
    """Close a group of the MMAs started since the last one."""
    dsl.ptx("wgmma.commit_group.sync.aligned;")


def wait(pending: int) -> None:
    """Wait until at most `pending` groups are still running."""
    dsl.ptx(f"wgmma.wait_group.sync.aligned {pending};")


def result(d: Accumulator) -> Accumulator:
    """`d` after a wait. This emits nothing, but keeps the compiler from reading `d` sooner."""
    settled: Accumulator = dsl.ptx("", inout=d)
    return settled


def mma_from_registers(
    d: Accumulator, a: Annotated[list[dsl.Int32], 4], b: dsl.Int64, kind: str
) -> Accumulator:
    """Start `d += a @ b.T` in f16, bf16 or e4m3. Each takes 32 bytes of a row."""
    k, k_major = (2 * K, "") if kind == "e4m3" else (K, ", 0")
    updated: Accumulator = dsl.ptx(
        f"wgmma.mma_async.sync.aligned.m{M}n{2 * len(d)}k{k}.f32.{kind}.{kind} "
        f"$inout, $a, $b, $accumulate, 1, 1{k_major};",
        inout=d,
        a=a,
        b=b,
        accumulate=True,
    )
    return updated


checks.check_calls(globals())
