"""The skeleton of every GB300 kernel: set up, send each warp through its tiles, tear down."""

from __future__ import annotations

from typing import Any

from common.device import dsl, memory, tcgen05, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step00.geometry import EPILOGUE_WARPS, LEADER, MMA_WARP, OPERAND_WARP, SCALE_WARP
from ladder.step00.roles import Loader, Roles


@dsl.jit
def gemm(roles: Roles, args: Any) -> None:
    cta = Cta(roles, args, roles.shared)
    warp = thread.index() // thread.WARP
    tmem = set_up(cta, warp)

    if warp < EPILOGUE_WARPS:
        run_epilogue(cta, tmem)
    elif roles.one_lane():  # A branch of its own: joined to others, it tells ptxas nothing.
        if warp == OPERAND_WARP:
            run_loader(cta, roles.load_operands)
        elif warp == SCALE_WARP:
            run_loader(cta, roles.load_scales)
        elif cta.rank == LEADER:
            run_mma(cta, tmem)

    # Neither CTA may leave, or free TMEM, while the other can still reach it.
    thread.sync_warp()
    tcgen05.fence_before_signal()
    thread.sync_cluster()
    if warp == MMA_WARP:
        tcgen05.fence_after_wait()
        tcgen05.free(tmem, tcgen05.TMEM_COLUMNS)


def thread_zero_of_warp() -> dsl.Boolean:
    """The natural way to choose one lane."""
    return thread.index() % thread.WARP == 0


@dsl.jit
def set_up(cta: Cta[Roles], warp: dsl.Int32) -> dsl.Int32:
    """Make the barriers and allocate TMEM. Returns its address."""
    if warp == 0 and cta.roles.one_lane():
        cta.init_barriers()
    if warp == 1 and cta.roles.one_lane():
        cta.roles.schedule.set_up(cta)
    thread.sync_warp()
    thread.sync_cluster()  # The peer is running, and its barriers exist.

    if warp == MMA_WARP:
        # An allocation is a power of two, so 292 columns take all 512.
        tcgen05.allocate(cta.shared.tmem_address[0], tcgen05.TMEM_COLUMNS)
    tcgen05.fence_before_signal()
    thread.sync_cta()
    tcgen05.fence_after_wait()
    return memory.load_shared(cta.shared.tmem_address[0])


@dsl.jit
def run_loader(cta: Cta[Roles], load: Loader) -> None:
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load(cta, tile, cursor)
        tile = cta.roles.schedule.next(cta, tile)


@dsl.jit
def run_mma(cta: Cta[Roles], tmem: dsl.Int32) -> None:
    roles, ring = cta.roles, cta.rings.accumulator
    scale_tmem = tmem + roles.accumulators.scale_column(roles.geometry)
    operands, scales, accumulator = Cursor.start(), Cursor.start(), Cursor.start()
    tile = roles.schedule.first(cta)
    while tile.exists:
        ring.wait_free(accumulator)
        tcgen05.fence_after_wait()
        d = tmem + roles.accumulators.column(roles.geometry, accumulator.parity)
        operands, scales = roles.multiply(cta, d, scale_tmem, operands, scales)
        tcgen05.commit(ring.ready(accumulator))
        accumulator = ring.next(accumulator)
        tile = roles.schedule.next(cta, tile)


@dsl.jit
def run_epilogue(cta: Cta[Roles], tmem: dsl.Int32) -> None:
    roles, ring = cta.roles, cta.rings.accumulator
    scale = cta.tensor_scale()
    accumulator, schedule = Cursor.start(), roles.schedule.for_whole_warp()
    tile = schedule.first(cta)
    while tile.exists:
        ring.wait_ready(accumulator)
        thread.sync_warp()  # Lanes may leave a wait apart, and a load from TMEM needs them all.
        tcgen05.fence_after_wait()
        d = tmem + roles.accumulators.column(roles.geometry, accumulator.parity)
        roles.drain(cta, tile, d, accumulator, scale)
        accumulator = ring.next(accumulator)
        tile = schedule.next(cta, tile)
