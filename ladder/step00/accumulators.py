"""The map of TMEM, and the order in which the epilogue empties it."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl
from ladder.step00.geometry import Geometry

BAND = 32
"""The columns that the epilogue reads at a time: 32 registers a thread."""


@dataclass(frozen=True)
class OneAccumulator(dsl.Fixed):
    """The accumulator, then the scales. `parity` alternates from one tile to the next."""

    def column(self, geometry: Geometry, parity: dsl.Int32) -> dsl.Int32:
        return 0

    def scale_column(self, geometry: Geometry) -> int:
        return geometry.tile_n

    def band(self, geometry: Geometry, turn: int, parity: dsl.Int32) -> dsl.Int32:
        """Which band is read at this turn."""
        return turn

    def bands_before_release(self, geometry: Geometry) -> int:
        """The next tile overwrites every column, so it must wait for every band."""
        return geometry.tile_n // BAND
