"""A drain that reads all the shared columns, and releases them, before it stores anything."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, tcgen05
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.step00.accumulators import BAND
from ladder.step00.epilogue import release
from ladder.step00.roles import PairCta
from ladder.step32.drain import PacedDrain, pause_for, read_band, rest, store_band


@dataclass(frozen=True)
class ReleaseFirst(PacedDrain):
    """It holds two bands at once, which takes 32 more registers. An SM has them to spare."""

    def __call__(
        self, cta: PairCta, tile: Tile, d: dsl.Int32, cursor: Cursor, scale: dsl.Float32
    ) -> None:
        geometry = cta.roles.geometry
        early = range(cta.roles.accumulators.bands_before_release(geometry))
        bands = [read_band(cta, d, cursor, turn) for turn in early]
        tcgen05.wait_for_loads()
        release(cta, cursor)

        pause = pause_for(cta, tile)
        for turn in range(geometry.tile_n // BAND):
            if turn > 0:
                rest(pause)
            if turn not in early:
                bands.append(read_band(cta, d, cursor, turn))
                tcgen05.wait_for_loads()
            store_band(cta, tile, cursor, turn, bands[turn], scale)
