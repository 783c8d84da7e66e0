"""Reading x in blocks of 16 values, and finding its largest magnitude, for the passes over it."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, half, memory, thread
from common.nvfp4.elements import BLOCK
from ladder.layer import access


@dataclass(frozen=True)
class Source(dsl.Fixed):
    """The type of x (f16, bf16 or f32), and the size of the CTAs that read it."""

    kind: str
    threads: int

    @property
    def shared_bytes(self) -> int:
        return 4 * self.threads // thread.WARP

    def load(self, x: dsl.Int64, block: dsl.Int64, when: dsl.Boolean = True) -> list[dsl.Float32]:
        """A block's values, or else zeros."""
        size = BLOCK * (4 if self.kind == "f32" else 2)
        zero = dsl.Float32(0) if self.kind == "f32" else dsl.Int32(0)
        words = [
            word
            for offset in range(0, size, 16)
            for word in access.load_vector_if(when, "global", x + size * block + offset, [zero] * 4)
        ]
        if self.kind == "f32":
            return words
        if self.kind == "bf16":  # The top half of an FP32.
            return [as_float(bits) for word in words for bits in (word << 16, word & -0x10000)]
        return [half.widen(bits, self.kind) for word in words for bits in (word, word >> 16)]

    def largest_in_cta(self, magnitude: dsl.Float32) -> dsl.Float32:
        """Every thread gets it. Call this once in a kernel."""
        base, warps = memory.shared_base(), self.threads // thread.WARP
        at, own = base + thread.index() // thread.WARP * 4, largest_in_warp(as_bits(magnitude))
        dsl.ptx("@$first st.shared.b32 [$at], $own;", first=thread.lane() == 0, at=at, own=own)
        thread.sync_cta()
        return as_float(largest_in_warp(memory.load_shared(base + thread.lane() % warps * 4)))


def largest(values: list[dsl.Float32]) -> dsl.Float32:
    """The largest magnitude, or NaN if there is one."""
    peak = dsl.Float32(0)
    for value in values:
        peak = dsl.ptx(
            "max.NaN.f32 $out, $a, $b;", out=dsl.Float32, a=peak, b=magnitude_of(value), pure=True
        )
    return peak


def largest_in_warp(bits: dsl.Int32) -> dsl.Int32:
    """Magnitudes are in the order of their bits, with NaN above all."""
    return dsl.ptx("redux.sync.max.u32 $out, $bits, 0xffffffff;", out=dsl.Int32, bits=bits)


def magnitude_of(value: dsl.Float32) -> dsl.Float32:
    return dsl.ptx("abs.f32 $out, $value;", out=dsl.Float32, value=value, pure=True)


def as_float(bits: dsl.Int32) -> dsl.Float32:
    return dsl.ptx("mov.b32 $out, $bits;", out=dsl.Float32, bits=bits, pure=True)


def as_bits(value: dsl.Float32) -> dsl.Int32:
    return dsl.ptx("mov.b32 $out, $value;", out=dsl.Int32, value=value, pure=True)
