"""The epilogue: registers to shared memory by stmatrix, then to C by TMA, which clips the edges.

Each warp stores its own rows through its own buffers, so no warp waits for another.
"""

from __future__ import annotations

from typing import Any

from common.device import dsl, half, memory, thread, tma, wgmma
from common.device.cta import Cta
from common.schedule import Tile
from ladder.step20.geometry import GROUP_WARPS, STORE_BYTES, STORE_COLUMNS, STORE_ROWS
from ladder.step20.roles import Roles, Slabs

BOX_VALUES = STORE_ROWS * STORE_COLUMNS // thread.WARP
"""What one thread holds of a box."""


def store_tile(
    cta: Cta[Roles[Any]], warp: dsl.Int32, tile: Tile, slabs: Slabs, scale: dsl.Float32
) -> None:
    geometry = cta.roles.geometry
    boxes, row = geometry.tile_n // STORE_COLUMNS, first_row(cta, warp, tile)
    if boxes % geometry.store_stages:  # Every slab starts with the first buffer.
        raise ValueError(
            f"store_stages is {geometry.store_stages}, and must divide the {boxes} boxes of a slab"
        )

    for slab_index, slab in enumerate(slabs):
        for box in range(boxes):
            values = slab[box * BOX_VALUES : (box + 1) * BOX_VALUES]
            pairs = half.pack(values, scale, cta.roles.output)
            buffer = cta.shared.staging[warp] + box % geometry.store_stages * STORE_BYTES
            column = tile.column * geometry.tile_n + box * STORE_COLUMNS
            store_box(cta, buffer, pairs, row + slab_index * wgmma.M, column)


def first_row(cta: Cta[Roles[Any]], warp: dsl.Int32, tile: Tile) -> dsl.Int32:
    """Of the product, in this warp's first slab."""
    geometry = cta.roles.geometry
    row = tile.row * geometry.tile_m + cta.rank % geometry.cluster * geometry.cta_rows
    return row + warp // GROUP_WARPS * geometry.consumer_rows + warp % GROUP_WARPS * STORE_ROWS


def store_box(
    cta: Cta[Roles[Any]],
    buffer: dsl.Int32,
    pairs: list[dsl.Int32],
    row: dsl.Int32,
    column: dsl.Int32,
) -> None:
    tma.wait_stores_read(pending=cta.roles.geometry.store_stages - 1)  # The buffer is free again.
    thread.sync_warp()

    # Four pairs a thread are a 16×16 block: lanes 0–15 place its left half, and 16–31 its right.
    lane = thread.lane()
    for block in dsl.range_constexpr(STORE_COLUMNS // 16):
        offset = memory.swizzled(lane % 16, 2 * block + lane // 16, wgmma.ROW_BYTES)
        memory.store_matrices(buffer + offset, pairs[4 * block : 4 * block + 4])
    store_staged(cta, buffer, row, column)


@dsl.jit
def store_staged(
    cta: Cta[Roles[Any]], buffer: dsl.Int32, row: dsl.Int32, column: dsl.Int32
) -> None:
    memory.fence_for_async_readers()
    thread.sync_warp()
    if thread.elect():
        tma.store(cta.args.c, (column, row), buffer)
        tma.commit_stores()
