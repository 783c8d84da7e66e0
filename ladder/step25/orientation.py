"""C = (B Aᵀ)ᵀ. From here on the kernel's A is the caller's B, and its B is the caller's A."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from common.runtime.operands import Problem
from common.runtime.tensor_map import TensorMap
from ladder.step20.host import Upright
from ladder.step25.epilogue import BOX_ROW_BYTES, BOX_ROWS


@dataclass(frozen=True)
class Swapped(Upright):
    """C keeps the caller's shape, so it is the epilogue that transposes."""

    box_rows: int = BOX_ROWS

    def orient(self, problem: Problem) -> Problem:
        return replace(problem, a=problem.b, b=problem.a)

    def output_map(self, c: torch.Tensor) -> TensorMap:
        return TensorMap(c, box=(self.box_rows, BOX_ROW_BYTES // 2), swizzle=BOX_ROW_BYTES)
