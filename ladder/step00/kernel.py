"""The skeleton of every GB300 kernel: set up, send each warp through its tiles, tear down."""

from __future__ import annotations

import inspect
from typing import Any

from common.device import dsl, mbarrier, memory, named_barrier, tcgen05, thread
from common.device.pair_ring import PairRing
from common.device.ring import Cursor
from ladder.step00.geometry import EPILOGUE_WARPS, LEADER, MMA_WARP, OPERAND_WARP, SCALE_WARP, WARPS
from ladder.step00.main_loop import wait_for_accumulator
from ladder.step00.pair import PairCta
from ladder.step00.roles import Loader, Roles

TMEM_ALLOCATED, TMEM_DRAINED = 1, 2
"""Named barriers."""


def gemm(roles: Roles, args: Any) -> None:
    run_warps(PairCta(roles, args))


@dsl.jit
def run_warps(cta: PairCta) -> None:
    roles, warp = cta.roles, thread.index() // thread.WARP
    make_barriers(cta, warp)

    tmem = dsl.Int32(0)
    if warp <= MMA_WARP:  # The loaders never touch TMEM, so they start without it.
        tmem = allocate_tmem(cta, warp)

    if warp < EPILOGUE_WARPS:
        run_epilogue(cta, tmem)
        free_tmem(cta, warp, tmem)
    elif roles.one_lane():  # A branch of its own: joined to others, it tells ptxas nothing.
        if warp == OPERAND_WARP:
            run_loader(cta, roles.load_operands, cta.rings.operands)
        elif warp == SCALE_WARP:
            run_loader(cta, roles.load_scales, cta.rings.scales)
        elif cta.rank == LEADER:
            run_mma(cta, tmem)


def thread_zero_of_warp() -> dsl.Boolean:
    """The natural way to choose one lane."""
    return thread.index() % thread.WARP == 0


@dsl.jit
def make_barriers(cta: PairCta, warp: dsl.Int32) -> None:
    """Make the barriers, and wait until the peer is running and has made its own."""
    if warp == 0 and cta.roles.one_lane():
        cta.init_barriers()
    if warp == 1 and cta.roles.one_lane():
        cta.roles.schedule.set_up(cta)
    thread.sync_warp()
    # The barriers have a cheap fence of their own. A releasing barrier would add a MEMBAR.
    thread.meet_cluster()


@dsl.jit
def allocate_tmem(
    cta: PairCta, warp: dsl.Int32, allocator: int = 0, warps: int = MMA_WARP + 1
) -> dsl.Int32:
    """One warp allocates, and all that use TMEM learn its address."""
    if warp == allocator:
        # An allocation is a power of two, so 292 columns take all 512.
        tcgen05.allocate(cta.shared.tmem_address[0], tcgen05.TMEM_COLUMNS)
    tcgen05.fence_before_signal()
    named_barrier.sync(TMEM_ALLOCATED, warps)
    tcgen05.fence_after_wait()
    return memory.load_shared(cta.shared.tmem_address[0])


@dsl.jit
def free_tmem(cta: PairCta, warp: dsl.Int32, tmem: dsl.Int32) -> None:
    """The pair frees its TMEM together, once both have read it. Nothing waits for C's stores."""
    tcgen05.fence_before_signal()
    named_barrier.sync(TMEM_DRAINED, warps=EPILOGUE_WARPS)
    if warp == 0:
        ring, only = cta.rings.exit, Cursor.start()
        mbarrier.signal_peer(cta.in_peer(ring.ready(only)))
        ring.wait_ready(only)
        thread.sync_warp()
        tcgen05.fence_after_wait()
        tcgen05.free(tmem, tcgen05.TMEM_COLUMNS)


@dsl.jit
def run_loader(cta: PairCta, load: Loader, ring: PairRing | None = None) -> None:
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load(cta, tile, cursor)
        tile = cta.roles.schedule.next(cta, tile)
    outlive_signals(ring, cursor)


def outlive_signals(ring: PairRing | None, cursor: Cursor) -> None:
    """A CTA may not leave while a signal is on its way to it. A cluster barrier would do too."""
    if ring:
        ring.wait_all_free(cursor)


@dsl.jit
def run_mma(cta: PairCta, tmem: dsl.Int32) -> None:
    roles, ring = cta.roles, cta.rings.accumulator
    scale_tmem = tmem + roles.accumulators.scale_column(roles.geometry)
    operands, scales, accumulator = Cursor.start(), Cursor.start(), Cursor.start()
    tile = roles.schedule.first(cta)
    while tile.exists:
        d = tmem + roles.accumulators.column(roles.geometry, accumulator.parity)
        operands, scales = multiply_tile(cta, d, scale_tmem, operands, scales, accumulator)
        tcgen05.commit(ring.ready(accumulator), tcgen05.BOTH_CTAS << cta.leader)
        accumulator = ring.next(accumulator)
        tile = roles.schedule.next(cta, tile)
    ring.wait_free(accumulator)  # The last release, which this CTA must outlive too.


def multiply_tile(
    cta: PairCta,
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    accumulator: Cursor,
) -> tuple[Cursor, Cursor]:
    """A main loop that takes the `accumulator` waits for it itself, and can put that off."""
    multiply = cta.roles.multiply
    if "accumulator" in inspect.signature(multiply).parameters:
        return multiply(cta, d, scale_tmem, operands, scales, accumulator)
    wait_for_accumulator(cta, accumulator, needed=True)
    return multiply(cta, d, scale_tmem, operands, scales)


@dsl.jit
def run_epilogue(cta: PairCta, tmem: dsl.Int32) -> None:
    roles, ring = cta.roles, cta.rings.accumulator
    accumulator, schedule = Cursor.start(), roles.schedule.for_whole_warp()
    tile = schedule.first(cta)
    scale = cta.tensor_scale()
    while tile.exists:
        ring.wait_ready(accumulator)
        thread.sync_warp()  # Lanes may leave a wait apart, and a load from TMEM needs them all.
        tcgen05.fence_after_wait()
        d = tmem + roles.accumulators.column(roles.geometry, accumulator.parity)
        roles.drain(cta, tile, d, accumulator, scale)
        accumulator = ring.next(accumulator)
        tile = schedule.next(cta, tile)


def set_up(cta: Any, warp: dsl.Int32) -> dsl.Int32:
    """A simpler start, for a skeleton of your own: every warp waits for TMEM, and gets its address.

    Such a skeleton ends on a cluster barrier, after which the MMA warp frees TMEM.
    """
    PairCta.adopt(cta)
    make_barriers(cta, warp)
    return allocate_tmem(cta, warp, allocator=MMA_WARP, warps=WARPS)
