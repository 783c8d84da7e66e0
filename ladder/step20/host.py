"""The host's two roles: which way round the product is computed, and on how many CTAs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from common.device import dsl, wgmma
from common.runtime.launch import Kernel, Launch
from common.runtime.operands import Problem
from common.runtime.tensor_map import TensorMap
from ladder.step20.geometry import STORE_COLUMNS, STORE_ROWS, Geometry


@dataclass(frozen=True)
class Upright(dsl.Fixed):
    """The kernel's A and B are the caller's."""

    def orient(self, problem: Problem) -> Problem:
        return problem

    def output_map(self, c: torch.Tensor) -> TensorMap:
        return TensorMap(c, box=(STORE_ROWS, STORE_COLUMNS), swizzle=wgmma.ROW_BYTES)


@dataclass(frozen=True)
class Persistent(dsl.Fixed):
    """One CTA on each SM, which walks all of K for each of its tiles."""

    def stretches(self, problem: Problem, geometry: Geometry) -> tuple[int, int]:
        """Into how many stretches a tile's K is cut, and how long each is."""
        return 1, problem.k

    def launch(
        self,
        kernel: Kernel,
        problem: Problem,
        geometry: Geometry,
        args: Mapping[str, Any],
        dependent: bool,
    ) -> Launch:
        ctas = problem.persistent_ctas(geometry)
        return Launch(kernel, ctas, {**args, "k": problem.k}, dependent)
