from common.device import dsl, mbarrier, memory, tma


@dsl.jit
def load_scales(cta, tile, cursor):
    geometry, ring = cta.roles.geometry, cta.rings.scales
    a_block, b_block = 2 * tile.row + cta.rank, 2 * tile.column
    # As many bytes land as before. What changes is that they are all read from the L2.
    landing = 2 * (geometry.a_scale_bytes + geometry.b_scale_bytes)

    for k in range(0, cta.args.k, geometry.scale_k):
        ring.wait_free(cursor)
        if cta.rank == 0:
            mbarrier.arrive_expecting(ring.ready(cursor), landing)
        ready, atom = memory.in_cta(ring.ready(cursor), 0), k // 64
        a_slot = cta.shared.a_scales[cursor.slot]
        tma.load(a_slot, cta.args.a_scales, (0, 0, atom, a_block), ready, pair=True)
        for half in dsl.range_constexpr(2):
            b_slot = cta.shared.b_scales[cursor.slot] + half * geometry.b_scale_bytes // 2
            tma.load(b_slot, cta.args.b_scales, (0, 0, atom, b_block + half), ready, pair=True)
        cursor = ring.next(cursor)
    return cursor


solution = load_scales
