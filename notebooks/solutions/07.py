from common.device import dsl, mbarrier, memory, tma


@dsl.jit
def load_operands(cta, tile, cursor):
    geometry, ring = cta.roles.geometry, cta.rings.operands
    a_row, b_row = 256 * tile.row + 128 * cta.rank, 256 * tile.column + 128 * cta.rank
    # At K=512 the last MMA covers 480 to 576, so it waits for a third stage, of nothing but zeros.
    # Only the plan knows that.
    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), 256):
        ring.wait_free(cursor)
        if cta.rank == 0:
            mbarrier.arrive_expecting(ring.ready(cursor), 2 * geometry.operand_bytes)
        ready = memory.in_cta(ring.ready(cursor), 0)
        tma.load(cta.shared.a[cursor.slot], cta.args.a, (k // 2, a_row), ready, pair=True)
        tma.load(cta.shared.b[cursor.slot], cta.args.b, (k // 2, b_row), ready, pair=True)
        cursor = ring.next(cursor)
    return cursor


solution = load_operands
