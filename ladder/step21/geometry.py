"""The sizes of a plain FP16 GEMM."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import wgmma
from common.device.shared import Barriers, Buffer, SharedPlan
from ladder.step20.geometry import CONSUMER_WARPS, LINE_K, Geometry


@dataclass(frozen=True)
class ExpandedGeometry(Geometry):
    # Wide, because the widest MMA reads the least shared memory for each product.
    tile_m: int = 128
    tile_n: int = 256
    stage_k: int = LINE_K
    stages: int = 4
    producers: int = 1
    producer_registers: int = 40
    store_stages: int = 2

    @property
    def stage_bytes(self) -> int:
        return (self.cta_rows + self.tile_n) * wgmma.ROW_BYTES

    @property
    def shared(self) -> SharedPlan:
        return SharedPlan(
            rings={"operands": Barriers(self.stages, free_arrivals=self.cluster * CONSUMER_WARPS)},
            buffers={
                "a": Buffer(self.cta_rows * wgmma.ROW_BYTES, self.stages),
                "b": Buffer(self.tile_n * wgmma.ROW_BYTES, self.stages),
                "staging": self.staging,
            },
        )
