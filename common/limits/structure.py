"""What the estimate needs to know of a product's launches, besides their counts and their SASS."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from common.device.shared import SharedPlan
from common.nvfp4.elements import NVFP4_BYTES
from common.schedule import RowMajor, Schedule


class TileShape(NamedTuple):
    tile_m: int
    tile_n: int
    cluster: int


@dataclass(frozen=True)
class Structure:
    """How a GEMM shares out its work. A and B, and M and N, are the kernel's own."""

    tile_m: int
    tile_n: int
    cluster: int
    """The CTAs that compute one tile over one stretch of K."""
    stage_k: int
    """The stretch of K in one slot of the ring of operands."""
    k_in_flight: float
    """How much of K the loads can run ahead of the MMAs, or 0 if that is not known."""
    mma_warps: int
    """The warps of a CTA that issue MMAs."""
    schedule: Schedule = field(default_factory=RowMajor)
    group_k: int = 0
    """The stretch of K after which the main loop repeats, if that is not one stage."""
    swapped: bool = False
    """The kernel's A is the caller's B."""
    split: int = 1
    """The stretches into which each tile's K is cut."""
    split_k: int = 0
    """The length of each stretch, if there are several."""
    ctas_an_sm: int = 1
    """How many CTAs of a kernel that is not persistent share an SM, each with its own ring."""
    sharing: tuple[int, int] = (1, 1)
    """The tiles, down and across, that share their loads by multicast in a preferred cluster."""
    value_bytes: tuple[float, float] = (NVFP4_BYTES, NVFP4_BYTES)
    """Of A and of B, in the form that the GEMM reads."""
    exposed_drain: float = 1
    """The share of an epilogue that the next tile's MMAs wait for."""
    gemm: int = -1
    """Which of the plan's launches multiplies. The others are passes over memory."""


def k_in_flight(shared: SharedPlan, stage_k: int, scale_k: int = 0) -> int:
    """One slot of operands is always being read. Scales are copied out at once, so all can fly."""
    rings = shared.rings
    operands = max(1, rings["operands"].slots - 1 if "operands" in rings else 1) * stage_k
    if "scales" in rings:
        return min(operands, rings["scales"].slots * (scale_k or stage_k))
    return operands
