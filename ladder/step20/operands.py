"""A and B stay packed: TMA brings their codes and scales, and threads read them back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from common.device import dsl, fp4, memory
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import Problem, code_map, scale_map
from ladder.step20.geometry import DecodingGeometry

QUARTERS = 4
"""Four threads share a row of an MMA, and each decodes one quarter of the stage's K."""
QUARTER_WORDS = 4


@dataclass(frozen=True)
class PackedOperands(dsl.Fixed):
    shortfall: float = fp4.SHORTFALL**2
    value_bytes: ClassVar[tuple[float, float]] = (NVFP4_BYTES, NVFP4_BYTES)

    @property
    def kernels(self) -> dict[str, Kernel]:
        return {}

    def parameters(self) -> Mapping[str, Parameter]:
        return dict.fromkeys(("a", "b", "a_scales", "b_scales"), Parameter.TENSOR_MAP)

    def prepare(
        self, problem: Problem, geometry: DecodingGeometry
    ) -> tuple[list[Launch], dict[str, Any]]:
        k, swizzle = geometry.stage_k, geometry.code_row_bytes
        return [], {
            "a": code_map(problem.a, geometry.tile_m, k, swizzle),
            "b": code_map(problem.b, geometry.tile_n, k, swizzle),
            "a_scales": scale_map(problem.a, geometry.tile_m, k),
            "b_scales": scale_map(problem.b, geometry.tile_n, k),
        }


class Quarter:
    """32 values of one row of a stage, read into registers: four words and two block scales."""

    def __init__(
        self,
        geometry: DecodingGeometry,
        codes: dsl.Int32,
        scales: dsl.Int32,
        row: dsl.Int32,
        quarter: dsl.Int32,
        rows_before: dsl.Int32 = 0,
    ) -> None:
        """`rows_before` counts the rows of scales that come before the tile's own."""
        code_offset = memory.swizzled(row, quarter, geometry.code_row_bytes)
        scale_offset = scale_layout.offset(
            rows_before + row, 2 * quarter, geometry.stage_k // BLOCK
        )
        self._words = memory.load_shared_16_bytes(codes + code_offset)
        self._scales = fp4.decode_scales(memory.load_shared(scales + scale_offset, "u16"))

    def decode(self, word: int) -> list[dsl.Int32]:
        """One word's four FP16 pairs."""
        return fp4.decode(self._words[word], self._scales[word * fp4.WORD_VALUES // BLOCK])
