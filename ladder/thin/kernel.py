"""How a thin kernel starts, loads a stage and writes C, on either kind of Blackwell.

A tile's sums hold one token in each column, and C wants one in each row. So the sums go into the
shared memory that the operands have left, a token to a row, and each warp stores whole rows.
"""

from __future__ import annotations

from common.device import dsl, half, mbarrier, memory, thread, tma
from common.device.ring import Cursor
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.thin.roles import SUM_ROW_BYTES, ThinCta

LANE_SUMS = 4
"""A warp covers a row of 128 sums with one 16-byte load."""


@dsl.jit
def set_up(cta: ThinCta) -> None:
    """Make the barriers and prefetch the tensor maps, and only then wait for the launch before."""
    args = cta.args
    if thread.index() == 0:
        cta.init_barriers()
    if thread.index() == thread.WARP:
        tma.prefetch_map(args.a)
        tma.prefetch_map(args.b)
        tma.prefetch_map(args.a_scales)
        tma.prefetch_map(args.b_scales)
    thread.sync_cta()
    thread.wait_for_previous_launch()


def load_stage(cta: ThinCta, tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    """From one lane: start the copies of the weights, the tokens and their scales at `k`."""
    geometry, shared, args = cta.roles.geometry, cta.shared, cta.args
    slot, ready = cursor.slot, cta.rings.operands.ready(cursor)
    mbarrier.arrive_expecting(ready, geometry.stage_bytes(geometry.tile_n))
    tma.load(shared.a[slot], args.a, (k // 2, tile.row * geometry.tile_m), ready)
    tma.load(shared.a_scales[slot], args.a_scales, (0, 0, k // ATOM_K, tile.row), ready)
    tma.load(shared.b[slot], args.b, (k // 2, tile.column * geometry.tile_n), ready)
    tma.load(shared.b_scales[slot], args.b_scales, (0, 0, k // ATOM_K, tile.column), ready)


def place_of_sum(cta: ThinCta, token: dsl.Int32, weight_row: dsl.Int32) -> dsl.Int32:
    return cta.shared.a[0] + token * SUM_ROW_BYTES + 4 * weight_row


def write_sum(cta: ThinCta, token: dsl.Int32, weight_row: dsl.Int32, value: dsl.Float32) -> None:
    memory.store_shared_word(place_of_sum(cta, token, weight_row), value)


def real_tokens(cta: ThinCta, tile: Tile) -> dsl.Int32:
    """The tile's tokens that are not padding."""
    width = cta.roles.geometry.tile_n
    return dsl.min(width, cta.args.tokens - tile.column * width)


@dsl.jit
def store_sums(cta: ThinCta, tile: Tile, scale: dsl.Float32) -> None:
    """Every thread comes here when it has written its sums. The warps take the tokens in turn."""
    thread.sync_cta()
    warp = thread.index() // thread.WARP
    for token in range(warp, real_tokens(cta, tile), cta.roles.geometry.warps):
        sums = memory.load_shared_floats(place_of_sum(cta, token, thread.lane() * LANE_SUMS))
        store_row(cta, tile, token, sums, scale)


def store_row(
    cta: ThinCta, tile: Tile, token: dsl.Int32, sums: list[dsl.Float32], scale: dsl.Float32
) -> None:
    """The warp writes one token's 256 bytes of C."""
    geometry, args = cta.roles.geometry, cta.args
    row = tile.column * geometry.tile_n + token
    column = tile.row * geometry.tile_m + thread.lane() * LANE_SUMS
    address = args.c + (dsl.Int64(row) * args.c_columns + column) * 2
    pairs = half.pack(sums, scale, cta.roles.output)
    memory.store_global_if(column < args.c_columns, address, pairs, "v2.b32")
