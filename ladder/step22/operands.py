"""B goes through step21's pass. A goes from global to shared memory as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from common.device import dsl, fp4, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Buffer, SharedPlan
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.launch import Launch, Parameter
from common.runtime.operands import ATOM_K, Problem, code_map, scale_map
from common.runtime.tensor_map import TensorMap
from common.schedule import Tile
from common.sizes import require
from ladder.step20.roles import Roles
from ladder.step21.expand import ExpandedOperands
from ladder.step21.geometry import ExpandedGeometry
from ladder.step21.loader import load_share_of_b


@dataclass(frozen=True)
class HalfExpandedGeometry(ExpandedGeometry):
    """step21's tile, with A's part of each stage packed."""

    stages: int = 5  # A shrinks from 16 KB to 4.5, which makes room for one more.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "tile_m", [self.cluster * ATOM_ROWS], "each consumer decodes one MMA's rows")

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


@dataclass(frozen=True)
class PackedAExpandedB(ExpandedOperands):
    shortfall: float = fp4.SHORTFALL
    value_bytes: ClassVar[tuple[float, float]] = (NVFP4_BYTES, 2)

    def parameters(self) -> Mapping[str, Parameter]:
        return {**super().parameters(), "a_scales": Parameter.TENSOR_MAP}

    def prepare(
        self, problem: Problem, geometry: ExpandedGeometry
    ) -> tuple[list[Launch], dict[str, Any]]:
        launch, (b,) = self.expansion(problem.b)
        return [launch], {
            "a": code_map(problem.a, geometry.cta_rows, geometry.stage_k, swizzle=0),
            "a_scales": scale_map(problem.a, geometry.cta_rows, geometry.stage_k),
            "b": TensorMap(b, (geometry.b_share, geometry.stage_k), wgmma.ROW_BYTES),
        }


def load_packed_a(
    cta: Cta[Roles[HalfExpandedGeometry]], tile: Tile, k: dsl.Int32, cursor: Cursor
) -> None:
    row = tile.row * cta.roles.geometry.tile_m + cta.rank * cta.roles.geometry.cta_rows
    slot, ready = cursor.slot, cta.rings.operands.ready(cursor)
    load_share_of_b(cta, tile, k, cursor)
    tma.load(cta.shared.a[slot], cta.args.a, (k // 2, row), ready)
    tma.load(
        cta.shared.a_scales[slot], cta.args.a_scales, (0, 0, k // ATOM_K, row // ATOM_ROWS), ready
    )
