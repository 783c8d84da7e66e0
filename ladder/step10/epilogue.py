"""The epilogue: the MMA warps together fill one box of shared memory after another."""

from __future__ import annotations

from typing import NamedTuple

from common.device import dsl, half, memory, thread, tma
from common.device.cta import Cta
from common.schedule import Tile
from ladder.step10.geometry import STRIPE, corner
from ladder.step10.roles import Roles, Sums


class Box(NamedTuple):
    """A piece of C on its way out: its buffer's address, and the row and column that it goes to."""

    address: dsl.Int32
    row: dsl.Int32
    column: dsl.Int32

    def send(self, cta: Cta[Roles]) -> None:
        """From one lane. TMA clips the box at the edges of C."""
        tma.store(cta.args.c, (self.column, self.row), self.address)
        tma.commit_stores()


def drain(
    cta: Cta[Roles], warp: dsl.Int32, tile: Tile, sums: Sums, scale: dsl.Float32, buffer: dsl.Int32
) -> dsl.Int32:
    """Write a tile out through the buffers from `buffer` on. Returns the one to use next."""
    geometry, store, lane = cta.roles.geometry, cta.roles.store, thread.lane()
    first_row, first_column = corner(warp)
    boxes, buffer = boxes_of(cta, tile, buffer)

    for box, (row, column) in zip(boxes, geometry.boxes, strict=True):
        band, stripe = sums[row // geometry.band_rows], column // STRIPE
        patches = [
            half.pack([*band[2 * index], *band[2 * index + 1]], scale, cta.roles.output)
            for index in range(stripe, stripe + geometry.store_columns // STRIPE)
        ]
        store.before_writing(cta, warp)
        for index, pairs in enumerate(patches):
            # A patch is 16×16: lanes 0–15 place the rows of its left half, and 16–31 of its right.
            chunk = (first_column + index * STRIPE) // 8 + lane // 16
            offset = memory.swizzled(first_row + lane % 16, chunk, geometry.store_row_bytes)
            memory.store_matrices(box.address + offset, pairs)
        memory.fence_for_async_readers()
        store.after_writing(cta, warp, box)
    store.after_tile(cta, warp)
    return buffer


def boxes_of(cta: Cta[Roles], tile: Tile, buffer: dsl.Int32) -> tuple[list[Box], dsl.Int32]:
    """A tile's boxes, which take the buffers in turn, and the buffer that follows the last."""
    geometry, boxes = cta.roles.geometry, []
    top, left = tile.row * geometry.tile_m, tile.column * geometry.tile_n
    for row, column in geometry.boxes:
        boxes.append(Box(cta.shared.staging[buffer], top + row, left + column))
        buffer = dsl.Int32(dsl.select_(buffer == geometry.store_stages - 1, 0, buffer + 1))
    return boxes, buffer
