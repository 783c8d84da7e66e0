"""A thin tcgen05 kernel: one lane loads, one issues the MMAs, and four warps empty TMEM.

A CTA works alone (`cta_group=1`), since a pair would make half as many tiles. Its MMAs have K=64
on a GB300 too: they wait for memory, so K=96 would gain nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch

from common.device import dsl, memory, named_barrier, tcgen05, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Barriers, Buffer, SharedPlan
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_ROWS, CUBLAS, Layout
from common.runtime.operands import ATOM_K
from common.runtime.targets import SM103, Target
from common.schedule import Tile
from common.sizes import ceil_div
from ladder.step00.accumulators import BAND
from ladder.step00.geometry import EPILOGUE_WARPS, MMA_WARP, OPERAND_WARP
from ladder.step00.kernel import TMEM_ALLOCATED, TMEM_DRAINED, producer_tail
from ladder.step01 import lane_zero
from ladder.thin.kernel import set_up, write_sum
from ladder.thin.roles import ThinCta, ThinGeometry, ThinRoles

TMEM_COLUMNS = tcgen05.TMEM_COLUMNS // 2
"""Half, so that two CTAs can share an SM."""
SCALE_COLUMN = 128
"""The scales follow the widest accumulator."""


@dataclass(frozen=True)
class PaddedAtoms(Layout):
    """cuBLASLt's layout, with each tile's `rows` at the top of an atom of their own.

    tcgen05.cp copies a whole atom, and an MMA takes its first token's scales from the first row.
    """

    def offset(self, row: int, column: int, columns: int) -> int:
        return CUBLAS.offset(row // self.rows * ATOM_ROWS + row % self.rows, column, columns)

    def __call__(self, scales: torch.Tensor) -> torch.Tensor:
        rows, columns = scales.shape
        tiles, pad = ceil_div(rows, self.rows), torch.nn.functional.pad
        whole = pad(scales.view(torch.uint8), (0, 0, 0, tiles * self.rows - rows))
        apart = pad(whole.reshape(tiles, self.rows, columns), (0, 0, 0, ATOM_ROWS - self.rows))
        return CUBLAS(apart.flatten(0, 1))


@dataclass(frozen=True)
class Geometry(ThinGeometry):
    tile_n: int = 32
    stages: int = 9
    stage_k: int = 256

    target: ClassVar[Target] = SM103
    narrowest: ClassVar[int] = 8
    mma_warps: ClassVar[int] = 1
    warps: ClassVar[int] = OPERAND_WARP + 1

    @property
    def token_layout(self) -> Layout:
        return CUBLAS if self.tile_n == ATOM_ROWS else PaddedAtoms(self.tile_n, self.tile_n)

    @staticmethod
    def token_atom_bytes(tile_n: int) -> int:
        return ATOM_BYTES

    @property
    def shared(self) -> SharedPlan:
        plan = super().shared.with_buffers({"tmem_address": Buffer(4, align=16)})
        return replace(plan, rings={**plan.rings, "accumulator": Barriers(1)})


@dsl.jit
def gemm(roles: ThinRoles, args: Any) -> None:
    cta = Cta(roles, args, roles.geometry.shared)
    warp, tile = thread.index() // thread.WARP, roles.schedule.first(cta)
    set_up(cta)

    tmem, scale = dsl.Int32(0), dsl.Float32(0)
    if warp <= MMA_WARP:  # The loader never touches TMEM, so it starts without it.
        tmem = allocate_tmem(cta, warp)

    if warp < EPILOGUE_WARPS:
        scale = cta.tensor_scale()
        write_sums(cta, warp, tmem)
        free_tmem(warp, tmem)
    elif lane_zero():
        if warp == MMA_WARP:
            roles.multiply(cta, tmem)
        else:
            run_loader(cta, tile)
    thread.sync_warp()
    if warp >= EPILOGUE_WARPS:
        scale = cta.tensor_scale()  # Only now, or the first copy would wait for it.
    thread.allow_dependent_launch()
    roles.store(cta, tile, scale)


@dsl.jit
def allocate_tmem(cta: ThinCta, warp: dsl.Int32) -> dsl.Int32:
    """Allocate TMEM from warp 0, and return its address to every warp that uses it."""
    thread.sync_warp()
    if warp == 0:
        tcgen05.allocate(cta.shared.tmem_address[0], TMEM_COLUMNS, cta_group=1)
    tcgen05.fence_before_signal()
    named_barrier.sync(TMEM_ALLOCATED, warps=MMA_WARP + 1)
    tcgen05.fence_after_wait()
    return memory.load_shared(cta.shared.tmem_address[0])


@dsl.jit
def free_tmem(warp: dsl.Int32, tmem: dsl.Int32) -> None:
    tcgen05.fence_before_signal()
    named_barrier.sync(TMEM_DRAINED, warps=EPILOGUE_WARPS)
    if warp == 0:
        tcgen05.fence_after_wait()
        tcgen05.free(tmem, TMEM_COLUMNS, cta_group=1)


@dsl.jit
def run_loader(cta: ThinCta, tile: Tile) -> None:
    ring, cursor = cta.rings.operands, Cursor.start()
    for k in range(0, cta.args.k, cta.roles.geometry.stage_k):
        ring.wait_free(cursor)
        cta.roles.load_stage(cta, tile, k, cursor)
        cursor = ring.next(cursor)
    producer_tail(ring, cursor)


@dsl.jit
def multiply(cta: ThinCta, tmem: dsl.Int32) -> None:
    """Issue the tile's MMAs, and have the last of them wake the epilogue."""
    ring, cursor = cta.rings.operands, Cursor.start()
    for k in range(0, cta.args.k, cta.roles.geometry.stage_k):
        ring.wait_ready(cursor)
        tcgen05.fence_after_wait()
        multiply_stage(cta, tmem, cursor.slot, is_first=k == 0)
        tcgen05.commit(ring.free(cursor), cta_group=1)
        cursor = ring.next(cursor)
    tcgen05.commit(cta.rings.accumulator.ready(Cursor.start()), cta_group=1)


