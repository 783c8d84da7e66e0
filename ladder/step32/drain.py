"""step00's drain, with a pause before each band that nothing is waiting for."""

from __future__ import annotations

from dataclasses import dataclass, field

from common.device import clock, dsl, half, tcgen05, thread
from common.device.ring import Cursor
from common.schedule import Tile
from common.sizes import ceil_div
from ladder.step00.accumulators import BAND
from ladder.step00.epilogue import release
from ladder.step00.roles import PairCta
from ladder.step30.roles import Settings


@dataclass(frozen=True)
class PacedDrain(Settings):
    pause_ns: int = field(default=50, metadata=dsl.HOST_ONLY)
    """For each group of K=768, since a longer K leaves the drain more time."""

    def __call__(
        self, cta: PairCta, tile: Tile, d: dsl.Int32, cursor: Cursor, scale: dsl.Float32
    ) -> None:
        geometry, pause = cta.roles.geometry, pause_for(cta, tile)
        early = cta.roles.accumulators.bands_before_release(geometry)
        for turn in range(geometry.tile_n // BAND):
            if turn >= early:  # A pause before the release would hold up the next tile's MMAs.
                rest(pause)
            values = read_band(cta, d, cursor, turn)
            tcgen05.wait_for_loads()
            if turn + 1 == early:
                release(cta, cursor)
            store_band(cta, tile, cursor, turn, values, scale)


def pause_for(cta: PairCta, tile: Tile) -> dsl.Int32:
    """None on a CTA's last tile: no loads follow it, and the kernel's end waits for its stores."""
    groups = ceil_div(cta.args.k, cta.roles.geometry.group_k)
    another = cta.roles.schedule.next(cta, tile).exists
    return dsl.Int32(dsl.select_(another, cta.args.pause_ns * groups, 0))


@dsl.jit
def rest(nanoseconds: dsl.Int32) -> None:
    if nanoseconds > 0:
        clock.pause(nanoseconds)
    thread.sync_warp()  # Lanes may wake apart, and a load from TMEM needs them all.


def read_band(cta: PairCta, d: dsl.Int32, cursor: Cursor, turn: int) -> list[dsl.Float32]:
    warp_lanes = (thread.index() // thread.WARP * thread.WARP) << 16
    return tcgen05.load(d + warp_lanes + _column(cta, cursor, turn), BAND)


def store_band(
    cta: PairCta,
    tile: Tile,
    cursor: Cursor,
    turn: int,
    values: list[dsl.Float32],
    scale: dsl.Float32,
) -> None:
    geometry = cta.roles.geometry
    row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows + thread.index()
    column = tile.column * geometry.tile_n + _column(cta, cursor, turn)
    cta.roles.store(cta, row, column, half.pack(values, scale, cta.roles.output))
    thread.sync_warp()


def _column(cta: PairCta, cursor: Cursor, turn: int) -> dsl.Int32:
    return cta.roles.accumulators.band(cta.roles.geometry, turn, cursor.parity) * BAND
