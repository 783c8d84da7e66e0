"""The sizes that were chosen, and every size that follows from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from common.device import dsl, tcgen05, thread
from common.device.shared import Barriers, Buffer, SharedPlan
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.sizes import Shape, at_least, require, round_up

PAIR = 2
LEADER = 0
"""The rank of the CTA that issues the pair's MMAs."""

LINE_BYTES = 128
"""A row of codes takes one line of the 128-byte swizzle, however much of it the stage fills."""

EPILOGUE_WARPS = 4
MMA_WARP, OPERAND_WARP, SCALE_WARP = range(EPILOGUE_WARPS, EPILOGUE_WARPS + 3)
WARPS = SCALE_WARP + 1


@dataclass(frozen=True)
class Geometry(dsl.Fixed):
    # The largest MMA, and the only one at which K=96 costs no more cycles than K=64.
    tile_m: int = 256
    tile_n: int = 256
    mma_k: int = 96

    # Two MMAs: the shortest stretch of K whose scales are whole atoms.
    operand_k: int = 192
    scale_k: int = 192

    operand_stages: int = 6
    scale_stages: int = 7

    def __post_init__(self) -> None:
        for side in ("tile_m", "tile_n"):
            require(self, side, [PAIR * ATOM_ROWS], "each CTA loads one atom's rows of scales")
        require(self, "mma_k", (64, 96))
        line_k, atoms_k = 2 * LINE_BYTES, math.lcm(self.mma_k, ATOM_K)
        widths = [*range(self.mma_k, line_k, self.mma_k), line_k]
        require(self, "operand_k", widths, "whole MMAs, or a whole line of the swizzle")
        require(self, "scale_k", range(atoms_k, 1345, atoms_k), "whole MMAs and atoms, in TMEM")
        require(self, "operand_stages", at_least(1))
        require(self, "scale_stages", at_least(1))

    @property
    def cluster(self) -> int:
        return PAIR

    @property
    def group_k(self) -> int:
        """The stretch of K after which MMAs, operand stages and scale stages line up again."""
        return math.lcm(self.mma_k, self.operand_k, self.scale_k)

    @property
    def default_shape(self) -> Shape:
        """For `verify`. K holds whole groups and a tail, and three tiles wrap both rings."""
        return 300, 520, self.group_k + 336

    @property
    def a_rows(self) -> int:
        """Each CTA holds half of A's rows, and computes those rows of the tile."""
        return self.tile_m // PAIR

    @property
    def b_rows(self) -> int:
        """Each CTA holds half of B's rows too, and the MMA reads both halves."""
        return self.tile_n // PAIR

    @property
    def operand_bytes(self) -> int:
        """The codes that one stage brings to one CTA."""
        return (self.a_rows + self.b_rows) * self.operand_k // 2

    @property
    def atoms(self) -> int:
        """The atoms of scales along K in one stage."""
        return self.scale_k // ATOM_K

    @property
    def a_scale_bytes(self) -> int:
        return self.a_rows // ATOM_ROWS * self.atoms * ATOM_BYTES

    @property
    def b_scale_bytes(self) -> int:
        """Unlike B's codes, all of B's scales must be in both CTAs."""
        return self.tile_n // ATOM_ROWS * self.atoms * ATOM_BYTES

    @property
    def a_scale_columns(self) -> int:
        return self.a_scale_bytes // ATOM_BYTES * tcgen05.COPY_COLUMNS

    @property
    def b_scale_columns(self) -> int:
        return self.b_scale_bytes // ATOM_BYTES * tcgen05.COPY_COLUMNS

    @property
    def shared(self) -> SharedPlan:
        return SharedPlan(
            rings={
                "operands": Barriers(self.operand_stages),
                "scales": Barriers(self.scale_stages),
                "accumulator": Barriers(1, free_arrivals=PAIR * EPILOGUE_WARPS),
                "exit": Barriers(1, ready_arrivals=thread.WARP),
            },
            buffers={
                "tmem_address": Buffer(4, align=16),
                "a": Buffer(self.a_rows * LINE_BYTES, self.operand_stages),
                "b": Buffer(self.b_rows * LINE_BYTES, self.operand_stages),
                "a_scales": Buffer(self.a_scale_bytes, self.scale_stages),
                "b_scales": Buffer(self.b_scale_bytes, self.scale_stages),
            },
        )


def whole_groups(geometry: Geometry, k: dsl.Int32) -> dsl.Int32:
    """How far along K every role walks. Past the end, TMA supplies zeros."""
    return round_up(k, geometry.group_k)
