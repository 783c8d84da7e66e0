"""A GB300 kernel: the skeleton that every later step shares, the two loaders and the main loop.

Each loader runs in one lane of both CTAs. Both count their bytes on the first CTA's `ready`
barrier, where one lane waits and then issues every scale copy and MMA for the pair. Each loader
waits on its own `free` barrier, which that lane's commit signals in both CTAs.
"""

from __future__ import annotations

from typing import Any

from common.device import dsl, mbarrier, memory, named_barrier, tcgen05, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor, PairRing
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_BYTES, ATOM_COLUMNS, ATOM_ROWS
from common.runtime.operands import ATOM_K
from common.schedule import Tile
from common.sizes import require
from ladder.step00.geometry import (
    EPILOGUE_WARPS,
    LEADER,
    MMA_WARP,
    OPERAND_WARP,
    PAIR,
    SCALE_WARP,
)
from ladder.step00.roles import Loader, PairCta, Roles

TMEM_ALLOCATED, TMEM_DRAINED = 1, 2
"""Named barriers."""


def gemm(roles: Roles, args: Any) -> None:
    run_warps(PairCta(roles, args))


@dsl.jit
def run_warps(cta: PairCta) -> None:
    """Set up, send each warp to its role, and tear down."""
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
    """Choose a warp's first lane in the natural way, by the thread's index."""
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
def allocate_tmem(cta: PairCta, warp: dsl.Int32) -> dsl.Int32:
    """Allocate TMEM from warp 0, and return its address to every warp that uses it."""
    if warp == 0:
        # An allocation is a power of two, so 292 columns take all 512.
        tcgen05.allocate(cta.shared.tmem_address[0], tcgen05.TMEM_COLUMNS)
    tcgen05.fence_before_signal()
    named_barrier.sync(TMEM_ALLOCATED, warps=MMA_WARP + 1)
    tcgen05.fence_after_wait()
    return memory.load_shared(cta.shared.tmem_address[0])


@dsl.jit
def free_tmem(cta: PairCta, warp: dsl.Int32, tmem: dsl.Int32) -> None:
    """Free the pair's TMEM once both CTAs have read it. Nothing waits for C's stores."""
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
def run_loader(cta: PairCta, load: Loader, ring: PairRing) -> None:
    """Keep one ring filled, for each of this pair's tiles in turn."""
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load(cta, tile, cursor)
        tile = cta.roles.schedule.next(cta, tile)
    producer_tail(ring, cursor)


def producer_tail(ring: PairRing, cursor: Cursor) -> None:
    """Wait for every slot's release, in any order: a CTA may not exit before a signal to it."""
    for _ in range(ring.slots):
        ring.wait_free(cursor)
        cursor = ring.next(cursor)


@dsl.jit
def run_mma(cta: PairCta, tmem: dsl.Int32) -> None:
    """Issue the pair's MMAs, and tell both CTAs' epilogues as each tile's are done."""
    roles, ring = cta.roles, cta.rings.accumulator
    scale_tmem = tmem + roles.accumulators.scale_column(roles.geometry)
    operands, scales, accumulator = Cursor.start(), Cursor.start(), Cursor.start()
    tile = roles.schedule.first(cta)
    while tile.exists:
        d = tmem + roles.accumulators.column(roles.geometry, accumulator.parity)
        operands, scales = roles.multiply(cta, d, scale_tmem, operands, scales, accumulator)
        tcgen05.commit(ring.ready(accumulator), tcgen05.BOTH_CTAS << cta.leader)
        accumulator = ring.next(accumulator)
        tile = roles.schedule.next(cta, tile)
    ring.wait_free(accumulator)  # The last release, which this CTA must outlive too.


@dsl.jit
def run_epilogue(cta: PairCta, tmem: dsl.Int32) -> None:
    """Wait for each tile's accumulator, and drain it."""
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


