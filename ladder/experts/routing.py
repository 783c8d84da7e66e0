"""The routing kernel: a counting sort of the assignments by expert, and a table of tiles.

An assignment is one token's choice of one expert. Sorted, each gets a row, and an expert's rows
are padded to whole boxes, so that no TMA box holds two experts' rows. Every CTA counts all the
assignments and then places its own share, so none waits for another. Atomics decide the order
of an expert's rows, which changes no result, since each row is multiplied alone.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from common.device import dsl, memory, thread
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.targets import Target
from common.sizes import ceil_div, round_up
from ladder.experts import instructions
from ladder.experts.instructions import choose, divide, element

MOST_EXPERTS = _THREADS = 1024
"""A thread looks after each expert."""
NO_EXPERT, BAD_INDEX = -1, -2
"""In the place of an expert or of a row. The first adds nothing, and the second gives NaN."""
TILE_BYTES = 16
_LOADS_IN_FLIGHT = 8
CHOICES = {"index": Parameter.POINTER, **dict.fromkeys(("index_bytes", "experts"), Parameter.INT32)}
"""The parameters of a kernel that calls `load_choice`."""


class Routing(NamedTuple):
    """What the kernel writes. All are int32."""

    tiles: torch.Tensor
    """[most tiles, 4]: the expert, the first row, the rows and the boxes. Spare ones are zeros."""
    tokens: torch.Tensor
    """[most rows]: each row's token. Those of the padding are not written."""
    rows: torch.Tensor
    """[tokens, top k]: each assignment's row, or else NO_EXPERT or BAD_INDEX."""


def choices(index: torch.Tensor, experts: int) -> dict[str, Any]:
    return {"index": index, "index_bytes": index.itemsize, "experts": experts}


