"""Thin wrappers for the instructions that only the experts' kernels use."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from common.device import dsl, thread
from common.runtime.launch import Kernel


def sharing_an_sm(kernel: Kernel, ctas: int) -> Kernel:
    """Leave registers for `ctas` CTAs, by telling ptxas that one may have all their threads."""
    if ctas == 1:
        return kernel
    return replace(kernel, threads=ctas * kernel.threads, exact_threads=False, block=kernel.threads)


def follow_previous_launch(overlaps: bool) -> None:
    """Wait for the last launch, and let the next start. Before sm_90 launches never overlap."""
    if overlaps:
        thread.wait_for_previous_launch()
        thread.allow_dependent_launch()


def choose(condition: dsl.Boolean, yes: Any, no: Any) -> dsl.Int32:
    return dsl.Int32(dsl.select_(condition, yes, no))


def divide(a: dsl.Int32, b: dsl.Int32) -> tuple[dsl.Int32, dsl.Int32]:
    """Quotient and remainder. Unsigned, because a signed division must also round downwards."""
    quotient = dsl.Int32(dsl.Uint32(a) // dsl.Uint32(b))
    return quotient, a - quotient * b


def element(start: dsl.Int64, index: dsl.Int32, size: dsl.Int32) -> dsl.Int64:
    """The address `start + index * size`, in one instruction that cannot overflow."""
    return dsl.ptx(
        "mad.wide.s32 $out, $index, $size, $start;",
        out=dsl.Int64,
        index=index,
        size=size,
        start=start,
        pure=True,
    )


def as_float(bits: dsl.Int32) -> dsl.Float32:
    return dsl.ptx("mov.b32 $out, $bits;", out=dsl.Float32, bits=bits, pure=True)


def approximate(function: str, value: dsl.Float32) -> dsl.Float32:
    """ex2 or rcp, on the special function unit. Either is right to about 2⁻²²."""
    return dsl.ptx(f"{function}.approx.ftz.f32 $out, $x;", out=dsl.Float32, x=value, pure=True)


def sum_in_warp(value: dsl.Int32) -> dsl.Int32:
    return dsl.ptx("redux.sync.add.s32 $out, $value, 0xffffffff;", out=dsl.Int32, value=value)


def count_if(when: dsl.Boolean, counter: dsl.Int32) -> None:
    """Add one to a word of shared memory, atomically."""
    dsl.ptx("@$when red.shared.add.u32 [$at], 1;", when=when, at=counter)


def take_number(counter: dsl.Int32) -> dsl.Int32:
    """Add one to a word of shared memory, atomically, and return what it held."""
    return dsl.ptx("atom.shared.add.u32 $out, [$at], 1;", out=dsl.Int32, at=counter)


def cta_count() -> dsl.Int32:
    return dsl.ptx("mov.u32 $out, %nctaid.x;", out=dsl.Int32, pure=True)


def copy_chunk(at: dsl.Int32, source: dsl.Int64, zeros: dsl.Boolean) -> None:
    """Start a cp.async of 16 bytes, or of zeros. A miss in the L2 fetches the next line too."""
    instruction = "cp.async.cg.shared.global.L2::256B [$at], [$source], 16, $zeros;"
    dsl.ptx(instruction, at=at, source=source, zeros=zeros)
