"""The load warp. It keeps the ring of operands full, from one tile into the next."""

from __future__ import annotations

from common.device import dsl, mbarrier, memory, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.step10.roles import Roles


@dsl.jit
def run_loader(cta: Cta[Roles]) -> None:
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load_tile(cta, tile, cursor)
        tile = cta.roles.schedule.next(cta, tile)


@dsl.jit
def load_tile(cta: Cta[Roles], tile: Tile, cursor: Cursor) -> Cursor:
    geometry, ring, shared, args = cta.roles.geometry, cta.rings.operands, cta.shared, cta.args
    a_row, b_row = tile.row * geometry.tile_m, tile.column * geometry.tile_n
    a_atom = tile.row * (geometry.tile_m // cta.roles.a_layout.rows)

    for k in range(0, args.k, geometry.stage_k):
        ring.wait_free(cursor)
        # The slot's readers used ordinary loads, and TMA, on its own path, must not overtake them.
        # Here the fence is nearly free. In the MMA warps it would stall them on their newest loads.
        memory.fence_for_async_readers()
        if thread.elect():
            slot, ready = cursor.slot, ring.ready(cursor)
            mbarrier.arrive_expecting(ready, geometry.stage_bytes)
            tma.load(shared.a[slot], args.a, (k // 2, a_row), ready)
            tma.load(shared.b[slot], args.b, (k // 2, b_row), ready)
            tma.load(shared.a_scales[slot], args.a_scales, (0, 0, k // ATOM_K, a_atom), ready)
            tma.load(shared.b_scales[slot], args.b_scales, (0, 0, k // ATOM_K, tile.column), ready)
        cursor = ring.next(cursor)
    return cursor
