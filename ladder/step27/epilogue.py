"""The epilogue: the warps' partial sums meet in shared memory, and are added in a fixed order."""

from __future__ import annotations

from common.device import dsl, half, memory, named_barrier, thread, warp_mma
from common.device.cta import Cta
from common.schedule import Tile
from ladder.step20.epilogue import store_staged
from ladder.step20.geometry import CONSUMER_WARPS
from ladder.step20.roles import Roles, Slabs
from ladder.step25.epilogue import BOX_ROW_BYTES
from ladder.step27.geometry import BLOCK_SUMS, StreamingGeometry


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
