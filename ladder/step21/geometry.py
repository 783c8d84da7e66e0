"""The sizes of a plain FP16 GEMM."""

from __future__ import annotations

from dataclasses import dataclass

from common.device import wgmma
from common.device.shared import Barriers, Buffer, SharedPlan
from common.sizes import at_least, require
from ladder.step20.geometry import CONSUMER_WARPS, LINE_K, Geometry


@dataclass(frozen=True)
class ExpandedGeometry(Geometry):
    # Each CTA takes 128×256, because the widest MMA reads the least shared memory for its work.
    # FP16 tiles strain the L2, so two CTAs stack along M and share one copy of B.
    tile_m: int = 256
    tile_n: int = 256
    cluster: int = 2
    stage_k: int = LINE_K
    stages: int = 4
    producers: int = 1
    producer_registers: int = 40
    store_stages: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "stage_k", [LINE_K], "one line of the swizzle")
        require(self, "stages", at_least(2), "one is held until the next is ready")
        shares = range(8 * self.cluster, 257, 8 * self.cluster)
        require(self, "tile_n", shares, "each CTA of the cluster loads B's rows in eights")

    @property
    def b_share(self) -> int:
        """The rows of B that each CTA loads for the whole cluster."""
        return self.tile_n // self.cluster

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
