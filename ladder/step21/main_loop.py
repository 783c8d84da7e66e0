"""The main loop. No thread touches an operand: TMA writes it, and wgmma reads it."""

from __future__ import annotations

from typing import Any

from common.device import dsl, mbarrier, memory, thread, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from ladder.step20.geometry import GROUP_WARPS
from ladder.step20.roles import Cursors, Roles, Slabs
from ladder.step21.geometry import ExpandedGeometry


@dsl.jit
def multiply_expanded(
    cta: Cta[Roles[ExpandedGeometry]], warp: dsl.Int32, cursors: Cursors
) -> tuple[Slabs, Cursors]:
    geometry, ring = cta.roles.geometry, cta.rings.operands
    slabs = [wgmma.zeros(geometry.tile_n) for _ in range(geometry.slabs)]
    previous = cursor = cursors["operands"]

    for k in range(0, cta.args.k, geometry.stage_k):
        ring.wait_ready(cursor)
        slabs = multiply_stage(cta, slabs, warp // GROUP_WARPS, cursor.slot)
        # Leave this stage's MMAs running, so that the tensor cores always have work queued.
        wgmma.wait(pending=1)
        release(cta, previous, when=k > 0)
        previous, cursor = cursor, ring.next(cursor)

    wgmma.wait(pending=0)
    release(cta, previous)
    return [wgmma.result(slab) for slab in slabs], {"operands": cursor}


def multiply_stage(
    cta: Cta[Roles[ExpandedGeometry]], slabs: Slabs, consumer: dsl.Int32, slot: dsl.Int32
) -> Slabs:
    geometry = cta.roles.geometry
    a = cta.shared.a[slot] + consumer * geometry.consumer_rows * wgmma.ROW_BYTES
    slab_bytes = wgmma.M * wgmma.ROW_BYTES
    wgmma.fence()
    for byte in range(0, 2 * geometry.stage_k, 2 * wgmma.K):
        b_tile = wgmma.operand_descriptor(cta.shared.b[slot], byte)
        slabs = [
            wgmma.mma(slab, wgmma.operand_descriptor(a, index * slab_bytes + byte), b_tile)
            for index, slab in enumerate(slabs)
        ]
    wgmma.commit()
    return slabs


def release(cta: Cta[Roles[Any]], cursor: Cursor, when: dsl.Boolean = True) -> None:
    """Every CTA of the cluster writes into this slot, so lane r tells rank r that it is free."""
    lane = thread.lane()
    free = memory.in_cta(cta.rings.operands.free(cursor), lane)
    mbarrier.arrive_in_cluster(free, when=(lane < cta.roles.geometry.cluster) & when)
