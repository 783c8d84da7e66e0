"""The main loop: decode A into registers while the tensor cores work on the word before."""

from __future__ import annotations

from common.device import dsl, fp4, mbarrier, thread, wgmma
from common.device.cta import Cta
from ladder.step20.geometry import GROUP_WARPS, STORE_ROWS, DecodingGeometry
from ladder.step20.operands import QUARTER_WORDS, QUARTERS, Quarter
from ladder.step20.roles import Cursors, Roles, Slabs

WORD_K = QUARTERS * fp4.WORD_VALUES
"""The stretch of K that one word from each quarter covers: two MMAs."""


@dsl.jit
def decode_a_and_multiply(
    cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    geometry, rings = cta.roles.geometry, cta.rings
    packed, decoded = cursors["operands"], cursors["decoded"]
    slabs = [wgmma.zeros(geometry.tile_n) for _ in range(geometry.slabs)]
    previous = decoded

    for k in range(0, cta.args.k, geometry.stage_k):
        rings.operands.wait_ready(packed)
        rows = read_a(cta, warp, packed.slot)
        rings.decoded.wait_ready(decoded)
        for word in dsl.range_constexpr(QUARTER_WORDS):
            slabs = multiply_word(cta, slabs, rows, word, cta.shared.b_decoded[decoded.slot])
            wgmma.wait(pending=1)
            # The last stage's final MMAs have only now finished reading B.
            if dsl.const_expr(word == 0):
                mbarrier.arrive_for_warp(rings.decoded.free(previous), when=k > 0)
        mbarrier.arrive_for_warp(rings.operands.free(packed))
        previous, packed, decoded = (
            decoded,
            rings.operands.next(packed),
            rings.decoded.next(decoded),
        )

    wgmma.wait(pending=0)
    mbarrier.arrive_for_warp(rings.decoded.free(previous))
    return [wgmma.result(slab) for slab in slabs], {"operands": packed, "decoded": decoded}


def read_a(
    cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, slot: dsl.Int32
) -> list[list[Quarter]]:
    """This thread's quarter of its upper and its lower row, in each slab."""
    geometry, lane = cta.roles.geometry, thread.lane()
    codes, scales = cta.shared.a[slot], cta.shared.a_scales[slot]
    first = warp // GROUP_WARPS * geometry.consumer_rows + warp % GROUP_WARPS * STORE_ROWS
    upper_rows = [first + slab * wgmma.M + lane // QUARTERS for slab in range(geometry.slabs)]
    return [
        [Quarter(geometry, codes, scales, row, lane % QUARTERS) for row in (upper, upper + 8)]
        for upper in upper_rows
    ]


def multiply_word(
    cta: Cta[Roles[DecodingGeometry]],
    slabs: Slabs,
    rows: list[list[Quarter]],
    word: int,
    b: dsl.Int32,
) -> Slabs:
    """Decode one word of each row, and start the group of MMAs that it feeds."""
    pairs = [(upper.decode(word), lower.decode(word)) for upper, lower in rows]
    wgmma.fence()
    for mma in range(WORD_K // wgmma.K):
        panel, byte = cta.roles.geometry.decoded_offset(word * WORD_K + mma * wgmma.K)
        b_tile = wgmma.operand_descriptor(b, panel + byte)
        left, right = 2 * mma, 2 * mma + 1
        slabs = [
            wgmma.mma(slab, [upper[left], lower[left], upper[right], lower[right]], b_tile)
            for slab, (upper, lower) in zip(slabs, pairs, strict=True)
        ]
    wgmma.commit()
    return slabs
