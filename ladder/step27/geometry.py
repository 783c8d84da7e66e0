"""A small tile and a deep ring: memory bounds this kernel, so what counts is bytes in flight."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from common.device import warp_mma
from common.device.shared import Barriers, SharedPlan
from common.sizes import Shape, require
from ladder.step20.geometry import CONSUMER_WARPS
from ladder.step26.split import ShortGeometry

BLOCK_SUMS = warp_mma.M * warp_mma.N
"""A block is the part of the tile that one MMA covers."""


@dataclass(frozen=True)
class StreamingGeometry(ShortGeometry):
    tile_m: int = 64
    tile_n: int = 16
    stages: int = 2 * CONSUMER_WARPS
    producers: int = 1
    producer_registers: int = 40
    default_shape: ClassVar[Shape] = (20, 136, 2320)

    def __post_init__(self) -> None:
        super().__post_init__()
        # A warp that skipped a lap of a slot could not tell the next from the last by its parity.
        if self.stages % CONSUMER_WARPS:
            raise ValueError(
                f"each of the {CONSUMER_WARPS} warps has slots of its own, so stages must be a "
                f"multiple of {CONSUMER_WARPS}, and not {self.stages}"
            )
        if CONSUMER_WARPS * self.tile_n * 4 > self.stages * self.code_row_bytes:
            raise ValueError("the warps' sums do not fit where A's codes were. Add stages")

    def check_tile(self) -> None:
        require(self, "tile_m", (16, 32, 64, 128, 256), "whole MMAs, that divide atoms of scales")
        require(self, "tile_n", (8, 16, 32, 64, 128), "whole MMAs, that divide atoms of scales")

    @property
    def blocks(self) -> int:
        return self.tile_m * self.tile_n // BLOCK_SUMS

    @property
    def shared(self) -> SharedPlan:
        packed = super().shared.buffers
        return SharedPlan(
            rings={"operands": Barriers(self.stages)},
            buffers={name: packed[name] for name in ("a", "b", "a_scales", "b_scales")},
        )
