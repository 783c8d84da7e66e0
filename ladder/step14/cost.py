"""What the new layout saves, and what it costs to put A's scales into it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping

import torch

from common.bench.protocol import QUICK, Arm, Work, time_arms
from common.nvfp4.cases import Case, VerificationError, gaussian_case
from common.nvfp4.scale_layout import Layout
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import Gpu
from common.runtime.operands import count_tiles
from common.sizes import Shape, ceil_div
from ladder.step import Step
from ladder.step10.geometry import Geometry


def excess_wavefronts(step: Step, shape: Shape) -> int:
    """Counted in the emulator on one tile of one stage and of two, and scaled up to `shape`."""
    geometry, (m, n, k) = step.roles.geometry, shape
    assert isinstance(geometry, Geometry)
    one, two = (
        step.count(geometry.tile_m, geometry.tile_n, stages * geometry.stage_k) for stages in (1, 2)
    )
    first, further = (c["excess_shared_wavefronts"] for c in (one, two))
    a_tile = first + (further - first) * (ceil_div(k, geometry.stage_k) - 1)
    return math.prod(count_tiles(m, n, geometry)) * a_tile


def time_repacks(layouts: Mapping[str, Layout], m: int, k: int, gpu: Gpu) -> dict[str, float]:
    """The microseconds that any GPU takes to put an M × K matrix's scales into each layout."""
    arms = [_repack_arm(name, layout) for name, layout in layouts.items()]
    timings = time_arms(arms, gaussian_case(m, 1, k, device=gpu.device), QUICK, gpu.l2_bytes)
    return {name: statistics.median(times) for name, times in timings.microseconds.items()}


def _repack_arm(name: str, layout: Layout) -> Arm:
    def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        return lambda: layout(a.scales).view(torch.float8_e4m3fn)

    def check(case: Case, result: torch.Tensor) -> None:
        if not torch.equal(result.view(torch.uint8).cpu(), layout(case.a.scales.cpu())):
            raise VerificationError("the GPU's repack differs from the CPU's")

    return Arm(name, "memory", bind, check)
