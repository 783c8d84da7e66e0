"""The quantiser as a kernel: a thread turns 16 values into their codes and their block scale.

It gives the bytes of `common.nvfp4.quantizer`, so it makes the same roundings in the same order.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from common.device import dsl, half, memory, thread
from common.nvfp4.elements import E2M1_MAX, E2M1_SIGN, E4M3_MAX, E4M3_MIN, E4M3_NAN
from common.nvfp4.scale_layout import Layout
from common.runtime.launch import Kernel, Parameter
from ladder.layer import access, blocks

THREADS = 256
PEAKS = 1024
"""The most CTAs that look for the largest magnitude. Each leaves one number."""
_SMALLEST_SCALE, _LARGEST_FLOAT = 2.0**-126, (2 - 2.0**-23) * 2.0**127
_SAFE = 2.0**60
_WHOLE = 2.0**23
"""Added to a small number, this rounds it to a whole one, which is then the sum's low bits."""
_EXCESS = (0x4B000000 * 0x11111111 + 2**31) % 2**32 - 2**31
"""What the bits of `_WHOLE` add to a word of eight codes, as an Int32."""


@dataclass(frozen=True)
class Quantizer(dsl.Fixed):
    source: blocks.Source
    layout: Layout
    """Of the scales that the GEMM reads. They are also written row-major."""
    native: bool
    """Convert with Blackwell's own instruction."""


@functools.cache
def peak_kernel(source: blocks.Source) -> Kernel:
    parameters = {"x": Parameter.POINTER, "peaks": Parameter.POINTER, "blocks": Parameter.INT64}
    return Kernel("find_peaks", find_peaks, source, parameters, THREADS, source.shared_bytes)


@functools.cache
def quantize_kernel(roles: Quantizer) -> Kernel:
    pointers = ("x", "given", "codes", "scales", "laid_out", "tensor_scale")
    sizes = ("peak_count", "rows", "columns", "padded_rows", "padded_columns")
    parameters = dict.fromkeys(pointers, Parameter.POINTER) | dict.fromkeys(sizes, Parameter.INT32)
    return Kernel("quantize", quantize, roles, parameters, THREADS, roles.source.shared_bytes)


@dsl.jit
def find_peaks(source: blocks.Source, args: Any) -> None:
    """Each CTA stores its own largest magnitude, so nothing has to be cleared first."""
    thread.wait_for_previous_launch()
    thread.allow_dependent_launch()
    block, peak = dsl.Int64(thread.cta_index() * THREADS + thread.index()), dsl.Float32(0)
    while block < args.blocks:
        peak = blocks.largest([peak, *source.load(args.x, block)])
        block += dsl.Int64(thread.cluster_count() * THREADS)
    at = args.peaks + 4 * dsl.Int64(thread.cta_index())
    access.store_if(thread.index() == 0, at, source.largest_in_cta(peak), "f32")


@dsl.jit
def quantize(roles: Quantizer, args: Any) -> None:
    """`given` holds the tensor scale if `peak_count` is 0, and else that many peaks."""
    index = dsl.Uint32(thread.cta_index()) * THREADS + dsl.Uint32(thread.index())
    row, column = index // dsl.Uint32(args.padded_columns), index % dsl.Uint32(args.padded_columns)
    inside = (dsl.Int32(row) < args.rows) & (dsl.Int32(column) < args.columns)
    block = dsl.Int64(row) * dsl.Int64(args.columns) + dsl.Int64(column)
    thread.wait_for_previous_launch()
    thread.allow_dependent_launch()

    values = roles.source.load(args.x, block, inside)
    tensor_scale = memory.load_global_float(args.given)
    if args.peak_count > 0:
        tensor_scale = fit_tensor_scale(roles.source, args)
    access.store_if(index == 0, args.tensor_scale, tensor_scale, "f32")

    scale = dsl.Int32(0)  # The layout's padding must be zeros.
    if inside:
        peak = blocks.largest(values)
        scale = block_scale(peak, tensor_scale)
        step = half.widen(half.from_e4m3(scale), "f16") * tensor_scale
        words = encode(roles, divide_all(values, step, peak))
        access.store_if(True, args.codes + 8 * block, words, "v2.b32")
        access.store_if(True, args.scales + block, scale, "u8")
    place = dsl.Int64(roles.layout.offset(row, column, dsl.Uint32(args.padded_columns)))
    access.store_if(dsl.Int32(row) < args.padded_rows, args.laid_out + place, scale, "u8")


