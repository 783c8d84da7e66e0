"""The skeleton and the main loop of an SM120 kernel: helper warps move data, the rest multiply."""

from __future__ import annotations

from typing import Any

from common.device import dsl, mbarrier, mma, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step10.geometry import WARPS_ACROSS
from ladder.step10.roles import Fragments, Roles, Sums


@dsl.jit
def gemm(roles: Roles, args: Any) -> None:
    """Set up, and split the warps and the registers between the MMAs and their helpers."""
    geometry = roles.geometry
    cta = Cta(roles, args, roles.shared)
    warp = thread.uniform(thread.index() // thread.WARP)

    if thread.index() == 0:
        cta.init_barriers()
        roles.schedule.set_up(cta)
    if warp == geometry.mma_warps:
        prefetch_tensor_maps(args)
    thread.sync_cta()

    # Sums and fragments both live in registers, so the MMA warps take all that can be spared.
    if warp < geometry.mma_warps:
        thread.claim_registers(geometry.mma_registers)
        run_mma_warp(cta, warp)
    else:
        thread.release_registers(geometry.helper_registers)
        for index in dsl.range_constexpr(len(roles.helpers)):
            if warp == geometry.mma_warps + index:
                roles.helpers[index](cta)


def prefetch_tensor_maps(args: Any) -> None:
    """Prefetch the tensor maps, so that the first copy does not wait for one."""
    for tensor_map in (args.a, args.b, args.a_scales, args.b_scales, args.c):
        tma.prefetch_map(tensor_map)


@dsl.jit
def run_mma_warp(cta: Cta[Roles], warp: dsl.Int32) -> None:
    """Multiply and then store this warp's share of each tile."""
    roles, scale = cta.roles, cta.tensor_scale()
    cursor, buffer = Cursor.start(), dsl.Int32(0)
    tile = roles.schedule.first(cta)
    while tile.exists:
        sums, cursor = roles.multiply(cta, warp, cursor)
        buffer = roles.drain(cta, warp, tile, sums, scale, buffer)
        tile = roles.schedule.next(cta, tile)
    roles.store.after_last_tile(cta, warp)


@dsl.jit
def multiply(cta: Cta[Roles], warp: dsl.Int32, cursor: Cursor) -> tuple[Sums, Cursor]:
    """The main loop. A warp reads the next fragments before it multiplies those that it holds."""
    geometry, ring = cta.roles.geometry, cta.rings.operands
    sums = [[mma.zeros()] * (geometry.tile_n // WARPS_ACROSS // mma.N)] * geometry.bands

    ring.wait_ready(cursor)
    sums, held = finish_stage(cta, warp, cursor, sums, cta.roles.read(cta, warp, cursor.slot, 0))
    for _ in range(geometry.stage_k, cta.args.k, geometry.stage_k):
        cursor = ring.next(cursor)
        ring.wait_ready(cursor)
        first = cta.roles.read(cta, warp, cursor.slot, 0)
        sums, held = finish_stage(cta, warp, cursor, accumulate(cta, sums, held), first)
    return accumulate(cta, sums, held), ring.next(cursor)


def finish_stage(
    cta: Cta[Roles], warp: dsl.Int32, cursor: Cursor, sums: Sums, held: Fragments
) -> tuple[Sums, Fragments]:
    """Read the rest of a stage and hand it back. Its last fragments are still to be multiplied."""
    for k in range(mma.K, cta.roles.geometry.stage_k, mma.K):
        following = cta.roles.read(cta, warp, cursor.slot, k)
        sums, held = accumulate(cta, sums, held), following
    mbarrier.arrive_for_warp(cta.rings.operands.free(cursor))
    return sums, held


def accumulate(cta: Cta[Roles], sums: Sums, fragments: Fragments) -> Sums:
    """Issue one MMA for every pair of a fragment of A and a fragment of B."""
    return [
        [cta.roles.mma(d, a, b) for d, b in zip(band, fragments.b, strict=True)]
        for band, a in zip(sums, fragments.a, strict=True)
    ]
