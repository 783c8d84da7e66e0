"""The decoder of B, for a tile with fewer rows than the warpgroup has threads."""

from __future__ import annotations

from common.device import dsl, memory, thread, wgmma
from common.device.cta import Cta
from common.nvfp4.scale_layout import ATOM_ROWS
from common.schedule import Tile
from ladder.step20.geometry import DecodingGeometry
from ladder.step20.kernel import QUARTER_WORDS, QUARTERS, WORD_K, Quarter, run_producers
from ladder.step20.roles import Roles

PASS_ROWS = thread.WARPGROUP // QUARTERS


def load_and_decode_few_rows(cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32) -> None:
    run_producers(cta, warp, decode_quarters)


def decode_quarters(
    cta: Cta[Roles[DecodingGeometry]], tile: Tile, slot: dsl.Int32, destination: dsl.Int32
) -> None:
    """Four threads share a row, as they do for A, so they hold the fragments that stmatrix takes.

    It gathers one pair from each of the four into a 16-byte chunk, which is step20's order along K.
    """
    geometry, lane = cta.roles.geometry, thread.lane()
    codes, scales = cta.shared.b[slot], cta.shared.b_scales[slot]
    in_atom = tile.column * geometry.tile_n % ATOM_ROWS  # Scales come 128 rows at a time.
    first = thread.index() % thread.WARPGROUP // QUARTERS
    rows = [first + start for start in range(0, geometry.tile_n, PASS_ROWS)]
    quarters = [Quarter(geometry, codes, scales, row, lane % QUARTERS, in_atom) for row in rows]

    for row, quarter in zip(rows, quarters, strict=True):
        placed = row // 8 * 8 + lane % 8
        for word in range(QUARTER_WORDS):
            panel, byte = geometry.decoded_offset(word * WORD_K)
            offset = panel + memory.swizzled(placed, byte // 16 + lane // 8, wgmma.ROW_BYTES)
            memory.store_matrices(destination + offset, quarter.decode(word))