@dsl.jit
def load_operands(cta: Cta[Roles], tile: Tile, cursor: Cursor) -> Cursor:
    """Load this CTA's half of A's rows and its half of B's."""
    geometry, ring = cta.roles.geometry, cta.rings.operands
    a_row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows
    b_row = tile.column * geometry.tile_n + cta.rank * geometry.b_rows

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.operand_k):
        ring.wait_free(cursor)
        if cta.rank == LEADER:
            mbarrier.arrive_expecting(ring.ready(cursor), PAIR * geometry.operand_bytes)
        ready = memory.in_cta(ring.ready(cursor), LEADER)
        tma.load(cta.shared.a[cursor.slot], cta.args.a, (k // 2, a_row), ready, pair=True)
        tma.load(cta.shared.b[cursor.slot], cta.args.b, (k // 2, b_row), ready, pair=True)
        cursor = ring.next(cursor)
    return cursor


@dsl.jit
def load_scales(cta: Cta[Roles], tile: Tile, cursor: Cursor) -> Cursor:
    """Load the scales of this CTA's rows of A, and send those of its rows of B to both CTAs."""
    geometry, ring = cta.roles.geometry, cta.rings.scales
    a_block = (tile.row * geometry.tile_m + cta.rank * geometry.a_rows) // ATOM_ROWS
    b_block = (tile.column * geometry.tile_n + cta.rank * geometry.b_rows) // ATOM_ROWS
    stage_bytes = geometry.a_scale_bytes + geometry.b_scale_bytes
    my_half = cta.rank * (geometry.b_scale_bytes // PAIR)

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.scale_k):
        ring.wait_free(cursor)
        if cta.rank == LEADER:
            mbarrier.arrive_expecting(ring.ready(cursor), PAIR * stage_bytes)
        ready = memory.in_cta(ring.ready(cursor), LEADER)
        a_at, b_at = (0, 0, k // ATOM_K, a_block), (0, 0, k // ATOM_K, b_block)
        a_slot, b_slot = cta.shared.a_scales[cursor.slot], cta.shared.b_scales[cursor.slot]
        tma.load(a_slot, cta.args.a_scales, a_at, ready, pair=True)
        tma.load(
            b_slot + my_half, cta.args.b_scales, b_at, ready, pair=True, multicast=tcgen05.BOTH_CTAS
        )
        cursor = ring.next(cursor)
    return cursor


@dsl.jit
def multiply(
    cta: PairCta,
    d: dsl.Int32,
    scale_tmem: dsl.Int32,
    operands: Cursor,
    scales: Cursor,
    accumulator: Cursor,
) -> tuple[Cursor, Cursor]:
    """Issue one tile's MMAs into the accumulator at `d`. Nothing here waits for them to finish."""
    geometry, rings = cta.roles.geometry, cta.rings
    require(geometry, "operand_k", [geometry.scale_k], "this loop takes one stage of each ring")

    for k in range(0, cta.roles.k_extent(geometry, cta.args.k), geometry.group_k):
        # These copies overwrite the scales of MMAs that may still be running. That is safe
        # because the tensor cores run one thread's MMAs and copies in the order of issue. The ISA
        # does not promise that of a copy after an MMA, but kernels that run on GPUs rely on it.
        rings.scales.wait_ready(scales)
        tcgen05.fence_after_wait()
        copy_scales(cta, scales.slot, scale_tmem)
        tcgen05.commit(rings.scales.free(scales), rings.scales.producers)

        rings.operands.wait_ready(operands)
        tcgen05.fence_after_wait()
        wait_for_accumulator(cta, accumulator, needed=k == 0)
        for offset in dsl.range_constexpr(0, geometry.operand_k, geometry.mma_k):
            a, b = describe_operands(cta, operands.slot, offset, geometry.mma_k)
            issue_mma(cta, d, a, b, scale_tmem, offset, accumulate=(k > 0) | (offset > 0))
        tcgen05.commit(rings.operands.free(operands), rings.operands.producers)

        scales, operands = rings.scales.next(scales), rings.operands.next(operands)
    return operands, scales


@dsl.jit
def wait_for_accumulator(cta: PairCta, accumulator: Cursor, needed: dsl.Boolean) -> None:
    """Wait for the last tile's drain. Only a tile's first MMA needs to, and no scale copy does."""
    if needed:
        cta.rings.accumulator.wait_free(accumulator)
        tcgen05.fence_after_wait()


def describe_operands(
    cta: PairCta, slot: dsl.Int32, offset: int, k: int, rest: dsl.Int32 | None = None
) -> tuple[dsl.Int64, dsl.Int64]:
    """The descriptors of A and B, for an MMA of `k` that starts `offset` values into a slot.

    At K=96 a descriptor also names the slot with the rest of a row that runs off its line. It
    does so even if no row does, since that is the only form that is known to have run on a GPU.
    """
    a, b = (
        tcgen05.absolute_descriptor(slots[slot], offset // 2, slots[slot if rest is None else rest])
        if k == 96
        else tcgen05.operand_descriptor(slots[slot], offset // 2)
        for slots in (cta.shared.a, cta.shared.b)
    )
    return a, b


def copy_scales(cta: PairCta, slot: dsl.Int32, scale_tmem: dsl.Int32) -> None:
    """Copy a stage's three atoms of A's scales and six of B's from shared memory to TMEM."""
    atoms = cta.roles.geometry.atoms
    a, b = (tcgen05.scale_descriptor(at[slot]) for at in (cta.shared.a_scales, cta.shared.b_scales))
    for atom in range(atoms):
        a_column, b_column = scale_columns(cta, scale_tmem, atom)
        tcgen05.copy_scales(a_column, tcgen05.advanced(a, atom * ATOM_BYTES))
        # Shared memory holds B's first 128 rows and then the rest. TMEM wants them side by side.
        for half in range(PAIR):
            source = tcgen05.advanced(b, (half * atoms + atom) * ATOM_BYTES)
            tcgen05.copy_scales(b_column + half * tcgen05.COPY_COLUMNS, source)


def issue_mma(
    cta: PairCta,
    d: dsl.Int32,
    a: dsl.Int64,
    b: dsl.Int64,
    scale_tmem: dsl.Int32,
    offset: int,
    accumulate: dsl.Boolean,
    k: int | None = None,
) -> None:
    """Issue the MMA that starts `offset` values into its stage of scales.

    K=96 takes six scales a row and an atom holds four, so the second MMA starts in mid-atom.
    """
    geometry = cta.roles.geometry
    atom, first_byte = divmod(offset // BLOCK, ATOM_COLUMNS)
    shape = (geometry.tile_m, geometry.tile_n, k or geometry.mma_k)
    instruction = tcgen05.instruction_descriptor(*shape, first_byte)
    a_scales, b_scales = (
        tcgen05.scale_address(column, first_byte) for column in scale_columns(cta, scale_tmem, atom)
    )
    tcgen05.mma(d, a, b, instruction, a_scales, b_scales, accumulate)


def scale_columns(cta: PairCta, scale_tmem: dsl.Int32, atom: int) -> tuple[dsl.Int32, dsl.Int32]:
    """Where an atom of A's scales, and the same stretch of B's, lie in TMEM."""
    b_start = scale_tmem + cta.roles.geometry.a_scale_columns
    return scale_tmem + atom * tcgen05.COPY_COLUMNS, b_start + atom * PAIR * tcgen05.COPY_COLUMNS
