"""The quantiser as a kernel: a thread turns 16 values into their codes and their block scale.

It gives the bytes of `common.nvfp4.quantizer`, so it makes the same roundings in the same order.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from common.device import dsl, half, memory, thread
from common.nvfp4.elements import BLOCK, E2M1_MAX, E2M1_SIGN, E4M3_MAX, E4M3_MIN, E4M3_NAN
from common.nvfp4.scale_layout import ATOM_COLUMNS, CUBLAS, Layout
from common.runtime.launch import Kernel, Launch, Parameter, Plan
from common.runtime.targets import Target
from common.sizes import ceil_div, round_up

KINDS = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
"""The types that kernels read, and their names in PTX."""
THREADS = 256
PEAKS = 1024
"""The most CTAs that look for the largest magnitude. Each leaves one number."""
_SMALLEST_SCALE, _LARGEST_FLOAT = 2.0**-126, (2 - 2.0**-23) * 2.0**127
_NAN_BITS = 0x7FC00000
_SAFE = 2.0**60
_WHOLE = 2.0**23
"""Added to a small number, this rounds it to a whole one, which is then the sum's low bits."""
_EXCESS = (0x4B000000 * 0x11111111 + 2**31) % 2**32 - 2**31
"""What the bits of `_WHOLE` add to a word of eight codes, as an Int32."""


@dataclass(frozen=True)
class Source(dsl.Fixed):
    """The type of x (f16, bf16 or f32), and the size of the CTAs that read it."""

    kind: str
    threads: int
    overlaps: bool = True
    """Take part in programmatic dependent launch (PDL), which came with sm_90."""

    def wait(self) -> None:
        """Wait for the launch that wrote x, and let the next one start."""
        if self.overlaps:
            thread.wait_for_previous_launch()
            thread.allow_dependent_launch()

    @property
    def shared_bytes(self) -> int:
        return 4 * self.threads // thread.WARP

    def load(self, x: dsl.Int64, block: dsl.Int64, when: dsl.Boolean = True) -> list[dsl.Float32]:
        """Load a block's 16 values if `when` holds, and else give zeros."""
        return self.widen(self.words(x, block, when))

    def words(self, x: dsl.Int64, block: dsl.Int64, when: dsl.Boolean = True) -> list[Any]:
        """The same block as it lies in memory, in words of 32 bits."""
        size = BLOCK * (4 if self.kind == "f32" else 2)
        zero = dsl.Float32(0) if self.kind == "f32" else dsl.Int32(0)
        return [
            word
            for offset in range(0, size, 16)
            for word in memory.load_vector_if(when, "global", x + size * block + offset, [zero] * 4)
        ]

    def widen(self, words: list[Any]) -> list[dsl.Float32]:
        if self.kind == "f32":
            return words
        if self.kind == "bf16":  # The top half of an FP32.
            return [as_float(bits) for word in words for bits in (word << 16, word & -0x10000)]
        return [half.widen(bits, self.kind) for word in words for bits in (word, word >> 16)]

    def largest_in_cta(self, magnitude: dsl.Float32) -> dsl.Float32:
        """The CTA's largest magnitude, for every thread. Call this once in a kernel."""
        base, warps = memory.shared_base(), self.threads // thread.WARP
        at, own = base + thread.index() // thread.WARP * 4, largest_in_warp(as_bits(magnitude))
        dsl.ptx("@$first st.shared.b32 [$at], $own;", first=thread.lane() == 0, at=at, own=own)
        thread.sync_cta()
        return as_float(largest_in_warp(memory.load_shared(base + thread.lane() % warps * 4)))


@dataclass(frozen=True)
class Quantizer(dsl.Fixed):
    source: Source
    layout: Layout
    """Of the scales that the GEMM reads. They are also written row-major."""
    native: bool
    """Convert with Blackwell's own instruction."""
    has_fp8: bool = True
    """The GPU converts to and from E4M3, as all do from sm_89 on."""


@functools.cache
def peak_kernel(source: Source) -> Kernel:
    parameters = {"x": Parameter.POINTER, "peaks": Parameter.POINTER, "blocks": Parameter.INT64}
    return Kernel("find_peaks", find_peaks, source, parameters, THREADS, source.shared_bytes)


@functools.cache
def quantize_kernel(roles: Quantizer) -> Kernel:
    pointers = ("x", "given", "codes", "scales", "laid_out", "tensor_scale")
    sizes = ("peak_count", "rows", "columns", "padded_rows", "padded_columns")
    parameters = dict.fromkeys(pointers, Parameter.POINTER) | dict.fromkeys(sizes, Parameter.INT32)
    return Kernel("quantize", quantize, roles, parameters, THREADS, roles.source.shared_bytes)


