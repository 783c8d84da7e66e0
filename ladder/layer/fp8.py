"""Eight bits: a pass rounds x to E4M3, and the main loop rounds the weights as it decodes them.

Each token and each row of the weights has a scale of its own, which the epilogue takes out.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

from common.device import dsl, fp4, half, memory, thread
from common.device.cta import Cta
from common.nvfp4.elements import BLOCK, E4M3_MAX
from common.runtime.launch import Kernel, Parameter
from ladder.layer import quantizer
from ladder.layer.decoders import Fp16

SMALLEST_PEAK = 2.0**-100
"""A token of zeros is scaled as if this were its largest value."""
_FP16_BIAS, _FP32_BIAS = 15, 127
_HELD = 2
"""The blocks of x that a thread of the pass keeps in its registers."""


@dataclass(frozen=True)
class Fp8(Fp16):
    mma_type: ClassVar[str] = "e4m3"
    value_bytes: ClassVar[int] = 1
    pointers: ClassVar[tuple[str, ...]] = ("exponents", "token_scales")

    def terms(self, cta: Cta[Any], upper: dsl.Int32, token: dsl.Int32) -> list[Any]:
        """The two rows' lifts as an FP16 pair, and then the scales of every 32nd token.

        A row whose largest scale has the exponent field e is lifted by 2²²⁻ᵉ, as far as FP16 can
        take that scale. A lift stops at 2¹⁵, by which no product is too small for E4M3.
        """
        args, own = cta.args, token + thread.lane()
        exponents = [
            memory.load_global_if(row < args.n, args.exponents + dsl.Int64(row), "u8")
            for row in (upper, upper + 8)
        ]
        first, second = (dsl.min(22 - each, 15) + _FP16_BIAS for each in exponents)
        tokens = [dsl.min(own + i, args.m - 1) for i in range(0, cta.roles.geometry.tokens, 32)]
        scales = [memory.load_global_float(args.token_scales + 4 * dsl.Int64(i)) for i in tokens]
        return [first << 10 | second << 26, *scales]

    def fragment(
        self, words: list[dsl.Int32], scales: list[dsl.Int32], mma: int, terms: list[Any]
    ) -> list[dsl.Int32]:
        """Two blocks of 16, each decoded to FP16 and rounded to one register a row."""
        lifted = [
            half.multiply(half.from_e4m3(scales[mma] >> 16 * row), half.twice(terms[0], row))
            for row in (0, 1)
        ]
        registers = []
        for odd in (0, 1):
            pairs = fp4.decode_rows(words[2 * mma + odd], [half.twice(row, odd) for row in lifted])
            registers += [_pairs_to_e4m3(*pairs[row::2]) for row in (0, 1)]
        return registers

    def rescale(self, terms: list[Any], scale: dsl.Float32, sums: range) -> list[dsl.Float32]:
        """Sum i is of row i // 2 % 2, and its token's scale comes from the lane that loaded it."""
        lifts, *held = terms
        powers = [(lifts >> at & 31) - _FP16_BIAS for at in (10, 26)]
        # `scale` is meant for the 16-bit decode, which lifts every row by 2⁷.
        rows = [scale * quantizer.as_float(7 - power + _FP32_BIAS << 23) for power in powers]
        factors = []
        for token in (2 * i for i in sums[::4]):
            lane = token + thread.lane() % 4 * 2
            pair = [thread.from_lane(held[token // 32], lane + odd) for odd in (0, 1)]
            factors += [row * each for row in rows for each in pair]
        return factors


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


def rounding_kernel(kind: str, k: int) -> Kernel:
    """Twice as many of the smaller CTAs fit on an SM, and their threads still hold a short row."""
    return _rounding_kernel(quantizer.Source(kind, 128 if k <= 128 * _HELD * BLOCK else 256))


@functools.cache
def _rounding_kernel(source: quantizer.Source) -> Kernel:
    parameters = dict.fromkeys(("x", "rounded", "token_scales"), Parameter.POINTER)
    parameters["blocks"] = Parameter.INT32
    threads, shared_bytes = source.threads, source.shared_bytes
    return Kernel("round_to_fp8", round_token, source, parameters, threads, shared_bytes)


@dsl.jit
def round_token(source: quantizer.Source, args: Any) -> None:
    """A CTA takes a token. It keeps the start of the row in registers, and reads the rest twice."""
    source.wait()
    token = dsl.Int64(thread.cta_index())
    first, rest = token * dsl.Int64(args.blocks), thread.index() + _HELD * source.threads
    own = [thread.index() + turn * source.threads for turn in range(_HELD)]
    held = [source.words(args.x, first + dsl.Int64(i), i < args.blocks) for i in own]
    peaks = half.largest([word for words in held for word in words], source.kind)
    for block in range(rest, args.blocks, source.threads):
        peaks = half.largest([peaks, *source.words(args.x, first + dsl.Int64(block))], source.kind)
    peak = quantizer.largest([dsl.Float32(SMALLEST_PEAK), *source.widen([peaks])])
    peak = source.largest_in_cta(peak)

    # A NaN or an infinity stays in the token's scale, and so reaches all of its outputs.
    at = args.token_scales + 4 * token
    memory.store_global_if(thread.index() == 0, at, peak / E4M3_MAX, "f32")
    factor, row = E4M3_MAX / peak, args.rounded + BLOCK * first
    for turn in dsl.range_constexpr(_HELD):
        at, four = row + BLOCK * own[turn], round_block(source.widen(held[turn]), factor)
        memory.store_global_if(own[turn] < args.blocks, at, four, "v4.b32")
    for block in range(rest, args.blocks, source.threads):
        values = source.load(args.x, first + dsl.Int64(block))
        memory.store_global_16_bytes(row + BLOCK * block, round_block(values, factor))


def round_block(values: list[dsl.Float32], factor: dsl.Float32) -> list[dsl.Int32]:
    """In the weights' order along K: thread t of a row holds values 2t, 2t + 1, 2t + 8, 2t + 9."""
    return [
        _floats_to_e4m3(*(values[2 * t + offset] * factor for offset in (0, 1, 8, 9)))
        for t in range(4)
    ]
