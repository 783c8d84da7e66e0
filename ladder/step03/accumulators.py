"""Two accumulators and the scales need 548 columns, and TMEM has 512. So the two overlap."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl, tcgen05
from common.sizes import ceil_div
from ladder.step00.accumulators import BAND, OneAccumulator
from ladder.step00.geometry import Geometry


@dataclass(frozen=True)
class TwoAccumulators(OneAccumulator):
    """Even tiles start at column 0, and odd ones end where the scales begin."""

    def column(self, geometry: Geometry, parity: dsl.Int32) -> dsl.Int32:
        return parity * (geometry.tile_n - self.overlap(geometry))

    def scale_column(self, geometry: Geometry) -> int:
        return tcgen05.TMEM_COLUMNS - geometry.a_scale_columns - geometry.b_scale_columns

    def overlap(self, geometry: Geometry) -> int:
        return 2 * geometry.tile_n - self.scale_column(geometry)

    def band(self, geometry: Geometry, turn: int, parity: dsl.Int32) -> dsl.Int32:
        """The shared columns go first: an odd tile's first bands, and an even tile's last."""
        from_the_end = geometry.tile_n // BAND - 1 - turn
        return from_the_end + parity * (turn - from_the_end)

    def bands_before_release(self, geometry: Geometry) -> int:
        """The next tile overwrites only the shared columns."""
        return ceil_div(self.overlap(geometry), BAND)
