"""A Hopper kernel: the skeleton that every later step shares, and this step's roles in it.

A and B stay packed. Producers load both by TMA and rewrite B in shared memory as FP16. Two
consumers decode A into registers while the tensor cores work on the word before. Each warp then
stores its own rows through its own buffers, by stmatrix and TMA, so none waits for another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from common.device import dsl, fp4, half, mbarrier, memory, thread, tma, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK, NVFP4_BYTES
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import ATOM_K, Problem, code_map, scale_map
from common.schedule import Tile
from common.sizes import at_least, require
from ladder.step20.geometry import (
    CONSUMER_WARPS,
    GROUP_WARPS,
    STORE_BYTES,
    STORE_COLUMNS,
    STORE_ROWS,
    DecodingGeometry,
)
from ladder.step20.roles import Cursors, Roles, Slabs


@dsl.jit
def gemm(roles: Roles[Any], args: Any) -> None:
    """Set up, and split the warps and the registers between producers and consumers."""
    geometry = roles.geometry
    cta = Cta(roles, args, roles.shared)
    warp = thread.uniform(thread.index() // thread.WARP)

    if thread.index() == 0:
        cta.init_barriers()
        roles.schedule.set_up(cta)
    if dsl.const_expr(geometry.cluster > 1):
        thread.sync_cluster()
    else:
        thread.sync_cta()
    thread.wait_for_previous_launch()

    # The accumulators live in registers, so the consumers take all that the producers can spare.
    if warp < CONSUMER_WARPS:
        thread.claim_registers(geometry.consumer_registers)
        consume(cta, warp)
    else:
        thread.release_registers(geometry.producer_registers)
        roles.produce(cta, warp - CONSUMER_WARPS)

    if dsl.const_expr(geometry.cluster > 1):
        thread.sync_cluster()  # No CTA may leave while another can still signal it.


@dsl.jit
def run_loader(cta: Cta[Roles[Any]]) -> None:
    """Keep the ring of operands full, from one tile into the next. One lane runs this."""
    roles, ring = cta.roles, cta.rings.operands
    cursor = Cursor.start()
    tile = roles.schedule.first(cta)
    while tile.exists:
        for k in range(0, cta.args.k, roles.geometry.stage_k):
            ring.wait_free(cursor)
            memory.fence_for_async_readers()  # Or TMA may overtake the slot's last ordinary reads.
            mbarrier.arrive_expecting(ring.ready(cursor), roles.geometry.stage_bytes)
            roles.load_stage(cta, tile, k, cursor)
            cursor = ring.next(cursor)
        tile = roles.schedule.next(cta, tile)


@dsl.jit
def consume(cta: Cta[Roles[Any]], warp: dsl.Int32) -> None:
    """Multiply and then store this warp's share of each tile."""
    roles = cta.roles
    scale = cta.tensor_scale() * roles.operands.shortfall
    cursors = {name: Cursor.start() for name in roles.geometry.shared.rings}
    tile = roles.schedule.first(cta)
    while tile.exists:
        slabs, cursors = roles.multiply(cta, warp, cursors)
        roles.store(cta, warp, tile, slabs, scale)
        tile = roles.schedule.next(cta, tile)
    tma.wait_stores_read(0)  # Shared memory must outlive the last store.


QUARTERS = 4
"""Four threads share a row of an MMA, and each decodes one quarter of the stage's K."""
QUARTER_WORDS = 4


@dataclass(frozen=True)
class PackedOperands(dsl.Fixed):
    """A and B as they are given: TMA brings their codes and scales, with no pass before."""

    shortfall: float = fp4.SHORTFALL**2
    value_bytes: ClassVar[tuple[float, float]] = (NVFP4_BYTES, NVFP4_BYTES)

    @property
    def kernels(self) -> dict[str, Kernel]:
        return {}

    def parameters(self) -> Mapping[str, Parameter]:
        return dict.fromkeys(("a", "b", "a_scales", "b_scales"), Parameter.TENSOR_MAP)

    def prepare(
        self, problem: Problem, geometry: DecodingGeometry
    ) -> tuple[list[Launch], dict[str, Any]]:
        k, swizzle = geometry.stage_k, geometry.code_row_bytes
        return [], {
            "a": code_map(problem.a, geometry.tile_m, k, swizzle),
            "b": code_map(problem.b, geometry.tile_n, k, swizzle),
            "a_scales": scale_map(problem.a, geometry.tile_m, k),
            "b_scales": scale_map(problem.b, geometry.tile_n, k),
        }


