"""The main loop. A warp waits for its own copies, and for nothing else."""

from __future__ import annotations

from common.device import dsl, mbarrier, thread, warp_mma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.schedule import Tile
from ladder.step20.geometry import CONSUMER_WARPS
from ladder.step20.operands import QUARTER_WORDS, QUARTERS, Quarter
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step27.geometry import StreamingGeometry


@dsl.jit
def multiply_own_stages(
    cta: Cta[Roles[StreamingGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    """Returns this warp's partial sums for the whole tile, block by block."""
    geometry, ring = cta.roles.geometry, cta.rings.operands
    tile = cta.roles.schedule.first(cta)  # A CTA has only one.
    blocks = [warp_mma.zeros() for _ in range(geometry.blocks)]

    for k in range(warp * geometry.stage_k, cta.args.k, CONSUMER_WARPS * geometry.stage_k):
        stage = dsl.Uint32(k) // geometry.stage_k
        cursor = Cursor(dsl.Int32(stage % ring.slots), dsl.Int32(stage // ring.slots % 2))
        ring.wait_ready(cursor)
        a, b = read_stage(cta, tile, cursor)
        mbarrier.arrive_for_warp(ring.free(cursor))  # It is all in registers, so refill it now.
        blocks = multiply_stage(blocks, a, b)
    return blocks, cursors


def read_stage(
    cta: Cta[Roles[StreamingGeometry]], tile: Tile, cursor: Cursor
) -> list[list[Quarter]]:
    """This thread's quarter of every eighth row, of A and of B."""
    geometry, shared, lane = cta.roles.geometry, cta.shared, dsl.Uint32(thread.lane())
    operands = (
        (shared.a, shared.a_scales, geometry.tile_m, tile.row),
        (shared.b, shared.b_scales, geometry.tile_n, tile.column),
    )
    return [
        [
            Quarter(
                geometry,
                codes[cursor.slot],
                scales[cursor.slot],
                first + lane // QUARTERS,
                lane % QUARTERS,
                rows_before=dsl.Uint32(index) * rows % ATOM_ROWS,
            )
            for first in range(0, rows, 8)
        ]
        for codes, scales, rows, index in operands
    ]


def multiply_stage(blocks: Slabs, a: list[Quarter], b: list[Quarter]) -> Slabs:
    """A and B go through the same decode, so they agree on the order along K."""
    blocks = list(blocks)
    for word in range(QUARTER_WORDS):
        columns = [quarter.decode(word) for quarter in b]
        for row in range(len(a) // 2):
            upper, lower = a[2 * row].decode(word), a[2 * row + 1].decode(word)
            for left, right in ((0, 1), (2, 3)):
                fragment = [upper[left], lower[left], upper[right], lower[right]]
                for block, pairs in enumerate(columns, start=row * len(b)):
                    blocks[block] = warp_mma.mma(blocks[block], fragment, pairs[left : right + 1])
    return blocks
