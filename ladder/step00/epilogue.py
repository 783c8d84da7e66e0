"""The epilogue. Each of a CTA's 128 rows goes from TMEM to C through one thread's registers."""

from __future__ import annotations

from common.device import dsl, half, mbarrier, tcgen05, thread
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.step00.accumulators import BAND
from ladder.step00.roles import PairCta


@dsl.jit
def drain(cta: PairCta, tile: Tile, d: dsl.Int32, cursor: Cursor, scale: dsl.Float32) -> None:
    """Store the finished accumulator at `d`, and hand it back as soon as it has been read."""
    geometry, accumulators = cta.roles.geometry, cta.roles.accumulators
    row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows + thread.index()
    warp_lanes = (thread.index() // thread.WARP * thread.WARP) << 16

    for turn in dsl.range_constexpr(geometry.tile_n // BAND):
        column = accumulators.band(geometry, turn, cursor.parity) * BAND
        values = tcgen05.load(d + warp_lanes + column, BAND)
        tcgen05.wait_for_loads()

        if dsl.const_expr(turn + 1 == accumulators.bands_before_release(geometry)):
            release(cta, cursor)

        pairs = half.pack(values, scale, cta.roles.output)
        cta.roles.store(cta, row, tile.column * geometry.tile_n + column, pairs)
        thread.sync_warp()  # The next load needs every lane, whichever of them stored.


def release(cta: PairCta, cursor: Cursor) -> None:
    """Let the next tile's MMAs begin."""
    tcgen05.fence_before_signal()
    free = cta.in_leader(cta.rings.accumulator.free(cursor))
    mbarrier.arrive_in_cluster(free, when=cta.roles.one_lane())
