"""SM120's block-scaled mma.sync: a warp multiplies FP4 fragments that it holds in registers.

Lane 4g + t holds rows g and g + 8 of A, and row g of B. Of each half of K it holds the tth
quarter. Of the 16×8 result it holds columns 2t and 2t + 1, in the order: upper row's, lower row's.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from common.device import checks, dsl, fp4, thread, warp_mma

M, N, K = 16, 8, 64
QUAD = 4
"""The lanes that share a row."""

Accumulator: TypeAlias = "list[dsl.Float32]"


class Fragment(NamedTuple):
    """One lane's share of an operand: four words of A's codes or two of B's, and four scales.

    The scales of row g come from lane 4g, and those of A's row g + 8 from lane 4g + 1.
    """

    codes: list[dsl.Int32]
    scales: dsl.Int32


def zeros() -> Accumulator:
    return [dsl.Float32(0)] * (M * N // thread.WARP)


def load_matrices(row_address: dsl.Int32) -> list[dsl.Int32]:
    """Read four matrices of 8 rows × 16 bytes. Lane 8i + r names row r of the ith.

    Lane 4g + t gets the tth word of row g of each, which is just what a fragment wants.
    """
    words: list[dsl.Int32] = dsl.ptx(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 $out, [$at];", out=[dsl.Int32] * 4, at=row_address
    )
    return words


def block_scaled(d: Accumulator, a: Fragment, b: Fragment) -> Accumulator:
    """`d + a @ b.T`, on SM120's FP4 tensor cores."""
    total: Accumulator = dsl.ptx(
        f"mma.sync.aligned.m{M}n{N}k{K}.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X"
        ".f32.e2m1.e2m1.f32.ue4m3 $inout, $a, $b, $inout, "
        "{$a_scales}, {0, 0}, {$b_scales}, {0, 0};",
        inout=d,
        a=a.codes,
        b=b.codes,
        a_scales=a.scales,
        b_scales=b.scales,
    )
    return total


def block_scaled_in_software(d: Accumulator, a: Fragment, b: Fragment) -> Accumulator:
    """The same operation on the same fragments, for Hopper: decode them, and run four FP16 MMAs."""
    upper = _decode(a.codes[0::2], a.scales, supplier=0)
    lower = _decode(a.codes[1::2], a.scales, supplier=1)
    columns = _decode(b.codes, b.scales, supplier=0)
    product = zeros()
    for left in range(0, len(columns), 2):
        rows = [upper[left], lower[left], upper[left + 1], lower[left + 1]]
        product = warp_mma.mma(product, rows, columns[left : left + 2])
    return [total + part * fp4.SHORTFALL**2 for total, part in zip(d, product, strict=True)]


def _decode(words: list[dsl.Int32], scales: dsl.Int32, supplier: int) -> list[dsl.Int32]:
    """A lane's two words of one row as FP16 pairs. Lane `supplier` of its quad has the scales."""
    lane = thread.lane()
    # A word is half a block, so the first two lanes of a quad are in blocks 0 and 2.
    two_scales = dsl.ptx(
        """{
        .reg .b32 four;
        shfl.sync.idx.b32 four, $scales, $source, 31, 0xffffffff;
        prmt.b32 $out, four, 0, $pick;
        }""",
        out=dsl.Int32,
        scales=scales,
        source=lane & -QUAD | supplier,
        pick=0x20 + (lane >> 1 & 1) * 0x11,
        pure=True,
    )
    scaled = zip(words, fp4.decode_scales(two_scales), strict=True)
    return [pair for word, scale in scaled for pair in fp4.decode(word, scale)]


checks.check_calls(globals())