@dsl.jit
def find_peaks(source: Source, args: Any) -> None:
    """Store each CTA's largest finite magnitude. With a word each, nothing is cleared first."""
    source.wait()
    block, peak = dsl.Int64(thread.cta_index() * THREADS + thread.index()), dsl.Float32(0)
    while block < args.blocks:
        own = largest(source.load(args.x, block))
        # A NaN or an infinity shows in its own block's scale, and must not touch the other rows.
        peak = _float("max", peak, _choose(own <= _LARGEST_FLOAT, own, dsl.Float32(0)))
        block += dsl.Int64(dsl.cute.arch.grid_dim()[0] * THREADS)
    at = args.peaks + 4 * dsl.Int64(thread.cta_index())
    memory.store_global_if(thread.index() == 0, at, source.largest_in_cta(peak), "f32")


@dsl.jit
def quantize(roles: Quantizer, args: Any) -> None:
    """`given` holds the tensor scale if `peak_count` is 0, and else that many peaks."""
    index = dsl.Uint32(thread.cta_index()) * THREADS + dsl.Uint32(thread.index())
    row, column = index // dsl.Uint32(args.padded_columns), index % dsl.Uint32(args.padded_columns)
    inside = (dsl.Int32(row) < args.rows) & (dsl.Int32(column) < args.columns)
    block = dsl.Int64(row) * dsl.Int64(args.columns) + dsl.Int64(column)
    roles.source.wait()

    values = roles.source.load(args.x, block, inside)
    tensor_scale = memory.load_global_float(args.given)
    # The host cannot check a scale that is on the GPU. One of no use makes the product NaN.
    usable = (tensor_scale * E4M3_MIN > 0) & (tensor_scale <= _LARGEST_FLOAT)
    tensor_scale = _choose(usable, tensor_scale, as_float(dsl.Int32(_NAN_BITS)))
    if args.peak_count > 0:
        tensor_scale = fit_tensor_scale(roles.source, args)
    memory.store_global_if(index == 0, args.tensor_scale, tensor_scale, "f32")

    scale = dsl.Int32(0)  # The layout's padding must be zeros.
    if inside:
        peak = largest(values)
        scale, value = block_scale(roles, peak, tensor_scale)
        words = encode(roles, divide_all(values, value * tensor_scale, peak))
        memory.store_global_if(True, args.codes + 8 * block, words, "v2.b32")
        memory.store_global_if(True, args.scales + block, scale, "u8")
    place = dsl.Int64(roles.layout.offset(row, column, dsl.Uint32(args.padded_columns)))
    memory.store_global_if(dsl.Int32(row) < args.padded_rows, args.laid_out + place, scale, "u8")


def fit_tensor_scale(source: Source, args: Any) -> dsl.Float32:
    places = [first + thread.index() for first in range(0, PEAKS, THREADS)]
    bits = [
        memory.load_global_if(i < args.peak_count, args.given + 4 * dsl.Int64(i), "b32")
        for i in places
    ]
    peak = source.largest_in_cta(largest([as_float(word) for word in bits]))
    fitted = _float("max", divide(peak, dsl.Float32(E2M1_MAX * E4M3_MAX)), _SMALLEST_SCALE)
    return _choose(peak > 0, fitted, dsl.Float32(1))


def block_scale(
    roles: Quantizer, peak: dsl.Float32, tensor_scale: dsl.Float32
) -> tuple[dsl.Int32, dsl.Float32]:
    """The block's UE4M3 scale and its value. It is NaN if the block holds no number."""
    wanted = divide(peak, tensor_scale * E2M1_MAX)
    wanted = _float("max", _choose(wanted == 0, dsl.Float32(1), wanted), E4M3_MIN)
    scale, value = to_e4m3_natively(wanted) if roles.has_fp8 else to_e4m3_by_arithmetic(wanted)
    return _choose(peak <= _LARGEST_FLOAT, scale, dsl.Int32(E4M3_NAN)), value


def to_e4m3_natively(value: dsl.Float32) -> tuple[dsl.Int32, dsl.Float32]:
    pair = dsl.ptx(
        "cvt.rn.satfinite.e4m3x2.f32 $out, $value, $value;", out=dsl.Int16, value=value, pure=True
    )
    return dsl.Int32(pair) & 0xFF, half.widen(half.from_e4m3(dsl.Int32(pair)), "f16")


def to_e4m3_by_arithmetic(value: dsl.Float32) -> tuple[dsl.Int32, dsl.Float32]:
    """Adding 2²⁰ times the value's power of two leaves it three bits after its first."""
    value = _float("min", value, E4M3_MAX)
    exponent = as_bits(_float("max", value, 2.0**-6)) >> 23  # Subnormals have the same spacing.
    large = as_float(exponent + 20 << 23)
    total = _float("add.rn", value, large)
    return (exponent - (127 - 6)) * 8 + (as_bits(total) & 31), _float("sub.rn", total, large)


