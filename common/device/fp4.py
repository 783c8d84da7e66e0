"""Decoding NVFP4 with integer instructions, for GPUs that have no FP4 hardware.

Move a code's sign to bit 15 of an FP16 and its other three bits to 11–9, and the result is the
code's value × 2⁻¹⁴, subnormals included. The scale makes up 2⁷ of that, since 448 × 2⁷ is the
most that fits. The product has six significant bits, so it is exact.
"""

from __future__ import annotations

from common.device import checks, dsl, half

WORD_VALUES = 8
SHORTFALL = 2.0**7
"""Decoded values are too small by this factor."""

_SCALE_BOOST = 2.0**14 / SHORTFALL
_SIGN_BITS = 0x80808080
_CODE_BITS = 0x8E008E00 - 2**32  # As an Int32.


def decode_scales(two_bytes: dsl.Int32) -> list[dsl.Int32]:
    """Two E4M3 block scales, each as the FP16 pair that scales two decoded codes."""
    both = half.multiply(half.from_e4m3(two_bytes), half.constant(_SCALE_BOOST))
    return [half.join(both, both, 0), half.join(both, both, 1)]


def decode(word: dsl.Int32, scale: dsl.Int32) -> list[dsl.Int32]:
    """Eight codes to the FP16 pairs (0, 4), (1, 5), (2, 6) and (3, 7), in 15 instructions.

    The order along K does not matter to a product, as long as A and B agree on it.
    """
    # Each byte becomes the top byte of an FP16: of its low code, and of its high code.
    even = _with_signs(signs=word << 4, magnitudes=word << 1)
    odd = _with_signs(signs=word, magnitudes=word >> 3)
    return [half.multiply(bits & _CODE_BITS, scale) for bits in (even << 8, odd << 8, even, odd)]


def decode_byte(word: dsl.Int32, byte: dsl.Int32, scale: dsl.Int32) -> dsl.Int32:
    """The two codes in one byte of a word, as an FP16 pair in their order, in 6 instructions."""
    codes = pick_bytes(word, byte, 4)  # Place 4 is a byte of zeros.
    # One product shifts the low code to the top of the low half, and the high code to the very top.
    spread = 1 << 12 | 1 << 24
    bits = _with_signs(signs=codes * spread, magnitudes=codes * (spread >> 3))
    return half.multiply(bits & _CODE_BITS, scale)


def decode_pair(word: dsl.Int32, pair: dsl.Int32, scale: dsl.Int32) -> dsl.Int32:
    """One FP16 pair of a word's eight codes, (pair, pair + 4), chosen at run time."""
    signs = word << 12 - 4 * pair
    return half.multiply(_with_signs(signs, magnitudes=signs >> 3) & _CODE_BITS, scale)


def pick_bytes(word: dsl.Int32, low: dsl.Int32, high: dsl.Int32) -> dsl.Int32:
    """Two of a word's bytes, by their places, as its low 16 bits."""
    pick = 0x4400 | high << 4 | low
    return dsl.ptx(
        "prmt.b32 $out, $word, 0, $pick;", out=dsl.Int32, word=word, pick=pick, pure=True
    )


def _with_signs(signs: dsl.Int32, magnitudes: dsl.Int32) -> dsl.Int32:
    """The top bit of each byte from `signs`, and the rest from `magnitudes`."""
    return dsl.ptx(
        f"lop3.b32 $out, $signs, $magnitudes, {_SIGN_BITS:#x}, 0xE4;",
        out=dsl.Int32,
        signs=signs,
        magnitudes=magnitudes,
        pure=True,
    )


def select_bits(mask: int, ones: dsl.Int32, zeros: dsl.Int32) -> dsl.Int32:
    """Each bit from `ones` where the mask has a one, and else from `zeros`."""
    return dsl.ptx(
        f"lop3.b32 $out, $a, $b, {mask:#x}, 0xE4;", out=dsl.Int32, a=ones, b=zeros, pure=True
    )


def decode_rows(word: dsl.Int32, scales: list[dsl.Int32]) -> list[dsl.Int32]:
    """As `decode`, for a word whose pairs belong to two rows in turn, each with its own scale."""
    even, odd = _with_signs(word << 4, word << 1), _with_signs(word, word >> 3)
    pairs = (even << 8, odd << 8, even, odd)
    return [half.multiply(bits & _CODE_BITS, scales[index % 2]) for index, bits in enumerate(pairs)]


checks.check_calls(globals())
