"""From a stage in shared memory to the registers that one warp's MMAs read."""

from __future__ import annotations

from common.device import dsl, memory, mma, thread
from common.device.cta import Cta
from common.device.mma import Fragment
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from ladder.step10.geometry import STRIPE, Geometry, corner
from ladder.step10.roles import Fragments, Roles

CHUNK_K = 32
"""The codes in 16 bytes, which are one row of one of ldmatrix's matrices."""


def read_fragments(cta: Cta[Roles], warp: dsl.Int32, slot: dsl.Int32, k: int) -> Fragments:
    """The fragments that start `k` values into the stage."""
    geometry, (first_row, first_column) = cta.roles.geometry, corner(warp)
    a = [
        Fragment(a_codes(geometry, cta.shared.a[slot], row, k), a_scales(cta, slot, row, k))
        for row in band_rows(geometry, first_row)
    ]
    return Fragments(a, b_fragments(cta, slot, first_column, k))


def band_rows(geometry: Geometry, first_row: dsl.Int32) -> list[dsl.Int32]:
    return [first_row + band * geometry.band_rows for band in range(geometry.bands)]


def a_codes(geometry: Geometry, codes: dsl.Int32, row: dsl.Int32, k: int) -> list[dsl.Int32]:
    """16 rows from `row`: the first half of K for the upper 8 and the lower 8, then the second."""
    lane = thread.lane()
    chunk = k // CHUNK_K + lane // 16
    return mma.load_matrices(
        codes + memory.swizzled(row + lane % 16, chunk, geometry.code_row_bytes)
    )


def a_scales(cta: Cta[Roles], slot: dsl.Int32, row: dsl.Int32, k: int) -> dsl.Int32:
    """Even lanes read the upper row's word, and odd lanes the lower row's."""
    lane = thread.lane()
    mine = row + lane // mma.QUAD + lane % 2 * 8
    offset = cta.roles.a_layout.offset(mine, k // BLOCK, cta.roles.geometry.scale_columns)
    return memory.load_shared(cta.shared.a_scales[slot] + offset)


def b_fragments(cta: Cta[Roles], slot: dsl.Int32, column: dsl.Int32, k: int) -> list[Fragment]:
    """Two MMAs' worth in each stripe, from `column` of it."""
    geometry, lane = cta.roles.geometry, thread.lane()
    # Stripes are 32 rows of B apart, and cuBLASLt's layout puts just those rows side by side.
    # So one 16-byte load brings the scales of all four.
    left_scales, right_scales = (
        memory.load_shared_16_bytes(
            cta.shared.b_scales[slot]
            + scale_layout.offset(first + lane // mma.QUAD, k // BLOCK, geometry.scale_columns)
        )
        for first in (column, column + mma.N)
    )
    row, chunk = column + lane // 16 * 8 + lane % 8, k // CHUNK_K + lane // 8 % 2
    first_stripe = cta.shared.b[slot] + memory.swizzled(row, chunk, geometry.code_row_bytes)

    fragments = []
    for stripe in range(geometry.stripes):
        words = mma.load_matrices(first_stripe + stripe * STRIPE * geometry.code_row_bytes)
        fragments.append(Fragment(words[:2], left_scales[stripe]))
        fragments.append(Fragment(words[2:], right_scales[stripe]))
    return fragments