@dsl.jit
def divide_all(
    values: list[dsl.Float32], step: dsl.Float32, peak: dsl.Float32
) -> list[dsl.Float32]:
    """Divide each value by `step`. `div` is slow on zeros, so it serves only extreme sizes."""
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
        rests = [half.fma(q, minus_step, x) for q, x in zip(quotients, values, strict=True)]
        quotients = [half.fma(r, reciprocal, q) for r, q in zip(rests, quotients, strict=True)]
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
        magnitude, code = magnitude_of(value), dsl.Float32(_WHOLE + 7)
        for slope, start in ((2.0, 0), (1.0, 2), (0.5, 4)):
            line = half.fma(magnitude, dsl.Float32(slope), dsl.Float32(_WHOLE + start))
            code = _float("min", code, line)
        code = _choose(value < 0, _float("add.rn", code, E2M1_SIGN), code)
        word = word * 16 + as_bits(code)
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


def largest(values: list[dsl.Float32]) -> dsl.Float32:
    """The largest magnitude, or NaN if there is one."""
    peak = dsl.Float32(0)
    for value in values:
        peak = dsl.ptx(
            "max.NaN.f32 $out, $a, $b;", out=dsl.Float32, a=peak, b=magnitude_of(value), pure=True
        )
    return peak


def largest_in_warp(bits: dsl.Int32) -> dsl.Int32:
    """The warp's largest magnitude. Magnitudes sort as their bits do, with NaN above all."""
    return dsl.ptx("redux.sync.max.u32 $out, $bits, 0xffffffff;", out=dsl.Int32, bits=bits)


def magnitude_of(value: dsl.Float32) -> dsl.Float32:
    return dsl.ptx("abs.f32 $out, $value;", out=dsl.Float32, value=value, pure=True)


def as_float(bits: dsl.Int32) -> dsl.Float32:
    return dsl.ptx("mov.b32 $out, $bits;", out=dsl.Float32, bits=bits, pure=True)


def as_bits(value: dsl.Float32) -> dsl.Int32:
    return dsl.ptx("mov.b32 $out, $value;", out=dsl.Int32, value=value, pure=True)


class Quantized(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor
    laid_out: torch.Tensor
    """The same scales, in the GEMM's layout."""
    tensor_scale: torch.Tensor


def plan(
    x: torch.Tensor,
    tensor_scale: torch.Tensor | None,
    target: Target,
    layout: Layout = CUBLAS,
) -> tuple[Plan, Quantized]:
    """The launches that quantise x, and the tensors that they fill.

    x is a contiguous matrix that is not empty, at a multiple of 16 bytes. With no
    `tensor_scale`, a launch before the quantiser's finds the largest magnitude.
    """
    rows, columns = len(x), x.shape[1] // BLOCK
    padded_rows, padded_columns = round_up(rows, layout.rows), round_up(columns, ATOM_COLUMNS)
    atom_bytes = layout.offset(0, ATOM_COLUMNS, padded_columns)  # Where the second atom starts.
    atoms = (padded_rows // layout.rows, padded_columns // ATOM_COLUMNS, atom_bytes)
    made = Quantized(
        codes=x.new_empty((rows, columns * BLOCK // 2), dtype=torch.uint8),
        scales=x.new_empty((rows, columns), dtype=torch.float8_e4m3fn),
        laid_out=x.new_empty(atoms, dtype=torch.uint8),
        tensor_scale=x.new_empty((), dtype=torch.float32),
    )
    source, before, peak_count = Source(KINDS[x.dtype], THREADS, target.has_pdl), [], 0
    if tensor_scale is None:
        peak_count = min(PEAKS, ceil_div(rows * columns, THREADS))
        tensor_scale = x.new_empty(peak_count, dtype=torch.float32)
        peaks = {"x": x, "peaks": tensor_scale, "blocks": rows * columns}
        kernel = peak_kernel(source)
        before = [Launch(kernel, peak_count, peaks, source.overlaps, scratch=(tensor_scale,))]

    args = {
        "x": x,
        "given": tensor_scale,
        **made._asdict(),
        "peak_count": peak_count,
        "rows": rows,
        "columns": columns,
        "padded_rows": padded_rows,
        "padded_columns": padded_columns,
    }
    ctas = ceil_div(padded_rows * padded_columns, THREADS)
    native, has_fp8 = target.capability >= (10, 0), target.capability >= (8, 9)
    kernel = quantize_kernel(Quantizer(source, layout, native, has_fp8))
    launches = [*before, Launch(kernel, ctas, args, source.overlaps, scratch=made)]
    return Plan("ladder.quantize", target, x.device, launches), made
