"""The producers: one warpgroup decodes B, and one lane of another loads both operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from common.device import dsl, fp4, mbarrier, memory, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.step20.geometry import GROUP_WARPS, DecodingGeometry
from ladder.step20.kernel import run_loader
from ladder.step20.operands import QUARTER_WORDS, QUARTERS, Quarter
from ladder.step20.roles import Roles

Decode: TypeAlias = "Callable[[Cta[Roles[DecodingGeometry]], Tile, dsl.Int32, dsl.Int32], None]"
"""Rewrites a tile's B as FP16, from a slot of the ring to an address."""


@dsl.jit
def load_and_decode_b(
    cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, decode: Decode | None = None
) -> None:
    if warp < GROUP_WARPS:
        decode_b(cta, decode)
    elif warp == GROUP_WARPS and thread.elect():
        run_loader(cta)


def load_packed(
    cta: Cta[Roles[DecodingGeometry]], tile: Tile, k: dsl.Int32, cursor: Cursor
) -> None:
    geometry, shared, args = cta.roles.geometry, cta.shared, cta.args
    a_row, b_row = tile.row * geometry.tile_m, tile.column * geometry.tile_n
    slot, ready, atom = cursor.slot, cta.rings.operands.ready(cursor), k // ATOM_K
    tma.load(shared.a[slot], args.a, (k // 2, a_row), ready)
    tma.load(shared.b[slot], args.b, (k // 2, b_row), ready)
    tma.load(shared.a_scales[slot], args.a_scales, (0, 0, atom, a_row // ATOM_ROWS), ready)
    tma.load(shared.b_scales[slot], args.b_scales, (0, 0, atom, b_row // ATOM_ROWS), ready)


@dsl.jit
def decode_b(cta: Cta[Roles[DecodingGeometry]], decode: Decode | None = None) -> None:
    """wgmma reads B only from shared memory, so each thread rewrites one row there as FP16."""
    rings = cta.rings
    packed, decoded = Cursor.start(), Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        for _ in range(0, cta.args.k, cta.roles.geometry.stage_k):
            rings.operands.wait_ready(packed)
            rings.decoded.wait_free(decoded)
            destination = cta.shared.b_decoded[decoded.slot]
            if dsl.const_expr(decode is None):
                decode_row(cta, packed.slot, destination)
            else:
                assert decode
                decode(cta, tile, packed.slot, destination)
            memory.fence_for_async_readers()
            mbarrier.arrive_for_warp(rings.decoded.ready(decoded))
            mbarrier.arrive_for_warp(rings.operands.free(packed))
            packed, decoded = rings.operands.next(packed), rings.decoded.next(decoded)
        tile = cta.roles.schedule.next(cta, tile)


def decode_row(cta: Cta[Roles[DecodingGeometry]], slot: dsl.Int32, destination: dsl.Int32) -> None:
    """Write this thread's row of B in the order along K in which the consumers decode A.

    An MMA takes every 8 values of A as one pair from each of a row's four threads. So each
    16-byte chunk of B is one pair from each quarter.
    """
    geometry, row = cta.roles.geometry, thread.index() % thread.WARPGROUP
    codes, scales = cta.shared.b[slot], cta.shared.b_scales[slot]
    quarters = [Quarter(geometry, codes, scales, row, index) for index in range(QUARTERS)]
    for word in range(QUARTER_WORDS):
        chunks = zip(*(quarter.decode(word) for quarter in quarters), strict=True)
        for index, chunk in enumerate(chunks):
            panel, byte = geometry.decoded_offset((word * QUARTERS + index) * fp4.WORD_VALUES)
            offset = panel + memory.swizzled(row, byte // 16, wgmma.ROW_BYTES)
            memory.store_shared_16_bytes(destination + offset, list(chunk))
