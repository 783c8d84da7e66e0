"""Eight bits: a pass rounds x to E4M3, and the main loop rounds the weights as it decodes them.

Each token and each row of the weights has a scale of its own, which the epilogue takes out.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

from common.device import dsl, half, memory, thread
from common.device.cta import Cta
from common.nvfp4.elements import BLOCK, E4M3_MAX
from common.runtime.launch import Kernel, Parameter
from ladder.layer import quantizer
from ladder.layer.decoders import Fp16

SMALLEST_PEAK = 2.0**-100
"""A token of zeros is scaled as if this were its largest value."""
_THREADS = 256


@dataclass(frozen=True)
class Fp8(Fp16):
    mma_type: ClassVar[str] = "e4m3"
    value_bytes: ClassVar[int] = 1
    pointers: ClassVar[tuple[str, ...]] = ("exponents", "token_scales")

    def row_terms(self, cta: Cta[Any], upper: dsl.Int32) -> list[dsl.Int32]:
        """An FP16 pair: the powers of two that lift each row's largest scale to 256 or more."""
        first, second = (
            memory.load_global_if(row < cta.args.n, cta.args.exponents + dsl.Int64(row), "u8")
            for row in (upper, upper + 8)
        )
        return [30 - first << 10 | 30 - second << 26]

    def fragment(
        self, words: list[dsl.Int32], scales: list[dsl.Int32], mma: int, terms: list[dsl.Int32]
    ) -> list[dsl.Int32]:
        """Two blocks of 16, each decoded to FP16 and rounded to one register a row."""
        registers = []
        for odd in (0, 1):
            lifted = half.multiply(self.scale_pair(scales[mma], odd), terms[0])
            pairs = self.decode(words[2 * mma + odd], lifted)
            registers += [_pairs_to_e4m3(*pairs[row::2]) for row in (0, 1)]
        return registers

    def rescale(self, cta: Cta[Any], sums: Any, terms: list[dsl.Int32], token: dsl.Int32) -> Any:
        rows = [1.0 / half.widen(bits, "f16") for bits in (terms[0], terms[0] >> 16)]
        first = cta.args.token_scales + 4 * dsl.Int64(token + thread.lane() % 4 * 2)
        tokens = [
            dsl.ptx("ld.global.v2.f32 $out, [$at];", out=[dsl.Float32] * 2, at=first + 32 * eight)
            for eight in range(len(sums) // 4)
        ]
        return [value * rows[i // 2 % 2] * tokens[i // 4][i % 2] for i, value in enumerate(sums)]


def _pairs_to_e4m3(low: dsl.Int32, high: dsl.Int32) -> dsl.Int32:
    return dsl.ptx(
        """{ .reg .b16 low, high;
        cvt.rn.satfinite.e4m3x2.f16x2 low, $low; cvt.rn.satfinite.e4m3x2.f16x2 high, $high;
        mov.b32 $out, {low, high}; }""",
        out=dsl.Int32,
        low=low,
        high=high,
        pure=True,
    )


def _floats_to_e4m3(a: dsl.Float32, b: dsl.Float32, c: dsl.Float32, d: dsl.Float32) -> dsl.Int32:
    return dsl.ptx(
        """{ .reg .b16 low, high;
        cvt.rn.satfinite.e4m3x2.f32 low, $b, $a; cvt.rn.satfinite.e4m3x2.f32 high, $d, $c;
        mov.b32 $out, {low, high}; }""",
        out=dsl.Int32,
        a=a,
        b=b,
        c=c,
        d=d,
        pure=True,
    )


@functools.cache
def rounding_kernel(kind: str) -> Kernel:
    parameters = dict.fromkeys(("x", "rounded", "token_scales"), Parameter.POINTER)
    parameters["blocks"] = Parameter.INT32
    source = quantizer.Source(kind, _THREADS)
    return Kernel("round_to_fp8", round_token, source, parameters, _THREADS, source.shared_bytes)


@dsl.jit
def round_token(source: quantizer.Source, args: Any) -> None:
    """A CTA takes a token. It reads the row twice, the second time from the cache."""
    thread.wait_for_previous_launch()
    thread.allow_dependent_launch()
    token = dsl.Int64(thread.cta_index())
    first = token * dsl.Int64(args.blocks)
    peak = dsl.Float32(SMALLEST_PEAK)
    for block in range(thread.index(), args.blocks, source.threads):
        peak = quantizer.largest([peak, *source.load(args.x, first + dsl.Int64(block))])
    peak = source.largest_in_cta(peak)

    # A NaN or an infinity stays in the token's scale, and so reaches all of its outputs.
    memory.store_global_if(
        thread.index() == 0, args.token_scales + 4 * token, peak / E4M3_MAX, "f32"
    )
    factor = E4M3_MAX / peak
    for block in range(thread.index(), args.blocks, source.threads):
        index = first + dsl.Int64(block)
        words = round_block(source.load(args.x, index), factor)
        memory.store_global_16_bytes(args.rounded + BLOCK * index, words)


def round_block(values: list[dsl.Float32], factor: dsl.Float32) -> list[dsl.Int32]:
    """In the weights' order along K: thread t of a row holds values 2t, 2t + 1, 2t + 8, 2t + 9."""
    return [
        _floats_to_e4m3(*(values[2 * t + offset] * factor for offset in (0, 1, 8, 9)))
        for t in range(4)
    ]
