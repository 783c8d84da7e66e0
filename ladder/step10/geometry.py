"""The sizes that were chosen, and every size that follows from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from common.device import dsl, mma, thread
from common.device.shared import Barriers, Buffer, SharedPlan
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from common.sizes import Shape
from ladder.roles import DEFAULT_SHAPE

HELPER_WARPS = thread.WARPGROUP // thread.WARP
"""The last warpgroup does no arithmetic. Registers move between whole warpgroups only."""

WARPS_ACROSS = 2
PATCH = 2 * mma.N
"""A warp's columns come in patches of two MMAs, which is what one ldmatrix reads of B."""
STRIPE = WARPS_ACROSS * PATCH
"""The columns that the MMA warps cover with one patch each."""


@dataclass(frozen=True)
class Geometry(dsl.Fixed):
    tile_m: int = 128
    mma_warps: int = 8
    stage_k: int = 128
    stages: int = 4
    # The tile leaves through shared memory in boxes, each one band high.
    store_columns: int = 64
    store_stages: int = 3
    helper_registers: int = 40
    default_shape: ClassVar[Shape] = DEFAULT_SHAPE

    def __post_init__(self) -> None:
        if self.mma_warps not in (4, 8, 12):
            reason = f"mma_warps is {self.mma_warps}, and must be 4, 8 or 12: whole warpgroups"
        elif not 0 < self.tile_m <= 256 or self.tile_m % self.band_rows:
            reason = f"tile_m is {self.tile_m}, and must be bands of {self.band_rows}, up to 256"
        elif self.stage_k not in (64, 128, 256):
            reason = f"stage_k is {self.stage_k}, and must be 64, 128 or 256: a swizzle's width"
        elif self.store_columns not in (32, 64):
            reason = f"store_columns is {self.store_columns}, and must be 32 or 64"
        elif min(self.stages, self.store_stages) < 1:
            reason = "stages and store_stages must be 1 or more"
        elif self.helper_registers not in range(24, 129, 8):
            reason = f"helper_registers is {self.helper_registers}, not one of 24, 32, … 128"
        else:
            return
        raise ValueError(reason)

    @property
    def tile_n(self) -> int:
        """One atom of B's scales."""
        return scale_layout.ATOM_ROWS

    @property
    def cluster(self) -> int:
        return 1

    @property
    def threads(self) -> int:
        return (self.mma_warps + HELPER_WARPS) * thread.WARP

    @property
    def mma_registers(self) -> int:
        """What is left of the CTA's registers when the helpers have kept theirs, in eights."""
        groups = self.threads // thread.WARPGROUP
        pool = min(248, 65_536 // self.threads // 8 * 8) * groups
        return min(248, (pool - self.helper_registers) // (groups - 1) // 8 * 8)

    @property
    def band_rows(self) -> int:
        """The rows that the MMA warps cover with one MMA each."""
        return self.mma_warps // WARPS_ACROSS * mma.M

    @property
    def bands(self) -> int:
        return self.tile_m // self.band_rows

    @property
    def stripes(self) -> int:
        return self.tile_n // STRIPE

    @property
    def code_row_bytes(self) -> int:
        return self.stage_k // 2

    @property
    def scale_columns(self) -> int:
        return self.stage_k // BLOCK

    @property
    def stage_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * (self.code_row_bytes + self.scale_columns)

    @property
    def store_row_bytes(self) -> int:
        return 2 * self.store_columns

    @property
    def boxes(self) -> list[tuple[int, int]]:
        """The row and column, within the tile, of each box in the order of their stores."""
        rows = range(0, self.tile_m, self.band_rows)
        return [(r, c) for r in rows for c in range(0, self.tile_n, self.store_columns)]

    @property
    def shared(self) -> SharedPlan:
        return SharedPlan(
            rings={"operands": Barriers(self.stages, free_arrivals=self.mma_warps)},
            buffers={
                "a": Buffer(self.tile_m * self.code_row_bytes, self.stages),
                "b": Buffer(self.tile_n * self.code_row_bytes, self.stages),
                "staging": Buffer(self.band_rows * self.store_row_bytes, self.store_stages),
                "a_scales": Buffer(self.tile_m * self.scale_columns, self.stages, align=128),
                "b_scales": Buffer(self.tile_n * self.scale_columns, self.stages, align=128),
            },
        )


def corner(warp: dsl.Int32) -> tuple[dsl.Int32, dsl.Int32]:
    """An MMA warp's first row in each band, and its first column in each stripe."""
    return warp // WARPS_ACROSS * mma.M, warp % WARPS_ACROSS * PATCH


def cublas_layout(geometry: Geometry) -> scale_layout.Layout:
    """Row r of an atom is at byte 16 × (r % 32) + 4 × (r // 32)."""
    return scale_layout.CUBLAS