class Quarter:
    """32 values of one row of a stage, read into registers: four words and two block scales."""

    def __init__(
        self,
        geometry: DecodingGeometry,
        codes: dsl.Int32,
        scales: dsl.Int32,
        row: dsl.Int32,
        quarter: dsl.Int32,
        rows_before: dsl.Int32 = 0,
    ) -> None:
        """Read one row's quarter of a stage. Other rows of scales may come before the tile's."""
        code_offset = memory.swizzled(row, quarter, geometry.code_row_bytes)
        scale_offset = scale_layout.offset(
            rows_before + row, 2 * quarter, geometry.stage_k // BLOCK
        )
        self._words = memory.load_shared_16_bytes(codes + code_offset)
        self._scales = fp4.decode_scales(memory.load_shared(scales + scale_offset, "u16"))

    def decode(self, word: int) -> list[dsl.Int32]:
        """One word's four FP16 pairs."""
        return fp4.decode(self._words[word], self._scales[word * fp4.WORD_VALUES // BLOCK])


Decode: TypeAlias = "Callable[[Cta[Roles[DecodingGeometry]], Tile, dsl.Int32, dsl.Int32], None]"
"""Rewrites a tile's B as FP16, from a slot of the ring to an address."""


def load_and_decode_b(cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32) -> None:
    run_producers(cta, warp, decode_row)


@dsl.jit
def run_producers(cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, decode: Decode) -> None:
    """Decode B in one warpgroup, and load both operands from one lane of another."""
    require(cta.roles.geometry, "producers", at_least(2), "one warpgroup decodes, and one loads")
    if warp < GROUP_WARPS:
        decode_b(cta, decode)
    elif warp == GROUP_WARPS and thread.elect():
        run_loader(cta)


def load_packed(
    cta: Cta[Roles[DecodingGeometry]], tile: Tile, k: dsl.Int32, cursor: Cursor
) -> None:
    """Start the copies of one stage: the codes and the scales of A and of B."""
    geometry, shared, args = cta.roles.geometry, cta.shared, cta.args
    a_row, b_row = tile.row * geometry.tile_m, tile.column * geometry.tile_n
    slot, ready, atom = cursor.slot, cta.rings.operands.ready(cursor), k // ATOM_K
    tma.load(shared.a[slot], args.a, (k // 2, a_row), ready)
    tma.load(shared.b[slot], args.b, (k // 2, b_row), ready)
    tma.load(shared.a_scales[slot], args.a_scales, (0, 0, atom, a_row // ATOM_ROWS), ready)
    tma.load(shared.b_scales[slot], args.b_scales, (0, 0, atom, b_row // ATOM_ROWS), ready)


@dsl.jit
def decode_b(cta: Cta[Roles[DecodingGeometry]], decode: Decode) -> None:
    """Rewrite each stage of B in shared memory as FP16, since wgmma reads B only from there."""
    rings = cta.rings
    packed, decoded = Cursor.start(), Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        for _ in range(0, cta.args.k, cta.roles.geometry.stage_k):
            rings.operands.wait_ready(packed)
            rings.decoded.wait_free(decoded)
            decode(cta, tile, packed.slot, cta.shared.b_decoded[decoded.slot])
            memory.fence_for_async_readers()
            mbarrier.arrive_for_warp(rings.decoded.ready(decoded))
            mbarrier.arrive_for_warp(rings.operands.free(packed))
            packed, decoded = rings.operands.next(packed), rings.decoded.next(decoded)
        tile = cta.roles.schedule.next(cta, tile)


def decode_row(
    cta: Cta[Roles[DecodingGeometry]], tile: Tile, slot: dsl.Int32, destination: dsl.Int32
) -> None:
    """Write this thread's row of B in the order along K in which the consumers decode A.

    An MMA takes every 8 values of A as one pair from each of a row's four threads. So each
    16-byte chunk of B is one pair from each quarter.
    """
    geometry, row = cta.roles.geometry, thread.index() % thread.WARPGROUP
    require(geometry, "tile_n", [thread.WARPGROUP], "each thread decodes one row of B")
    codes, scales = cta.shared.b[slot], cta.shared.b_scales[slot]
    quarters = [Quarter(geometry, codes, scales, row, index) for index in range(QUARTERS)]
    for word in range(QUARTER_WORDS):
        chunks = zip(*(quarter.decode(word) for quarter in quarters), strict=True)
        for index, chunk in enumerate(chunks):
            panel, byte = geometry.decoded_offset((word * QUARTERS + index) * fp4.WORD_VALUES)
            offset = panel + memory.swizzled(row, byte // 16, wgmma.ROW_BYTES)
            memory.store_shared_16_bytes(destination + offset, list(chunk))


WORD_K = QUARTERS * fp4.WORD_VALUES
"""The stretch of K that one word from each quarter covers: two MMAs."""


@dsl.jit
def decode_a_and_multiply(
    cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    """The main loop: decode a word of A while the tensor cores work on the word before."""
    geometry, rings = cta.roles.geometry, cta.rings
    packed, decoded = cursors["operands"], cursors["decoded"]
    slabs = [wgmma.zeros(geometry.tile_n) for _ in range(geometry.slabs)]
    previous = decoded

    for k in range(0, cta.args.k, geometry.stage_k):
        rings.operands.wait_ready(packed)
        rows = read_a(cta, warp, packed.slot)
        rings.decoded.wait_ready(decoded)
        for word in dsl.range_constexpr(QUARTER_WORDS):
            slabs = multiply_word(cta, slabs, rows, word, cta.shared.b_decoded[decoded.slot])
            wgmma.wait(pending=1)
            # The last stage's final MMAs have only now finished reading B.
            if dsl.const_expr(word == 0):
                mbarrier.arrive_for_warp(rings.decoded.free(previous), when=k > 0)
        mbarrier.arrive_for_warp(rings.operands.free(packed))
        previous, packed, decoded = (
            decoded,
            rings.operands.next(packed),
            rings.decoded.next(decoded),
        )

    wgmma.wait(pending=0)
    mbarrier.arrive_for_warp(rings.decoded.free(previous))
    return [wgmma.result(slab) for slab in slabs], {"operands": packed, "decoded": decoded}


def read_a(
    cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, slot: dsl.Int32
) -> list[list[Quarter]]:
    """Read this thread's quarter of its upper and its lower row, in each slab."""
    geometry, lane = cta.roles.geometry, thread.lane()
    codes, scales = cta.shared.a[slot], cta.shared.a_scales[slot]
    first = warp // GROUP_WARPS * geometry.consumer_rows + warp % GROUP_WARPS * STORE_ROWS
    upper_rows = [first + slab * wgmma.M + lane // QUARTERS for slab in range(geometry.slabs)]
    return [
        [Quarter(geometry, codes, scales, row, lane % QUARTERS) for row in (upper, upper + 8)]
        for upper in upper_rows
    ]


def multiply_word(
    cta: Cta[Roles[DecodingGeometry]],
    slabs: Slabs,
    rows: list[list[Quarter]],
    word: int,
    b: dsl.Int32,
) -> Slabs:
    """Decode one word of each row, and start the group of MMAs that it feeds."""
    pairs = [(upper.decode(word), lower.decode(word)) for upper, lower in rows]
    wgmma.fence()
    for mma in range(WORD_K // wgmma.K):
        panel, byte = cta.roles.geometry.decoded_offset(word * WORD_K + mma * wgmma.K)
        b_tile = wgmma.operand_descriptor(b, panel + byte)
        left, right = 2 * mma, 2 * mma + 1
        slabs = [
            wgmma.mma(slab, [upper[left], lower[left], upper[right], lower[right]], b_tile)
            for slab, (upper, lower) in zip(slabs, pairs, strict=True)
        ]
    wgmma.commit()
    return slabs


BOX_VALUES = STORE_ROWS * STORE_COLUMNS // thread.WARP
"""What one thread holds of a box."""


def store_tile(
    cta: Cta[Roles[Any]], warp: dsl.Int32, tile: Tile, slabs: Slabs, scale: dsl.Float32
) -> None:
    """The epilogue: scale this warp's rows, and send them to C one box at a time."""
    geometry = cta.roles.geometry
    require(geometry, "tile_n", range(STORE_COLUMNS, 257, STORE_COLUMNS), "whole boxes of C")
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
    """The row of the product at which this warp's first slab begins."""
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
    """Write a box into `buffer` once that is free, and send it to C."""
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
    """Send a box that this warp has written to C by TMA, which clips the edges."""
    memory.fence_for_async_readers()
    thread.sync_warp()
    if thread.elect():
        tma.store(cta.args.c, (column, row), buffer)
        tma.commit_stores()
