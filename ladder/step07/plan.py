"""The plan for K. Both loaders and the MMA warp read it, so they skip the same stages."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import dsl
from common.sizes import round_up
from ladder.step00.geometry import Geometry
from ladder.step02.group import Mma, even_mmas


@dataclass(frozen=True)
class WholeMmas(dsl.Fixed):
    """Whole groups, then a tail of as many MMAs as K still needs."""

    def __call__(self, geometry: Geometry, k: dsl.Int32) -> dsl.Int32:
        """How far along K every role walks."""
        return round_up(k, geometry.mma_k)

    def tail_k(self, geometry: Geometry, extent: dsl.Int32) -> dsl.Int32:
        """How much of that is the tail."""
        return extent % geometry.group_k

    def tail(self, geometry: Geometry, tail_k: int) -> list[Mma]:
        return even_mmas(tail_k, geometry.mma_k, geometry.scale_k)
