"""The producers' three idle warps expand B, and the loader waits for each panel that it needs."""

from __future__ import annotations

from typing import Any

from common.device import counter, dsl, memory, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from common.schedule import Tile
from ladder.step20.roles import Roles
from ladder.step21.expand import ExpandedOperands, expand_at
from ladder.step21.loader import only_load
from ladder.step22.operands import load_packed_a

LANE_WORDS = 3
"""Loads in flight in each lane. A producer has only 40 registers."""


@dsl.jit
def load_and_expand(cta: Cta[Roles[Any]], warp: dsl.Int32) -> None:
    if warp == 0:
        only_load(cta, warp)
    else:
        expand_rows(cta)


@dsl.jit
def expand_rows(cta: Cta[Roles[Any]]) -> None:
    """Rows are claimed, not dealt out, so no CTA ever waits for one that has yet to get an SM."""
    args = cta.args
    row = args.head_rows + counter.claim(args.counters)
    while row < args.b_rows:
        expand_row(cta, row)
        row = args.head_rows + counter.claim(args.counters)


@dsl.jit
def expand_row(cta: Cta[Roles[Any]], row: dsl.Int32) -> None:
    for word in range(0, cta.args.row_words, LANE_WORDS * thread.WARP):
        expand_part(cta, row, word)
    counter.publish(finished_rows(cta, row // cta.roles.geometry.tile_n))


@dsl.jit
def load_once_expanded(cta: Cta[Roles[Any]], tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    width = cta.roles.geometry.tile_n
    first = tile.column * width
    if k == 0 and first >= cta.args.head_rows:
        counter.wait(finished_rows(cta, tile.column), dsl.min(width, cta.args.b_rows - first))
        memory.fence_global_for_async_readers()
    load_packed_a(cta, tile, k, cursor)


def expand_part(cta: Cta[Roles[Any]], row: dsl.Int32, word: dsl.Int32) -> None:
    args, operands = cta.args, cta.roles.operands
    assert isinstance(operands, ExpandedOperands)
    start = dsl.Int64(row) * args.row_words
    codes, values = args.pass_codes + 4 * start, args.pass_values + 16 * start
    scales = args.pass_scales + (start >> 1)
    indices = [dsl.Uint32(word + thread.lane()) + turn * thread.WARP for turn in range(LANE_WORDS)]
    expand_at(
        operands, [*map(dsl.Uint64, indices)], dsl.Int64(args.row_words), codes, scales, values
    )


def finished_rows(cta: Cta[Roles[Any]], panel: dsl.Int32) -> dsl.Int64:
    return cta.args.counters + 4 * dsl.Int64(1 + panel)
