"""The main loop: each decoded pair of A now meets 256 rows of B, and nobody decodes B."""

from __future__ import annotations

from common.device import dsl, fp4, memory, thread, wgmma
from common.device.cta import Cta
from common.nvfp4 import scale_layout
from ladder.step20.geometry import STORE_ROWS
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step21.main_loop import release
from ladder.step22.geometry import HalfExpandedGeometry

GROUP_K = 2 * wgmma.K
"""What one 16-byte load and one pair of scales cover: two MMAs, committed together."""


@dsl.jit
def decode_a_and_multiply(
    cta: Cta[Roles[HalfExpandedGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    d = wgmma.zeros(geometry.tile_n)
    previous = cursor = cursors["operands"]

    for k in range(0, cta.args.k, geometry.stage_k):
        ring.wait_ready(cursor)
        for offset in dsl.range_constexpr(0, geometry.stage_k, GROUP_K):
            d = multiply_group(cta, d, warp, cursor.slot, offset)
            wgmma.wait(pending=1)
            if dsl.const_expr(offset == 0):
                release(cta, previous, when=k > 0)
        previous, cursor = cursor, ring.next(cursor)

    wgmma.wait(pending=0)
    release(cta, previous)
    return [wgmma.result(d)], {"operands": cursor}


def multiply_group(
    cta: Cta[Roles[HalfExpandedGeometry]],
    d: wgmma.Accumulator,
    warp: dsl.Int32,
    slot: dsl.Int32,
    offset: int,
) -> wgmma.Accumulator:
    row = warp * STORE_ROWS + thread.lane() // 4
    upper, lower = (decode_row(cta, slot, row + down, offset) for down in (0, 8))
    wgmma.fence()
    for left in range(0, len(upper), 2):
        a = [upper[left], lower[left], upper[left + 1], lower[left + 1]]
        k = offset + left * fp4.WORD_VALUES
        d = wgmma.mma(d, a, wgmma.operand_descriptor(cta.shared.b[slot], 2 * k))
    wgmma.commit()
    return d


def decode_row(
    cta: Cta[Roles[HalfExpandedGeometry]], slot: dsl.Int32, row: dsl.Int32, offset: int
) -> list[dsl.Int32]:
    """B keeps its order along K, so A must too: thread t of a row takes each word's byte t."""
    geometry = cta.roles.geometry
    codes = cta.shared.a[slot] + row * geometry.code_row_bytes + offset // 2
    scale_byte = scale_layout.offset(row, offset // wgmma.K, geometry.scale_row_bytes)
    words = memory.load_shared_16_bytes(codes)
    scales = fp4.decode_scales(memory.load_shared(cta.shared.a_scales[slot] + scale_byte, "u16"))
    byte = thread.lane() % 4
    return [fp4.decode_byte(word, byte, scales[index // 2]) for index, word in enumerate(words)]
