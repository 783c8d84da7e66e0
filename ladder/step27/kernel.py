"""The start, the main loop and the epilogue of a kernel for a few rows.

A warp waits for its own copies, and for nothing else. The warps' partial sums then meet in shared
memory, and are added in a fixed order.
"""

from __future__ import annotations

from typing import Any

from common.device import dsl, half, mbarrier, memory, named_barrier, thread, tma, warp_mma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from ladder.step20.geometry import CONSUMER_WARPS
from ladder.step20.kernel import QUARTER_WORDS, QUARTERS, Quarter, gemm, store_staged
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step25.epilogue import BOX_ROW_BYTES
from ladder.step27.geometry import BLOCK_SUMS, StreamingGeometry


@dsl.jit
def prefetch_first(roles: Roles[StreamingGeometry], args: Any) -> None:
    """Prefetch into the L2 while the launch before winds down, and then run the kernel.

    That launch may still be writing the operands, so nothing may be loaded yet. A prefetch only
    brings lines into the L2, where later writes find them.
    """
    thread.allow_dependent_launch()
    if thread.uniform(thread.index() // thread.WARP) == CONSUMER_WARPS + 1 and thread.elect():
        prefetch_arguments(args)
        prefetch_weights(Cta(roles, args, roles.shared))
    gemm(roles, args)


def prefetch_arguments(args: Any) -> None:
    """Prefetch the tensor maps and the tensor scales."""
    for tensor_map in (args.a, args.a_scales, args.b, args.b_scales, args.c):
        tma.prefetch_map(tensor_map)
    memory.prefetch(args.a_tensor_scale)
    memory.prefetch(args.b_tensor_scale)


@dsl.jit
def prefetch_weights(cta: Cta[Roles[StreamingGeometry]]) -> None:
    """Prefetch each warp's first stage of weights."""
    geometry, args = cta.roles.geometry, cta.args
    row = cta.roles.schedule.first(cta).row * geometry.tile_m
    for k in range(0, dsl.min(args.k, CONSUMER_WARPS * geometry.stage_k), geometry.stage_k):
        tma.prefetch(args.a, (k // 2, row))
        tma.prefetch(args.a_scales, (0, 0, k // ATOM_K, row // ATOM_ROWS))


@dsl.jit
def multiply_own_stages(
    cta: Cta[Roles[StreamingGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    """Returns this warp's partial sums for the whole tile, block by block."""
    geometry, ring = cta.roles.geometry, cta.rings.operands
    tile = cta.roles.schedule.first(cta)  # A CTA has only one.
    blocks = [warp_mma.zeros() for _ in range(geometry.blocks)]

    for k in range(warp * geometry.stage_k, cta.args.k, CONSUMER_WARPS * geometry.stage_k):
        stage = dsl.Uint32(k) // geometry.stage_k
        cursor = Cursor(dsl.Int32(stage % ring.slots), dsl.Int32(stage // ring.slots % 2))
        ring.wait_ready(cursor)
        a, b = read_stage(cta, tile, cursor)
        mbarrier.arrive_for_warp(ring.free(cursor))  # It is all in registers, so refill it now.
        blocks = multiply_stage(blocks, a, b)
    return blocks, cursors


def read_stage(
    cta: Cta[Roles[StreamingGeometry]], tile: Tile, cursor: Cursor
) -> list[list[Quarter]]:
    """This thread's quarter of every eighth row, of A and of B."""
    geometry, shared, lane = cta.roles.geometry, cta.shared, dsl.Uint32(thread.lane())
    operands = (
        (shared.a, shared.a_scales, geometry.tile_m, tile.row),
        (shared.b, shared.b_scales, geometry.tile_n, tile.column),
    )
    return [
        [
            Quarter(
                geometry,
                codes[cursor.slot],
                scales[cursor.slot],
                first + lane // QUARTERS,
                lane % QUARTERS,
                rows_before=dsl.Uint32(index) * rows % ATOM_ROWS,
            )
            for first in range(0, rows, 8)
        ]
        for codes, scales, rows, index in operands
    ]


def multiply_stage(blocks: Slabs, a: list[Quarter], b: list[Quarter]) -> Slabs:
    """Decode and multiply one stage. A and B share the decode, so they agree on the order of K."""
    blocks = list(blocks)
    for word in range(QUARTER_WORDS):
        columns = [quarter.decode(word) for quarter in b]
        for row in range(len(a) // 2):
            upper, lower = a[2 * row].decode(word), a[2 * row + 1].decode(word)
            for left, right in ((0, 1), (2, 3)):
                fragment = [upper[left], lower[left], upper[right], lower[right]]
                for block, pairs in enumerate(columns, start=row * len(b)):
                    blocks[block] = warp_mma.mma(blocks[block], fragment, pairs[left : right + 1])
    return blocks


@dsl.jit
def add_up_warps_and_store(
    cta: Cta[Roles[StreamingGeometry]], warp: dsl.Int32, tile: Tile, sums: Slabs, scale: dsl.Float32
) -> None:
    blocks = cta.roles.geometry.blocks
    named_barrier.sync(1, CONSUMER_WARPS)  # The sums go where the operands were.
    for index in dsl.range_constexpr(blocks):
        memory.store_shared_16_bytes(place(cta, warp, index), sums[index])
    named_barrier.sync(1, CONSUMER_WARPS)
    for block in range(warp, blocks, CONSUMER_WARPS):
        store_block(cta, tile, block, half.pack(add_up(cta, block), scale, cta.roles.output))


def place(cta: Cta[Roles[StreamingGeometry]], warp: dsl.Int32, block: dsl.Int32) -> dsl.Int32:
    """Where a warp keeps this lane's four sums of a block."""
    return cta.shared.a[0] + (block * CONSUMER_WARPS + warp) * BLOCK_SUMS * 4 + thread.lane() * 16


def add_up(cta: Cta[Roles[StreamingGeometry]], block: dsl.Int32) -> list[dsl.Float32]:
    """Add the warps' sums of one block, in the order of the warps."""
    parts = [memory.load_shared_floats(place(cta, warp, block)) for warp in range(CONSUMER_WARPS)]
    return [sum(rest, start=first) for first, *rest in zip(*parts, strict=True)]


def store_block(
    cta: Cta[Roles[StreamingGeometry]], tile: Tile, block: dsl.Int32, pairs: list[dsl.Int32]
) -> None:
    """Transposed, as in step25: the block is 8 rows and 16 columns of C."""
    geometry, lane = cta.roles.geometry, thread.lane()
    buffer = cta.shared.b[0] + block * BLOCK_SUMS * 2
    offset = memory.swizzled(lane % 8, lane // 8 % 2, BOX_ROW_BYTES)
    memory.store_transposed_matrices(buffer + offset, pairs)
    across = geometry.tile_n // warp_mma.N
    row = tile.column * geometry.tile_n + dsl.Uint32(block) % across * warp_mma.N
    column = tile.row * geometry.tile_m + dsl.Uint32(block) // across * warp_mma.M
    store_staged(cta, buffer, row, column)
