"""The skeleton of every SM120 kernel: helper warps move the data, and the rest multiply."""

from __future__ import annotations

from typing import Any

from common.device import dsl, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step10.roles import Roles


@dsl.jit
def gemm(roles: Roles, args: Any) -> None:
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
    """Or else the first copy through each would wait for its 128 bytes."""
    for tensor_map in (args.a, args.b, args.a_scales, args.b_scales, args.c):
        tma.prefetch_map(tensor_map)


@dsl.jit
def run_mma_warp(cta: Cta[Roles], warp: dsl.Int32) -> None:
    roles, scale = cta.roles, cta.tensor_scale()
    cursor, buffer = Cursor.start(), dsl.Int32(0)
    tile = roles.schedule.first(cta)
    while tile.exists:
        sums, cursor = roles.multiply(cta, warp, cursor)
        buffer = roles.drain(cta, warp, tile, sums, scale, buffer)
        tile = roles.schedule.next(cta, tile)
    roles.store.after_last_tile(cta, warp)
