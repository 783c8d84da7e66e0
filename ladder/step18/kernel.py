"""A thin SM120 kernel: one warp loads, and eight run step10's main loop on a narrow tile.

The MMA warps stand four down the weights and two across the tokens.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from common.device import dsl, memory, mma, named_barrier, thread
from common.device.cta import Cta
from common.device.mma import Accumulator, Fragment
from common.device.ring import Cursor
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_COLUMNS, Layout
from common.runtime.targets import SM120, Target
from common.schedule import Tile
from ladder.step10.fragments import CHUNK_K
from ladder.step10.geometry import WARPS_ACROSS
from ladder.step10.roles import Fragments, Sums
from ladder.thin.kernel import set_up, write_sum
from ladder.thin.roles import ThinGeometry, ThinRoles

RING_IS_EMPTY = 1
"""A named barrier."""


@dataclass(frozen=True)
class Geometry(ThinGeometry):
    tile_n: int = 32
    stages: int = 8
    stage_k: int = 128

    target: ClassVar[Target] = SM120
    narrowest: ClassVar[int] = WARPS_ACROSS * mma.N
    mma_warps: ClassVar[int] = 8
    warps: ClassVar[int] = 9
    bands: ClassVar[int] = 2
    """A warp's MMAs down the weights."""

    @property
    def token_layout(self) -> Layout:
        """Token t of a tile is at byte 4 × t, as in step14."""
        return Layout(self.tile_n, run=self.tile_n)

    @staticmethod
    def token_atom_bytes(tile_n: int) -> int:
        return tile_n * ATOM_COLUMNS


@dataclass(frozen=True, kw_only=True)
class Roles(ThinRoles):
    geometry: Geometry
    read: Callable[[Cta[Roles], dsl.Int32, dsl.Int32, int], Fragments]
    mma: Callable[[Accumulator, Fragment, Fragment], Accumulator]


@dsl.jit
def gemm(roles: Roles, args: Any) -> None:
    """So narrow a tile needs few registers, and no warp has to give any up."""
    geometry = roles.geometry
    cta = Cta(roles, args, geometry.shared)
    warp, tile = thread.uniform(thread.index() // thread.WARP), roles.schedule.first(cta)
    set_up(cta)

    if warp == geometry.mma_warps:
        run_loader(cta, tile)
    scale = cta.tensor_scale()  # Only now, or the first copy would wait for it.
    if warp < geometry.mma_warps:
        sums, _ = roles.multiply(cta, warp, Cursor.start())
        named_barrier.sync(RING_IS_EMPTY, geometry.mma_warps)
        write_sums(cta, warp, sums)
    thread.allow_dependent_launch()
    roles.store(cta, tile, scale)


@dsl.jit
def run_loader(cta: Cta[Roles], tile: Tile) -> None:
    ring, cursor = cta.rings.operands, Cursor.start()
    for k in range(0, cta.args.k, cta.roles.geometry.stage_k):
        ring.wait_free(cursor)
        memory.fence_for_async_readers()  # TMA must not overtake the slot's last readers.
        if thread.elect():
            cta.roles.load_stage(cta, tile, k, cursor)
        cursor = ring.next(cursor)


def weight_row(warp: dsl.Int32, band: int, half: dsl.Int32, line: dsl.Int32) -> dsl.Int32:
    """The row of the tile that is line 0 to 7 of an MMA's upper or lower half.

    The halves lie 32 rows apart, because cuBLASLt's layout puts just those rows' scales side by
    side. So the weights need no second layout, and reading their scales has no bank conflict.
    """
    return (2 * band + half) * 32 + warp // WARPS_ACROSS * 8 + line


def first_token(warp: dsl.Int32, across: int) -> dsl.Int32:
    return (across * WARPS_ACROSS + warp % WARPS_ACROSS) * mma.N


def read_fragments(cta: Cta[Roles], warp: dsl.Int32, slot: dsl.Int32, k: int) -> Fragments:
    """The fragments that start `k` values into the stage."""
    geometry = cta.roles.geometry
    return Fragments(
        [read_weights(cta, warp, slot, k, band) for band in range(geometry.bands)],
        [
            read_tokens(cta, slot, k, first_token(warp, across))
            for across in range(geometry.tile_n // geometry.narrowest)
        ],
    )


def read_weights(cta: Cta[Roles], warp: dsl.Int32, slot: dsl.Int32, k: int, band: int) -> Fragment:
    geometry, lane = cta.roles.geometry, thread.lane()
    row, chunk = weight_row(warp, band, lane // 8 % 2, lane % 8), k // CHUNK_K + lane // 16
    codes = cta.shared.a[slot] + memory.swizzled(row, chunk, geometry.code_row_bytes)
    scale_row = weight_row(warp, band, lane % 2, lane // mma.QUAD)
    offset = scale_layout.offset(scale_row, k // BLOCK, geometry.scale_columns)
    scales = cta.shared.a_scales[slot] + offset
    return Fragment(mma.load_matrices(codes), memory.load_shared(scales))


def read_tokens(cta: Cta[Roles], slot: dsl.Int32, k: int, first: dsl.Int32) -> Fragment:
    geometry, lane = cta.roles.geometry, thread.lane()
    row, chunk = first + lane % 8, k // CHUNK_K + lane // 8 % 2
    codes = dsl.ptx(
        "ldmatrix.sync.aligned.m8n8.x2.shared.b16 $out, [$at];",
        out=[dsl.Int32] * 2,
        at=cta.shared.b[slot] + memory.swizzled(row, chunk, geometry.code_row_bytes),
    )
    word = k // mma.K * geometry.tile_n + first + lane // mma.QUAD
    return Fragment(codes, memory.load_shared(cta.shared.b_scales[slot] + ATOM_COLUMNS * word))


def write_sums(cta: Cta[Roles], warp: dsl.Int32, sums: Sums) -> None:
    """Lane 4g + t holds tokens 2t and 2t + 1 of line g, in the upper half and then the lower."""
    line, pair = thread.lane() // mma.QUAD, thread.lane() % mma.QUAD
    for band, accumulators in enumerate(sums):
        for across, accumulator in enumerate(accumulators):
            for index, value in enumerate(accumulator):
                token = first_token(warp, across) + 2 * pair + index % 2
                write_sum(cta, token, weight_row(warp, band, index // 2, line), value)
