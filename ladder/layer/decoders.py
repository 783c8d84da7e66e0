"""From a panel's bits to the A fragments of wgmma, in the type that the activations have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from common.device import dsl, fp4, half
from common.device.cta import Cta

_BF16_CODE_BITS = 0x81C081C0 - 2**32  # As an Int32.


@dataclass(frozen=True)
class Fp16(dsl.Fixed):
    """The ladder's decode. It is exact, and its values are too small by `fp4.SHORTFALL`."""

    mma_type: ClassVar[str] = "f16"
    value_bytes: ClassVar[int] = 2
    pointers: ClassVar[tuple[str, ...]] = ()
    """Any parameters that the kernel takes for this decoder alone."""

    def terms(self, cta: Cta[Any], upper: dsl.Int32, token: dsl.Int32) -> list[Any]:
        """Constants of this thread's two rows and of the tile's tokens, loaded once for a tile."""
        return []

    def fragment(
        self, words: list[dsl.Int32], scales: list[dsl.Int32], mma: int, terms: list[Any]
    ) -> list[dsl.Int32]:
        """The registers of a stage's MMA number `mma`: upper row, lower row, upper, lower."""
        return self.decode(words[mma], self.scale_pair(scales[mma // 2], mma % 2))

    def scale_pair(self, four: dsl.Int32, odd: int) -> dsl.Int32:
        """The upper and the lower row's block scales × 2⁷. In place, their bits are 2⁻⁸ of that."""
        bits = (four >> 1 if odd else four << 7) & 0x3F803F80
        return half.multiply(bits, half.constant(2.0**15))

    def decode(self, word: dsl.Int32, scale_pair: dsl.Int32) -> list[dsl.Int32]:
        return fp4.decode_rows(word, [half.twice(scale_pair, row) for row in (0, 1)])

    def rescale(self, terms: list[Any], scale: dsl.Float32, sums: range) -> list[dsl.Float32]:
        """The factors of these sums: `scale`, with any that differs by row or by token."""
        return [scale] * len(sums)


@dataclass(frozen=True)
class Bf16(Fp16):
    """The same trick with a wider exponent: a code's bits, in place, are its value × 2⁻¹²⁶."""

    mma_type: ClassVar[str] = "bf16"

    def scale_pair(self, four: dsl.Int32, odd: int) -> dsl.Int32:
        """The scales × 2¹¹⁹. Their bits are 2⁻²³⁹ of that, which no one factor can make up."""
        bits = (four >> 4 if odd else four << 4) & 0x07F007F0
        return _multiply(_multiply(bits, _two_to(120)), _two_to(119))

    def decode(self, word: dsl.Int32, scale_pair: dsl.Int32) -> list[dsl.Int32]:
        # Each half gets two codes: one with its sign in bit 15 and the rest in 8–6, one 4 below.
        low = fp4.select_bits(0x88008800, word << 8, word << 2)
        high = fp4.select_bits(0x88008800, word, word >> 6)
        return [
            _multiply(bits & _BF16_CODE_BITS, half.twice(scale_pair, index % 2))
            for index, bits in enumerate((low << 4, low, high << 4, high))
        ]


def _multiply(a: dsl.Int32, b: dsl.Int32) -> dsl.Int32:
    """Of BF16 pairs. sm_80 has no `mul` for them, and adding −0 changes nothing."""
    return dsl.ptx(
        "{ .reg .b32 zero; mov.b32 zero, 0x80008000; fma.rn.bf16x2 $out, $a, $b, zero; }",
        out=dsl.Int32,
        a=a,
        b=b,
        pure=True,
    )


def _two_to(power: int) -> int:
    return (127 + power << 7) * 0x10001