def launch(
    index: torch.Tensor, experts: int, tile_rows: int, box_rows: int, target: Target
) -> tuple[Launch, Routing]:
    """The tables' sizes hold for any routing, so the host never needs to see one."""
    assignments = index.numel()
    busy = min(experts, assignments)
    most_tiles = busy + (assignments - busy) // tile_rows
    most_rows = (busy + (assignments - busy) // box_rows) * box_rows
    sizes = (most_tiles, 4), most_rows, index.shape
    routing = Routing(*(index.new_empty(size, dtype=torch.int32) for size in sizes))
    share = round_up(ceil_div(assignments, target.sm_count), _THREADS)
    args = {
        **choices(index, experts),
        **routing._asdict(),
        "assignments": assignments,
        "share": share,
        "top_k": index.shape[-1],
        "box_rows": box_rows,
        "tile_boxes": tile_rows // box_rows,
        "most_tiles": most_tiles,
    }
    kernel, ctas = kernel_of(target.has_pdl), ceil_div(assignments, share)
    return Launch(kernel, ctas, args, target.has_pdl, scratch=tuple(routing)), routing


@functools.cache
def kernel_of(overlaps: bool) -> Kernel:
    sizes = ("assignments", "share", "top_k", "box_rows", "tile_boxes", "most_tiles")
    parameters = {
        **CHOICES,
        **dict.fromkeys(Routing._fields, Parameter.POINTER),
        **dict.fromkeys(sizes, Parameter.INT32),
    }
    return Kernel("route", route, overlaps, parameters, _THREADS, 8 * (_THREADS + thread.WARP))


@dsl.jit
def route(overlaps: bool, args: Any) -> None:
    me, start = thread.index(), thread.cta_index() * args.share
    earlier = memory.shared_base()  # For each expert, the assignments before this CTA's share.
    later, totals = earlier + 4 * _THREADS, earlier + 8 * _THREADS
    memory.store_shared_word(earlier + 4 * me, 0)
    memory.store_shared_word(later + 4 * me, 0)
    thread.sync_cta()
    instructions.follow_previous_launch(overlaps)

    for first in range(me, args.assignments, _LOADS_IN_FLIGHT * _THREADS):
        count_some(args, first, start, earlier, later)
    thread.sync_cta()

    before = memory.load_shared(earlier + 4 * me)
    rows = before + memory.load_shared(later + 4 * me)
    boxes = divide(rows + args.box_rows - 1, args.box_rows)[0]
    tiles = divide(boxes + args.tile_boxes - 1, args.tile_boxes)[0]
    (first_box, first_tile), all_tiles = scan([boxes, tiles], totals)
    memory.store_shared_word(earlier + 4 * me, first_box * args.box_rows + before)
    thread.sync_cta()

    for assignment in range(start + me, dsl.min(start + args.share, args.assignments), _THREADS):
        row = load_choice(args, assignment, assignment >= 0)
        if row >= 0:
            row = instructions.take_number(earlier + 4 * row)
            memory.store_global_word(
                element(args.tokens, row, 4), divide(assignment, args.top_k)[0]
            )
        memory.store_global_word(element(args.rows, assignment, 4), row)

    ctas = instructions.cta_count()
    for tile in range(thread.cta_index(), tiles, ctas):
        # An expert's tiles are as even as can be: a narrow one costs almost as much as a wide one.
        each, extra = divide(boxes, tiles)
        skipped, own = tile * each + dsl.min(tile, extra), each + dsl.Int32(tile < extra)
        count = dsl.min(own * args.box_rows, rows - skipped * args.box_rows)
        entry = [me, (first_box + skipped) * args.box_rows, count, own]
        memory.store_global_16_bytes(element(args.tiles, first_tile + tile, TILE_BYTES), entry)
    for spare in range(
        all_tiles + thread.cta_index() * _THREADS + me, args.most_tiles, ctas * _THREADS
    ):
        memory.store_global_16_bytes(element(args.tiles, spare, TILE_BYTES), [0] * 4)


def load_choice(args: Any, assignment: dsl.Int32, when: dsl.Boolean) -> dsl.Int32:
    """The expert of an assignment, or NO_EXPERT, or BAD_INDEX. Indices have 32 or 64 bits."""
    at, wide = element(args.index, assignment, args.index_bytes), args.index_bytes == 8
    low, high = memory.load_vector_if(when & wide, "global", at, [dsl.Int32(0)] * 2)
    low |= memory.load_global_if(when & (args.index_bytes == 4), at, "b32")
    expert = choose((low == args.experts) | (when == False), NO_EXPERT, low)  # noqa: E712
    return choose((high != 0) | (low < 0) | (low > args.experts), BAD_INDEX, expert)


def count_some(
    args: Any, first: dsl.Int32, start: dsl.Int32, earlier: dsl.Int32, later: dsl.Int32
) -> None:
    assignments = [first + turn * _THREADS for turn in range(_LOADS_IN_FLIGHT)]
    experts = [load_choice(args, each, each < args.assignments) for each in assignments]
    for assignment, expert in zip(assignments, experts, strict=True):
        instructions.count_if(expert >= 0, choose(assignment < start, earlier, later) + 4 * expert)


def scan(values: list[dsl.Int32], totals: dsl.Int32) -> tuple[list[dsl.Int32], dsl.Int32]:
    """Each value's sum over the threads before this one, and the last value's over all."""
    lane, warp = thread.lane(), thread.index() // thread.WARP
    sums = list(values)
    for distance in (1, 2, 4, 8, 16):
        below = [thread.from_lane(each, lane - distance) for each in sums]
        sums = [a + choose(lane >= distance, b, 0) for a, b in zip(sums, below, strict=True)]
    dsl.ptx(
        "@$last st.shared.v2.b32 [$at], $sums;", last=lane == 31, at=totals + 8 * warp, sums=sums
    )
    thread.sync_cta()
    of_warps = memory.load_shared_8_bytes(totals + 8 * lane)
    before = [
        instructions.sum_in_warp(choose(lane < warp, total, 0)) + inclusive - own
        for total, inclusive, own in zip(of_warps, sums, values, strict=True)
    ]
    return before, instructions.sum_in_warp(of_warps[-1])


class Work(NamedTuple):
    """One tile of an expert's rows, by one block of its features."""

    expert: dsl.Int32
    first_row: dsl.Int32
    rows: dsl.Int32
    boxes: dsl.Int32
    block: dsl.Int32


def request_work(args: Any, turn: dsl.Int32) -> dsl.Int32:
    """Start to load the tile of a grouped GEMM's piece number `turn`, a word to each lane."""
    tile = divide(turn, args.blocks)[0]
    at = element(args.tiles, 4 * tile + thread.lane() % 4, 4)
    return memory.load_global_if(tile < args.most_tiles, at, "b32")


def receive_work(args: Any, turn: dsl.Int32, word: dsl.Int32) -> Work:
    """Share the words out among the warp. Past the last piece, the work has no rows."""
    expert, first_row, rows, boxes = (thread.from_lane(word, lane) for lane in range(4))
    return Work(expert, first_row, rows, boxes, divide(turn, args.blocks)[1])
