"""The two loading roles. Each runs in one lane of both CTAs, and fills its ring for one tile.

Both CTAs count their bytes on the first CTA's `ready` barrier, where the MMA warp waits. Each
waits on its own `free` barrier, which the MMA warp's commit signals in both.
"""

from __future__ import annotations

from common.device import dsl, mbarrier, memory, tcgen05, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.step00.geometry import LEADER, PAIR
from ladder.step00.roles import Roles


@dsl.jit
def load_operands(cta: Cta[Roles], tile: Tile, cursor: Cursor) -> Cursor:
    """Load this CTA's half of A's rows and its half of B's."""
    geometry, ring = cta.roles.geometry, cta.rings.operands
    a_row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows
    b_row = tile.column * geometry.tile_n + cta.rank * geometry.b_rows

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.operand_k):
        ring.wait_free(cursor)
        if cta.rank == LEADER:
            mbarrier.arrive_expecting(ring.ready(cursor), PAIR * geometry.operand_bytes)
        ready = memory.in_cta(ring.ready(cursor), LEADER)
        tma.load(cta.shared.a[cursor.slot], cta.args.a, (k // 2, a_row), ready, pair=True)
        tma.load(cta.shared.b[cursor.slot], cta.args.b, (k // 2, b_row), ready, pair=True)
        cursor = ring.next(cursor)
    return cursor


@dsl.jit
def load_scales(cta: Cta[Roles], tile: Tile, cursor: Cursor) -> Cursor:
    """Load the scales of this CTA's rows of A, and send those of its rows of B to both CTAs."""
    geometry, ring = cta.roles.geometry, cta.rings.scales
    a_block = (tile.row * geometry.tile_m + cta.rank * geometry.a_rows) // ATOM_ROWS
    b_block = (tile.column * geometry.tile_n + cta.rank * geometry.b_rows) // ATOM_ROWS
    stage_bytes = geometry.a_scale_bytes + geometry.b_scale_bytes
    my_half = cta.rank * (geometry.b_scale_bytes // PAIR)

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.scale_k):
        ring.wait_free(cursor)
        if cta.rank == LEADER:
            mbarrier.arrive_expecting(ring.ready(cursor), PAIR * stage_bytes)
        ready = memory.in_cta(ring.ready(cursor), LEADER)
        a_at, b_at = (0, 0, k // ATOM_K, a_block), (0, 0, k // ATOM_K, b_block)
        a_slot, b_slot = cta.shared.a_scales[cursor.slot], cta.shared.b_scales[cursor.slot]
        tma.load(a_slot, cta.args.a_scales, a_at, ready, pair=True)
        tma.load(
            b_slot + my_half, cta.args.b_scales, b_at, ready, pair=True, multicast=tcgen05.BOTH_CTAS
        )
        cursor = ring.next(cursor)
    return cursor
