"""The epilogue, transposed: a warp's 16 rows of the accumulator are 16 columns of C."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from common.device import dsl, half, memory, thread, tma, wgmma
from common.device.cta import Cta
from common.runtime.operands import Problem
from common.runtime.tensor_map import TensorMap
from common.schedule import Tile
from ladder.step20.geometry import STORE_ROWS
from ladder.step20.kernel import first_row, store_staged
from ladder.step20.roles import Roles, Slabs, Upright
from ladder.thin.roles import swapped

BOX_ROWS = 32
"""Of C. A tile may be any multiple of this wide."""
BOX_ROW_BYTES = STORE_ROWS * 2
BOX_BYTES = BOX_ROWS * BOX_ROW_BYTES
BOX_VALUES = BOX_ROWS * STORE_ROWS // thread.WARP


def store_transposed(
    cta: Cta[Roles[Any]], warp: dsl.Int32, tile: Tile, slabs: Slabs, scale: dsl.Float32
) -> None:
    geometry = cta.roles.geometry
    if geometry.tile_n % BOX_ROWS:
        raise ValueError(f"tile_n is {geometry.tile_n}, and must be a multiple of {BOX_ROWS}")
    boxes, buffers = geometry.tile_n // BOX_ROWS, geometry.staging.slot_bytes // BOX_BYTES
    # Every tile starts with the first buffer, so the ring of buffers must divide the boxes.
    buffers = max(count for count in range(1, buffers + 1) if boxes % count == 0)

    for slab_index, slab in enumerate(slabs):
        column = first_row(cta, warp, tile) + slab_index * wgmma.M
        for box in range(boxes):
            values = slab[box * BOX_VALUES : (box + 1) * BOX_VALUES]
            pairs = half.pack(values, scale, cta.roles.output)
            buffer = cta.shared.staging[warp] + box % buffers * BOX_BYTES
            tma.wait_stores_read(pending=buffers - 1)
            thread.sync_warp()
            stage_transposed(buffer, pairs)
            store_staged(cta, buffer, tile.column * geometry.tile_n + box * BOX_ROWS, column)


def stage_transposed(buffer: dsl.Int32, pairs: list[dsl.Int32]) -> None:
    """Four pairs a thread are four 8×8 matrices, and stmatrix transposes each as it stores it."""
    lane = thread.lane()
    matrix, line = lane // 8, lane % 8
    for block in range(BOX_ROWS // 16):
        offset = memory.swizzled(16 * block + matrix // 2 * 8 + line, matrix % 2, BOX_ROW_BYTES)
        memory.store_transposed_matrices(buffer + offset, pairs[4 * block : 4 * block + 4])


@dataclass(frozen=True)
class Swapped(Upright):
    """C = (B Aᵀ)ᵀ. From here on the kernel's A is the caller's B, and its B is the caller's A.

    C keeps the caller's shape, so it is the epilogue that transposes.
    """

    box_rows: int = BOX_ROWS

    def orient(self, problem: Problem) -> Problem:
        return swapped(problem)

    def output_map(self, c: torch.Tensor) -> TensorMap:
        return TensorMap(c, box=(self.box_rows, BOX_ROW_BYTES // 2), swizzle=BOX_ROW_BYTES)
