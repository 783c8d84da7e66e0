"""The main loop: each decoded pair of A now meets 256 rows of B, and nobody decodes B."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from common.device import dsl, fp4, memory, thread, wgmma
from common.device.cta import Cta
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from ladder.step20.geometry import STORE_ROWS
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step21.main_loop import release
from ladder.step22.operands import HalfExpandedGeometry

GROUP_K = 2 * wgmma.K
"""What one 16-byte load and one pair of scales cover: two MMAs, committed together."""

Packed: TypeAlias = "tuple[list[dsl.Int32], dsl.Int32]"
"""One row of a group: four words of codes, and two scale bytes."""


def read_row(
    cta: Cta[Roles[HalfExpandedGeometry]], slot: dsl.Int32, row: dsl.Int32
) -> list[Packed]:
    geometry = cta.roles.geometry
    codes = cta.shared.a[slot] + row * geometry.code_row_bytes
    scales = cta.shared.a_scales[slot] + scale_layout.offset(row, 0, geometry.scale_row_bytes)
    return [
        (
            memory.load_shared_16_bytes(codes + k // 2),
            memory.load_shared(scales + k // BLOCK, "u16"),
        )
        for k in range(0, geometry.stage_k, GROUP_K)
    ]


def decode_pairs(words: list[dsl.Int32], scale_bytes: dsl.Int32) -> list[dsl.Int32]:
    """B keeps its order along K, so A must too: thread t of a row takes each word's byte t."""
    scales, byte = fp4.decode_scales(scale_bytes), thread.lane() % 4
    return [fp4.decode_byte(word, byte, scales[index // 2]) for index, word in enumerate(words)]


def multiply_group(
    d: wgmma.Accumulator,
    upper: Packed,
    lower: Packed,
    b: dsl.Int32,
    group: int,
    decode: Callable[..., list[dsl.Int32]] = decode_pairs,
) -> wgmma.Accumulator:
    top, bottom = decode(*upper), decode(*lower)
    wgmma.fence()
    for left in range(0, len(top), 2):
        a = [top[left], bottom[left], top[left + 1], bottom[left + 1]]
        k = group * GROUP_K + left * fp4.WORD_VALUES
        d = wgmma.mma(d, a, wgmma.operand_descriptor(b, 2 * k))
    wgmma.commit()
    return d


@dsl.jit
def decode_a_and_multiply(
    cta: Cta[Roles[HalfExpandedGeometry]],
    warp: dsl.Int32,
    cursors: Cursors,
    read: Callable[..., list[Packed]] = read_row,
    decode: Callable[..., list[dsl.Int32]] = decode_pairs,
) -> tuple[Slabs, Cursors]:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    row = warp * STORE_ROWS + thread.lane() // 4
    d = wgmma.zeros(geometry.tile_n)
    previous = cursor = cursors["operands"]

    for k in range(0, cta.args.k, geometry.stage_k):
        ring.wait_ready(cursor)
        # Read the whole stage now, so that only its first group waits for shared memory.
        upper, lower = read(cta, cursor.slot, row), read(cta, cursor.slot, row + 8)
        for group in dsl.range_constexpr(geometry.stage_k // GROUP_K):
            b = cta.shared.b[cursor.slot]
            d = multiply_group(d, upper[group], lower[group], b, group, decode)
            wgmma.wait(pending=1)
            if dsl.const_expr(group == 0):
                release(cta, previous, when=k > 0)
        previous, cursor = cursor, ring.next(cursor)

    wgmma.wait(pending=0)
    release(cta, previous)
    return [wgmma.result(d)], {"operands": cursor}
