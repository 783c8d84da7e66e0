from common.device import mbarrier, tma


def load_stage(cta, tile, k, cursor):
    geometry, shared, args = cta.roles.geometry, cta.shared, cta.args
    slot, ready = cursor.slot, cta.rings.operands.ready(cursor)
    once = tma.eviction_policy("evict_first")
    mbarrier.arrive_expecting(ready, geometry.stage_bytes(geometry.tile_n))
    tma.load_with(shared.a[slot], args.a, (k // 2, tile.row * 128), ready, policy=once)
    at = (0, 0, k // 64, tile.row)
    tma.load_with(shared.a_scales[slot], args.a_scales, at, ready, policy=once)
    tma.load(shared.b[slot], args.b, (k // 2, tile.column * geometry.tile_n), ready)
    tma.load(shared.b_scales[slot], args.b_scales, (0, 0, k // 64, tile.column), ready)


solution = load_stage