def multiply_stage(cta: ThinCta, tmem: dsl.Int32, slot: dsl.Int32, is_first: dsl.Boolean) -> None:
    """Copy a stage's scales to TMEM, and then issue one MMA for each atom of them."""
    geometry, shared = cta.roles.geometry, cta.shared
    for atom in range(geometry.atoms):
        for side, scales in enumerate((shared.a_scales, shared.b_scales)):
            source = tcgen05.scale_descriptor(scales[slot], atom * ATOM_BYTES)
            tcgen05.copy_scales(scale_column(tmem, atom, side), source, cta_group=1)

    instruction = tcgen05.instruction_descriptor(geometry.tile_m, geometry.tile_n, ATOM_K)
    for atom in range(geometry.atoms):
        offset, swizzle = atom * ATOM_K // 2, geometry.code_row_bytes
        a = tcgen05.operand_descriptor(shared.a[slot], offset, swizzle=swizzle)
        b = tcgen05.operand_descriptor(shared.b[slot], offset, swizzle=swizzle)
        a_scales, b_scales = scale_column(tmem, atom, 0), scale_column(tmem, atom, 1)
        accumulate = ~is_first | (atom > 0)
        tcgen05.mma(tmem, a, b, instruction, a_scales, b_scales, accumulate, cta_group=1)


def scale_column(tmem: dsl.Int32, atom: int, side: int) -> dsl.Int32:
    """Where an atom of the weights' scales (side 0) or the tokens' (side 1) lies in TMEM."""
    return tmem + SCALE_COLUMN + (2 * atom + side) * tcgen05.COPY_COLUMNS


def write_sums(cta: ThinCta, warp: dsl.Int32, tmem: dsl.Int32) -> None:
    """A thread's lane of TMEM holds one row of weights, and each column is a token.

    Once the last MMA is done, nothing reads the ring, so the sums may take its place.
    """
    width = cta.roles.geometry.tile_n
    cta.rings.accumulator.wait_ready(Cursor.start())
    thread.sync_warp()  # Lanes may leave a wait apart, and a load from TMEM needs them all.
    tcgen05.fence_after_wait()
    band = math.gcd(width, BAND)
    for first in range(0, width, band):
        values = tcgen05.load(tmem + (warp * thread.WARP << 16) + first, band)
        tcgen05.wait_for_loads()
        for index, value in enumerate(values):
            write_sum(cta, first + index, thread.index(), value)
