"""step21's tile, with A's part of each stage packed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from common.device import wgmma
from common.device.shared import Buffer, SharedPlan
from common.nvfp4.elements import BLOCK
from ladder.step21.geometry import ExpandedGeometry


@dataclass(frozen=True)
class HalfExpandedGeometry(ExpandedGeometry):
    stages: int = 5  # A shrinks from 16 KB to 4.5, which makes room for one more.

    @property
    def code_row_bytes(self) -> int:
        return self.stage_k // 2

    @property
    def scale_row_bytes(self) -> int:
        return self.stage_k // BLOCK

    @property
    def stage_bytes(self) -> int:
        a_bytes = self.cta_rows * (self.code_row_bytes + self.scale_row_bytes)
        return a_bytes + self.tile_n * wgmma.ROW_BYTES

    @property
    def shared(self) -> SharedPlan:
        packed_a = {
            "a": Buffer(self.cta_rows * self.code_row_bytes, self.stages),
            "a_scales": Buffer(self.cta_rows * self.scale_row_bytes, self.stages),
        }
        return replace(plan := super().shared, buffers={**plan.buffers, **packed_a})