def fit_tensor_scale(source: blocks.Source, args: Any) -> dsl.Float32:
    places = [first + thread.index() for first in range(0, PEAKS, THREADS)]
    bits = [
        access.load_if(i < args.peak_count, args.given + 4 * dsl.Int64(i), "b32") for i in places
    ]
    peak = source.largest_in_cta(blocks.largest([blocks.as_float(word) for word in bits]))
    fitted = _float("max", divide(peak, dsl.Float32(E2M1_MAX * E4M3_MAX)), _SMALLEST_SCALE)
    # If x holds a NaN or an infinity, only that block's scale says so, and other rows keep a value.
    return _choose((peak > 0) & (peak <= _LARGEST_FLOAT), fitted, dsl.Float32(1))


def block_scale(peak: dsl.Float32, tensor_scale: dsl.Float32) -> dsl.Int32:
    """Its byte. That is a NaN if the block holds no number, which the GEMM then passes on."""
    wanted = divide(peak, tensor_scale * E2M1_MAX)
    wanted = _float("max", _choose(wanted == 0, dsl.Float32(1), wanted), E4M3_MIN)
    pair = dsl.ptx(
        "cvt.rn.satfinite.e4m3x2.f32 $out, $value, $value;", out=dsl.Int16, value=wanted, pure=True
    )
    return _choose(peak <= _LARGEST_FLOAT, dsl.Int32(pair) & 0xFF, dsl.Int32(E4M3_NAN))


@dsl.jit
def divide_all(
    values: list[dsl.Float32], step: dsl.Float32, peak: dsl.Float32
) -> list[dsl.Float32]:
    """`div` takes a slow road for each zero, so it is kept for sizes that might overflow."""
    if (step > 1 / _SAFE) & (step < _SAFE) & (peak < _SAFE):
        values = divide_by_reciprocal(values, step)
    else:
        values = [divide(value, step) for value in values]
    return values


def divide_by_reciprocal(values: list[dsl.Float32], step: dsl.Float32) -> list[dsl.Float32]:
    """One correction brings a product within an ulp, and the next rounds it right (Markstein)."""
    reciprocal, minus_step = divide(dsl.Float32(1), step), -step
    quotients = [_float("mul.rn", value, reciprocal) for value in values]
    for _ in range(2):
        rests = [access.fma(q, minus_step, x) for q, x in zip(quotients, values, strict=True)]
        quotients = [access.fma(r, reciprocal, q) for r, q in zip(rests, quotients, strict=True)]
    return quotients


def encode(roles: Quantizer, quotients: list[dsl.Float32]) -> list[dsl.Int32]:
    to_word = convert_natively if roles.native else convert_by_arithmetic
    return [to_word(quotients[:8]), to_word(quotients[8:])]


def convert_natively(values: list[dsl.Float32]) -> dsl.Int32:
    """Two values an instruction. Adding 0 first turns −0 into 0, as the recipe has it."""
    pairs = " ".join(
        f"cvt.rn.satfinite.e2m1x2.f32 byte{i}, $v{2 * i + 1}, $v{2 * i};" for i in range(4)
    )
    return dsl.ptx(
        f"{{ .reg .b8 byte0, byte1, byte2, byte3; {pairs} "
        "mov.b32 $out, {byte0, byte1, byte2, byte3}; }",
        out=dsl.Int32,
        pure=True,
        **{f"v{i}": _float("add.rn", value, 0.0) for i, value in enumerate(values)},
    )


def convert_by_arithmetic(values: list[dsl.Float32]) -> dsl.Int32:
    """A magnitude a has the code min(2a, a + 2, a/2 + 4, 7), rounded to even."""
    word = dsl.Int32(0)
    for value in reversed(values):
        magnitude, code = blocks.magnitude_of(value), dsl.Float32(_WHOLE + 7)
        for slope, start in ((2.0, 0), (1.0, 2), (0.5, 4)):
            line = access.fma(magnitude, dsl.Float32(slope), dsl.Float32(_WHOLE + start))
            code = _float("min", code, line)
        code = _choose(value < 0, _float("add.rn", code, E2M1_SIGN), code)
        word = word * 16 + blocks.as_bits(code)
    return word - _EXCESS


def divide(a: dsl.Float32, b: dsl.Float32) -> dsl.Float32:
    """Rounded correctly. A plain product with the reciprocal would move values off a tie."""
    return _float("div.rn", a, b)


def _float(instruction: str, a: dsl.Float32, b: dsl.Float32) -> dsl.Float32:
    return dsl.ptx(
        f"{instruction}.f32 $out, $a, $b;", out=dsl.Float32, a=a, b=dsl.Float32(b), pure=True
    )


def _choose(condition: dsl.Boolean, yes: Any, no: Any) -> Any:
    return type(yes)(dsl.select_(condition, yes, no))
